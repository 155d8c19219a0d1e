"""Running one piece of code without an agent."""

import ast
import builtins
import math
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

from ferrule.errors import InterpreterError
from ferrule.executors import BASE_BUILTIN_MODULES
from ferrule_executor_local._executor import LocalPythonExecutor
from ferrule_sandbox import MAX_NAMES, Placeholder, SerializationError, options

_BUILTINS = """abs all any bool callable chr complex dict divmod enumerate filter float getattr hasattr int isinstance
issubclass iter len list map max min next ord pow print range reversed round set setattr sorted str sum tuple type
zip"""
_MATH = "acos asin atan atan2 ceil cos degrees exp floor log radians sin sqrt tan"

BASE_PYTHON_TOOLS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name) for module, names in ((builtins, _BUILTINS), (math, _MATH)) for name in names.split()
}

_PRINTS, _SANDBOX = "_print_outputs", "_sandbox"


def evaluate_python_code(
    code: str,
    static_tools: Mapping[str, Callable[..., Any]] | None = None,
    custom_tools: Mapping[str, Callable[..., Any]] | None = None,
    state: MutableMapping[str, Any] | None = None,
    authorized_imports: Iterable[str] = BASE_BUILTIN_MODULES,
    max_print_outputs_length: int = 50_000,
    timeout_seconds: float | None = 30,
) -> tuple[Any, bool]:
    """Run code in a confined process. Returns its last value or its final answer, and whether it was the latter.

    `state` supplies variables and receives copies of them afterwards, with the prints under "_print_outputs".
    A function or a module stays in the sandbox, which `state` then holds under "_sandbox" for the next call with the
    same imports.
    """
    imports = options.as_list("authorized_imports", authorized_imports)
    executor = LocalPythonExecutor(imports, max_print_outputs_length, None, timeout_seconds)
    executor.authorized_imports = sorted(imports)
    earlier = None if state is None else state.pop(_SANDBOX, None)
    if earlier and earlier.authorized_imports == executor.authorized_imports:
        executor = earlier
        executor.timeout_seconds = timeout_seconds
    elif earlier:
        earlier.cleanup()
    try:
        executor.send_tools({**(static_tools or {}), **(custom_tools or {})})
        given = (state or {}).items()
        executor.send_variables({k: v for k, v in given if k != _PRINTS and not isinstance(v, Placeholder)})
        try:
            result = executor(code)
        except InterpreterError as error:
            _copy_back(executor, state, error.logs)
            raise
        _copy_back(executor, state, result.logs)
        return result.output, result.is_final_answer
    finally:
        if state is None or _SANDBOX not in state:
            executor.cleanup()


def _copy_back(executor: LocalPythonExecutor, state: MutableMapping[str, Any] | None, logs: str) -> None:
    if state is None:
        return
    names = executor.variable_names()
    if len(names) < MAX_NAMES:  # or the list was cut, and says nothing of what the code deleted
        for name in [name for name in state if name not in names and not name.startswith("__")]:
            del state[name]
    for name in names:
        try:
            state[name] = executor.state[name]
        except SerializationError:
            state[name], state[_SANDBOX] = Placeholder("object", f"<{name}, in the sandbox>"), executor
    state[_PRINTS] = logs


def fix_final_answer_code(code: str) -> str:
    """Rename a variable called `final_answer` in code that also calls the tool. No executor here needs this."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except SyntaxError:
        return code
    names = [node for node in nodes if isinstance(node, ast.Name) and node.id == "final_answer"]
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    variables = [node for node in names if node not in callees]
    if variables == names or not any(isinstance(node.ctx, ast.Store) for node in variables):
        return code
    lines = code.encode().splitlines(keepends=True)  # the tree counts columns in bytes
    for number, end in sorted(((node.lineno - 1, node.end_col_offset) for node in variables), reverse=True):
        lines[number] = lines[number][:end] + b"_variable" + lines[number][end:]
    return b"".join(lines).decode()
