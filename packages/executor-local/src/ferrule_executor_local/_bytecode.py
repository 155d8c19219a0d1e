"""Confined code cannot save bytecode, so a library that was installed without it would be compiled in every sandbox."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path

from ferrule_executor_local._directories import is_within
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
_COMPILER = """
import compileall, os, sys
sources = sys.stdin.buffer.read().split(b"\\0")
if not os.fork():  # so that the host need not wait
    os.nice(19)
    for source in sources:
        compileall.compile_file(os.fsdecode(source), quiet=2)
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


def compile_what_was_read(root: str) -> None:
    """Compile the installed sources that a sandbox has read, as its broker lists them. None of them is run."""
    with suppress(OSError):
        listing = Path(root, "sources")
        listed = map(os.path.normpath, os.fsdecode(listing.read_bytes()).split("\0"))
        listing.unlink()
        if sources := [each for each in listed if is_within(each, search_path()) and _can_gain_bytecode(each)]:
            quiet, names = subprocess.DEVNULL, os.fsencode("\0".join(sources))
            subprocess.run(
                [sys.executable, "-P", "-S", "-c", _COMPILER],
                input=names,
                stdout=quiet,
                stderr=quiet,
                env=worker_environment(),
            )


def _lacks_bytecode(name: str) -> bool:
    spec = PathFinder.find_spec(name, search_path())
    return bool(spec and spec.cached and spec.origin and _can_gain_bytecode(spec.origin))


def _can_gain_bytecode(source: str) -> bool:
    if sys.dont_write_bytecode or os.path.exists(cache_from_source(source)):
        return False
    return os.path.isfile(source) and os.access(os.path.dirname(source), os.W_OK)


def _import(names: list[str]) -> None:
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-P", "-c", _IMPORTER, os.pathsep.join(search_path()), *names]
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, env=worker_environment(), timeout=_SECONDS)
