"""Spares a sandbox the import of pandas, by forking it from a server that has already done that."""

from __future__ import annotations

import ast
import sys
from typing import TYPE_CHECKING

from ferrule_executor_local._fork_server import ForkServer, for_this_process
from ferrule_executor_local._installation import search_path
from ferrule_sandbox.supervision import pool_variables

if TYPE_CHECKING:
    from ferrule_executor_local._executor import LocalPythonExecutor

_servers: dict[object, ForkServer] = {}


def preloaded_server(executor: LocalPythonExecutor, first_block: str) -> ForkServer | None:
    """Only where the import would come out the same in the sandbox. On macOS numpy does not survive a fork."""
    if sys.platform != "linux" or executor.env or executor.packages or not opens_with_pandas(first_block):
        return None
    if not (executor.imports_anything or {"*", "pandas", "pandas.*"} & set(executor.authorized_imports)):
        return None
    pools = pool_variables({"memory_mb": executor.memory_mb, "max_processes": executor.max_processes})
    key = (*pools.values(), *search_path())
    return _servers.get(key) or _servers.setdefault(key, for_this_process(ForkServer(["pandas"], pools)))


def opens_with_pandas(code: str) -> bool:
    """Whether nothing comes before that import that could set a variable or a path for it."""
    try:
        statements = ast.parse(code).body if "pandas" in code else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    for statement in statements:
        match statement:
            case ast.Import(names=aliases):
                modules = [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(module), level=0):
                modules = [module]
            case _:
                return False
        for library in (module.partition(".")[0] for module in modules):
            if library != "numpy" and library not in sys.stdlib_module_names:
                return library == "pandas"
    return False
