"""`LocalPythonExecutor` and its companions, from ferrule-executor-local."""

from ferrule.errors import ExecutionTimeoutError, InterpreterError
from ferrule.executors import BASE_BUILTIN_MODULES, CodeOutput, PythonExecutor
from ferrule.registry._catalog import lazy_attributes

__all__ = ["BASE_BUILTIN_MODULES", "CodeOutput", "ExecutionTimeoutError", "InterpreterError", "PythonExecutor"]
__getattr__ = lazy_attributes(__name__)
