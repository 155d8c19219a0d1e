"""The temporary directory of one sandbox."""

import dataclasses
import os
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ferrule_executor_local._directories import WORKSPACE_NAME, is_within
from ferrule_sandbox import remove_tree


class Workspace:
    """Holds the scratch and home directories. It is removed when it is closed or collected, unless it is kept.

    Args:
        writable: Code could replace the workspace if it were in one of these, so it goes elsewhere.
        earlier: The name that it had before a restart. It is taken again unless it is in use, so that the paths in a
            repeated block are the same.
    """

    def __init__(self, writable: list[str], earlier: object = None) -> None:
        parents = map(os.path.realpath, (tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~/.cache")))
        parent = next((each for each in parents if os.path.isdir(each) and not is_within(each, writable)), None)
        if parent is None:
            raise OSError("every temporary directory is inside one that the code may write to")
        self.name = earlier if isinstance(earlier, str) and WORKSPACE_NAME.fullmatch(earlier) else ""
        if not (self.name and _reclaim(os.path.join(parent, self.name))):
            self.name = f"ferrule-{os.urandom(10).hex()}"
            os.mkdir(os.path.join(parent, self.name), 0o700)
        self.root = os.path.join(parent, self.name)
        self.scratch, self.home = os.path.join(self.root, "scratch"), os.path.join(self.root, "home")
        self._keep = os.path.join(self.root, "keep")  # the supervisor looks for it too, if the host dies
        self.close = weakref.finalize(self, _release, self.root, self._keep, os.getpid())
        with open(os.path.join(self.root, "owner"), "w") as owner:
            owner.write(str(os.getpid()))
        os.mkdir(self.scratch)
        self.is_used = False

    def empty(self) -> None:
        for directory in (self.scratch, self.home):
            remove_tree(directory)
        os.makedirs(self.scratch, exist_ok=True)
        self.is_used = False

    def keep_if_named_in(self, answer: Any) -> None:
        if _mentions(answer, self.scratch, set()):
            with suppress(FileExistsError):
                open(self._keep, "x").close()


def _release(root: str, keep: str, owner: int) -> None:
    if os.getpid() != owner:  # a forked child must not remove its parent's
        return
    if os.path.exists(keep) and not os.path.islink(root):
        for name in ("bin", "home", "owner"):
            remove_tree(os.path.join(root, name))
    else:
        remove_tree(root)


def _reclaim(root: str) -> bool:
    try:
        if os.path.lexists(root):
            if _is_in_use(root):
                return False
            if os.path.exists(os.path.join(root, "keep")):
                os.rename(root, f"{root}-{os.urandom(4).hex()}")
            else:
                remove_tree(root)
        os.mkdir(root, 0o700)
    except OSError:
        return False
    return True


def _is_in_use(root: str) -> bool:
    if os.name != "posix" or os.path.islink(root) or os.lstat(root).st_uid != os.getuid():
        return True
    with suppress(FileNotFoundError, ValueError, ProcessLookupError), open(os.path.join(root, "owner")) as owner:
        if (pid := int(owner.read())) > 0:
            os.getpgid(pid)
            return True
    return False


def _mentions(value: Any, text: str, seen: set[int]) -> bool:
    if isinstance(value, str | os.PathLike):
        return text in str(value)
    if id(value) in seen:
        return False
    if isinstance(value, Mapping):
        parts: Any = [*value, *value.values()]
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    else:
        return False
    seen.add(id(value))
    return any(_mentions(part, text, seen) for part in parts)
