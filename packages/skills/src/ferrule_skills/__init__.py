"""Agent Skills: directories of instructions, files and scripts that an agent loads when a task needs them."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_skills._skill import Skill
    from ferrule_skills._skills import Skills

__all__ = ["Skill", "Skills"]
__getattr__ = lazy_exports(__name__, {"Skill": "._skill", "Skills": "._skills"})
