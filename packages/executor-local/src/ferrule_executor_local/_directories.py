"""Grants one of the caller's directories without its hidden files."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from ferrule.errors import ExecutorError
from ferrule_sandbox.supervision import link_to

MAX_ENTRIES = 5000
WORKSPACE_NAME = re.compile(r"ferrule-[0-9a-f]{20}")

_PRIVILEGE_NOT_HELD = 1314
_NOT_DATA = ("__pycache__", "node_modules")


def is_within(path: str, directories: Iterable[str]) -> bool:
    return os.path.join(path, "").startswith(tuple(os.path.join(each, "") for each in directories))


@dataclass
class Survey:
    """What is visible of a directory. `listable` holds the directories with nothing hidden anywhere below them."""

    files: list[str] = field(default_factory=list)
    directories: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    listable: list[str] = field(default_factory=list)
    complete: bool = True


def survey(root: str) -> Survey:
    """Goes level by level, so that if there are too many entries, those near the top are kept. Follows no link."""
    found, pending, room = Survey(), deque([root]), MAX_ENTRIES
    hiding: set[str] = set()
    while pending and room:
        directory = pending.popleft()
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in islice(entries, room):
                room -= 1
                if _is_hidden(entry):
                    if entry.name != "__pycache__":  # the names of bytecode files give nothing away
                        hiding.add(directory)
                elif entry.is_symlink():
                    found.links.append(entry.path)
                elif entry.is_dir():
                    found.directories.append(entry.path)
                    pending.append(entry.path)
                elif entry.is_file():
                    found.files.append(entry.path)
    found.complete = room > 0
    for directory in reversed(found.directories):
        if directory in hiding:
            hiding.add(os.path.dirname(directory))
    found.listable = [each for each in (root, *found.directories) if each not in hiding and found.complete]
    return found


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name in _NOT_DATA or WORKSPACE_NAME.match(entry.name):
        return True
    return entry.is_dir(follow_symlinks=False) and os.path.exists(os.path.join(entry.path, "pyvenv.cfg"))


def mirror(root: str, found: Survey, target: str, readable: list[str], writable: list[str]) -> list[str]:
    """Fill `target` with links, so that relative paths reach the caller's files and new files stay in the sandbox.

    What is `readable` or `writable` below `root` is linked as a whole. Of the rest, only what was `found` is.
    Returns the links.
    """

    def place(path: str) -> str:
        return os.path.join(target, path[len(root) :].lstrip(os.sep))

    granted = [*readable, *writable]
    whole = [path for path in set(granted) if path != root and is_within(path, [root])]
    if is_within(root, granted):
        whole = [os.path.join(root, name) for name in os.listdir(root)[:MAX_ENTRIES]]
    taken = tuple(os.path.join(path, "") for path in whole)
    linked = [path for path in whole if not os.path.join(os.path.dirname(path), "").startswith(taken)]
    for path in linked:
        os.makedirs(os.path.dirname(place(path)), exist_ok=True)
    for path in found.directories:
        if not (path + os.sep).startswith(taken):
            os.makedirs(place(path), exist_ok=True)
    linked += [path for path in (*found.files, *found.links) if not (path + os.sep).startswith(taken)]
    for path in linked:
        _link(path, place(path), writable)
    return list(map(place, linked))


def _link(path: str, place: str, writable: list[str]) -> None:
    try:
        os.symlink(link_to(path), place)
    except OSError as error:
        if getattr(error, "winerror", None) != _PRIVILEGE_NOT_HELD:
            raise
        if os.path.isdir(path) or is_within(path, writable):  # what code wrote to a copy would be lost
            raise ExecutorError(
                f"{path} cannot be linked into the sandbox, since Windows allows links only in Developer Mode: "
                "turn that on, or give read and write as absolute paths, without folder."
            ) from error
        shutil.copyfile(path, place)
