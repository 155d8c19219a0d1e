"""Confined code cannot save bytecode, so a library that was installed without it would be compiled in every sandbox."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import PathFinder

from ferrule_executor_local._installation import search_path, worker_environment

_IMPORTER = """
import importlib, os, sys
sys.path[:] = sys.argv[1].split(os.pathsep)
for name in sys.argv[2:]:
    try:
        importlib.import_module(name)
    except Exception:
        pass
"""
_MAIN_MODULES = {"matplotlib": "matplotlib.pyplot", "PIL": "PIL.Image"}
_SECONDS = 120

_seen: set[str] = set()


def compile_in_background(imports: Iterable[str]) -> None:
    """Import the authorized libraries that have no bytecode yet, in a process that can save it."""
    names = {name.partition(".")[0] for name in imports} - sys.stdlib_module_names - _seen
    _seen.update(names)
    if lacking := [_MAIN_MODULES.get(name, name) for name in sorted(names) if _lacks_bytecode(name)]:
        threading.Thread(target=_import, args=(lacking,), name="ferrule-bytecode", daemon=True).start()


def _lacks_bytecode(name: str) -> bool:
    spec = None if sys.dont_write_bytecode else PathFinder.find_spec(name, search_path())
    if not (spec and spec.cached and spec.origin):
        return False
    return not os.path.exists(spec.cached) and os.access(os.path.dirname(spec.origin), os.W_OK)


def _import(names: list[str]) -> None:
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-P", "-c", _IMPORTER, os.pathsep.join(search_path()), *names]
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, env=worker_environment(), timeout=_SECONDS)
