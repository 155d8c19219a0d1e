"""`LocalPythonExecutor` and its companions, from ferrule-executor-local."""

from ferrule._optional import lazy_attributes
from ferrule.errors import ExecutionTimeoutError, InterpreterError
from ferrule.executors import BASE_BUILTIN_MODULES, CodeOutput, PythonExecutor

__all__ = ["BASE_BUILTIN_MODULES", "CodeOutput", "ExecutionTimeoutError", "InterpreterError", "PythonExecutor"]
__getattr__ = lazy_attributes(__name__)
