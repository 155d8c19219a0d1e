"""Runs an agent's code in a Modal sandbox."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_executor_modal._executor import ModalExecutor

__all__ = ["ModalExecutor"]
__getattr__ = lazy_exports(__name__, {"ModalExecutor": "._executor"})
