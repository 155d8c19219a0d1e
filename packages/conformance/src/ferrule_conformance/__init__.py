"""The pytest suites that every Ferrule plugin must pass."""

from typing import TYPE_CHECKING

import pytest

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_conformance.executors import ExecutorConformance
    from ferrule_conformance.hooks import HookConformance
    from ferrule_conformance.models import ModelConformance
    from ferrule_conformance.regression import replay_run
    from ferrule_conformance.stores import StoreConformance
    from ferrule_conformance.tools import ToolConformance

__all__ = [
    "ExecutorConformance",
    "HookConformance",
    "ModelConformance",
    "StoreConformance",
    "ToolConformance",
    "replay_run",
]

_MODULES = {
    "ExecutorConformance": ".executors",
    "HookConformance": ".hooks",
    "ModelConformance": ".models",
    "StoreConformance": ".stores",
    "ToolConformance": ".tools",
    "replay_run": ".regression",
}
pytest.register_assert_rewrite(*(__name__ + module for module in (*_MODULES.values(), ".clouds", ".agent_runs")))
__getattr__ = lazy_exports(__name__, _MODULES)
