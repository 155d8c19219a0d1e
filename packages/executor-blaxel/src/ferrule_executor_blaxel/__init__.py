"""Runs an agent's code in a Blaxel sandbox."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_executor_blaxel._executor import BlaxelExecutor

__all__ = ["BlaxelExecutor"]
__getattr__ = lazy_exports(__name__, {"BlaxelExecutor": "._executor"})
