"""The host's files that a container may use, and the user who can use them."""

import os
import stat
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from docker.types import Mount

from ferrule.errors import ConfigurationError
from ferrule_executor_docker._engine import Engine
from ferrule_sandbox.provisioning import PathName, existing_paths

NOBODY = 65534

_INSPECTED_ENTRIES = 2000

# Becomes nobody, keeping only CAP_DAC_OVERRIDE (bit 1), which the engine can give to root alone. The calls are
# PR_SET_KEEPCAPS, capset and PR_CAP_AMBIENT_RAISE. All but the granted folders and the scratch folder is read-only.
_BECOME_NOBODY = f"""\
import ctypes, os, sys
libc, words = ctypes.CDLL(None), lambda *values: (ctypes.c_uint32 * len(values))(*values)
libc.prctl(8, 1, 0, 0, 0)
os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
if libc.capset(words(0x20080522, 0), words(2, 2, 2, 0, 0, 0)) or libc.prctl(47, 2, 1, 0, 0):
    sys.exit("this runtime cannot open root's files to another user: run as a user who is not root")
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


class Grants:
    def __init__(self, read: Iterable[PathName] | None, write: Iterable[PathName] | None) -> None:
        self.read, self.write = existing_paths("read", read), existing_paths("write", write)
        roots = [path.resolve() for path in self.write]
        # Code may use a path as it was given or as its links resolve. Rights add up, so `write` wins within its folder.
        self._is_writable = {
            name: any(path.resolve().is_relative_to(root) for root in roots)
            for path in (*self.read, *self.write)
            for name in (path, path.resolve())
        }
        if self.covers("/"):
            raise ConfigurationError(
                "A container has a root directory of its own: grant the directories that code needs."
            )

    def covers(self, target: str) -> bool:
        return target in map(_target, self._is_writable)

    def targets(self, writable: bool) -> list[str]:
        return [_target(path) for path, is_writable in self._is_writable.items() if is_writable == writable]

    def mounts(self, engine: Engine) -> list[Mount]:
        with_comma = next((path for path in self._is_writable if "," in str(path)), None)
        if with_comma and engine.name == "Podman":
            raise ConfigurationError(
                f"Podman would read what follows the comma in {str(with_comma)!r} as mount options: rename it, "
                "grant a directory above it, or copy it in with files=[...]."
            )
        return [
            Mount(_target(path), str(path.resolve()), type="bind", read_only=not writable)
            for path, writable in self._is_writable.items()
        ]

    def identity(self, entrypoint: list[str], engine: Engine) -> dict[str, Any]:
        """The host's own user, who then owns what code writes; but never the host's root."""
        if engine.is_rootless:  # there 0 stands for the user who runs it, and no other id owns a file of the host's
            return {"user": "0:0"}
        if hasattr(os, "geteuid") and os.geteuid():
            return {"user": f"{os.geteuid()}:{os.getegid()}"}
        if all(_is_open_to_all(path.resolve(), writable) for path, writable in self._is_writable.items()):
            return {"user": f"{NOBODY}:{NOBODY}"}
        return {
            "user": "0:0",
            "cap_add": ["DAC_OVERRIDE", "SETGID", "SETUID"],
            "entrypoint": [entrypoint[0], "-I", "-S", "-c", _BECOME_NOBODY, *entrypoint[1:]],
        }


def _target(path: Path) -> str:
    """The same path; a drive such as C: becomes the directory /C."""
    return "/" + path.as_posix().replace(path.drive, path.drive.rstrip(":"), 1).lstrip("/")


def _is_open_to_all(root: Path, writable: bool) -> bool:
    needed = stat.S_IROTH | (stat.S_IWOTH if writable else 0)
    try:
        modes = [os.lstat(path).st_mode for path in islice(_tree(root), _INSPECTED_ENTRIES)]
    except OSError:
        return False
    closed = (mode for mode in modes if mode & needed != needed or (stat.S_ISDIR(mode) and not mode & stat.S_IXOTH))
    return len(modes) < _INSPECTED_ENTRIES and not any(closed)


def _tree(root: Path) -> Iterator[Path]:
    yield root
    for directory, directories, files in os.walk(root):
        yield from (Path(directory, name) for name in (*directories, *files))
