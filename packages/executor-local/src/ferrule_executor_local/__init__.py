"""Executors that run an agent's code on this machine."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_executor_local._check import ConfinementReport
    from ferrule_executor_local._evaluate import BASE_PYTHON_TOOLS, evaluate_python_code, fix_final_answer_code
    from ferrule_executor_local._executor import LocalPythonExecutor
    from ferrule_executor_local._in_process import InProcessExecutor
    from ferrule_executor_local._tool import PythonInterpreterTool

__all__ = [
    "BASE_PYTHON_TOOLS",
    "ConfinementReport",
    "InProcessExecutor",
    "LocalPythonExecutor",
    "PythonInterpreterTool",
    "evaluate_python_code",
    "fix_final_answer_code",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "BASE_PYTHON_TOOLS": "._evaluate",
        "ConfinementReport": "._check",
        "InProcessExecutor": "._in_process",
        "LocalPythonExecutor": "._executor",
        "PythonInterpreterTool": "._tool",
        "evaluate_python_code": "._evaluate",
        "fix_final_answer_code": "._evaluate",
    },
)
