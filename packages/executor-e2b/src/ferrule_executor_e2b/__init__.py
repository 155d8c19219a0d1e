"""Runs an agent's code in an E2B sandbox."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_executor_e2b._executor import E2BExecutor

__all__ = ["E2BExecutor"]
__getattr__ = lazy_exports(__name__, {"E2BExecutor": "._executor"})
