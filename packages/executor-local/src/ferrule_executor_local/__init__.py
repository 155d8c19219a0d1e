"""Executors that run an agent's code on this machine."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_executor_local._executor import LocalPythonExecutor

__all__ = ["LocalPythonExecutor"]
__getattr__ = lazy_exports(__name__, {"LocalPythonExecutor": "._executor"})
