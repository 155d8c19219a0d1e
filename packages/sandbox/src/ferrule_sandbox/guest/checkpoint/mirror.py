"""What code has removed of the links to the caller's files, which every new sandbox starts with again."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

_lstat = os.lstat  # bound now, since it is replaced by one that hides those links


def removed_links(scratch: str, links: list[str]) -> list[str]:
    """`links` are the host's, by their names in `scratch`. The directories that held them count too."""
    names = {name for name in links if not _mode(scratch, name)}
    for name in list(names):
        while (name := os.path.dirname(name)) and not _mode(scratch, name):
            names.add(name)
    return sorted(names, reverse=True)  # a directory after what is in it


def remove_links(scratch: str, names: list[str]) -> None:
    for name in names:
        remove = os.unlink if stat.S_ISLNK(_mode(scratch, name)) else os.rmdir
        with suppress(OSError):
            remove(os.path.join(scratch, name))


def _mode(scratch: str, name: str) -> int:
    try:
        return _lstat(os.path.join(scratch, name)).st_mode
    except OSError:
        return 0
