"""Tools that read, search and edit files, and run commands, inside an agent's sandbox."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_tools_files._tools import FileTools

__all__ = ["FileTools"]
__getattr__ = lazy_exports(__name__, {"FileTools": "._tools"})
