"""Puts a skill's files within reach of a sandbox, outside its own directory, so that they are never its results."""

import base64
import hashlib
import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from ferrule.errors import PolicyError
from ferrule.executors import PythonExecutor, SandboxCall
from ferrule.registry import file_access_of
from ferrule_skills._skill import Skill

REMOTE_ROOT = "/tmp/ferrule-supplied/skills"

_CHUNK_BYTES = 1 << 20

Piece = tuple[str, int, str, int]  # path, offset, content and mode


def place(executor: Any, skill: Skill) -> str | None:
    """Where the sandbox finds the skill's directory. None if this executor has no way to take files."""
    if getattr(type(executor), "call", PythonExecutor.call) is PythonExecutor.call:
        return None
    if "files" in file_access_of(executor):  # even a container's engine may be on another machine
        return _copy(executor, skill)
    try:
        executor.grant_read([str(skill.directory)])
    except NotImplementedError:
        return _copy(executor, skill)
    except PolicyError as error:
        raise PolicyError(f"{error} For the skill {skill.name!r}, its `read` needs {skill.directory}.") from error
    return str(skill.directory)


def guest_call(function: str, **arguments: Any) -> SandboxCall:
    return SandboxCall(_guest_source(), function, arguments)


def _copy(executor: PythonExecutor, skill: Skill) -> str:
    """The place depends on the content alone, so paths in a run's history and variables hold in its next sandbox."""
    pieces = list(_pieces(skill))
    digest = hashlib.sha256(json.dumps(pieces).encode()).hexdigest()[:12]
    directory = f"{REMOTE_ROOT}/{digest}/{skill.directory.name}"
    marker = f"{directory}/.complete"
    if not executor.call(guest_call("exists", path=marker)):
        batch, size = [], 0
        for name, offset, content, mode in pieces:
            batch.append([f"{directory}/{name}", offset, content, mode])
            if (size := size + len(content)) >= _CHUNK_BYTES:
                executor.call(guest_call("write", pieces=batch))
                batch, size = [], 0
        executor.call(guest_call("write", pieces=[*batch, [marker, 0, "", 0o644]]))
    return directory


def _pieces(skill: Skill) -> Iterator[Piece]:
    for name in skill.files:
        content = (path := skill.directory / name).read_bytes()
        mode = 0o755 if path.stat().st_mode & 0o100 else 0o644
        for offset in range(0, len(content) or 1, _CHUNK_BYTES):
            yield name, offset, base64.b64encode(content[offset : offset + _CHUNK_BYTES]).decode(), mode


@cache
def _guest_source() -> str:
    return files("ferrule_skills").joinpath("_guest.py").read_text(encoding="utf-8")
