"""What the host can ask of a worker besides running a block. All of it has the code's own rights."""

from __future__ import annotations

import binascii
import os
import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from typing import Any, Callable

from . import Interpreter, figures

FILE_CHUNK_BYTES = 2 << 20


def perform(interpreter: Interpreter, name: str, *args: Any) -> Any:
    if name == "variable":
        return interpreter.namespace[args[0]]
    return _SERVICES[name](*args)


def _read_file(path: str, offset: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(FILE_CHUNK_BYTES)


def _write_file(path: str, offset: int, data: str) -> str:
    path = os.path.abspath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(binascii.a2b_base64(data))
    return path


def _missing_modules(names: list[str]) -> list[str]:
    return [name for name in names if find_spec(name) is None]


def _install(packages: list[str]) -> None:
    import subprocess
    import tempfile

    target = tempfile.mkdtemp(prefix="packages-")
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-input", "--target", target, "--", *packages]
    outcome = subprocess.run(command, capture_output=True, text=True)
    if outcome.returncode:
        raise RuntimeError(outcome.stderr[-2000:].strip())
    sys.path.append(target)
    invalidate_caches()


def _call_function(source: str, function: str, arguments: dict[str, Any]) -> Any:
    """For a tool that works inside the sandbox. Its module is apart from the code's variables."""
    module: dict[str, Any] = {"__name__": "tool"}
    exec(compile(source, "<tool>", "exec"), module)
    try:
        return {"value": module[function](**arguments)}
    except Exception as error:
        base = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        return {"error": [type(error).__name__, base.__name__, str(error)]}


_SERVICES: dict[str, Callable[..., Any]] = {
    "read_file": _read_file,
    "write_file": _write_file,
    "missing_modules": _missing_modules,
    "install": _install,
    "call_function": _call_function,
    "shown_figures": lambda: figures.shown,
    "nothing": lambda: None,
}
