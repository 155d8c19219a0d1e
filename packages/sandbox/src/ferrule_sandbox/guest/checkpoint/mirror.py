"""What code has removed of the links to the caller's files, which every new sandbox starts with again."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

_scandir, _lstat = os.scandir, os.lstat  # bound now, since they are replaced by ones that hide those links


class Mirror:
    """Made before any code has run."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._names = list(self._links_and_directories(""))

    def removed(self) -> list[str]:
        return [name for name in self._names if not self._mode(name)]

    def remove(self, names: list[str]) -> None:
        for name in sorted(names, reverse=True):  # a directory after what is in it
            with suppress(OSError):
                path = os.path.join(self._scratch, name)
                os.unlink(path) if stat.S_ISLNK(self._mode(name)) else os.rmdir(path)

    def _links_and_directories(self, directory: str) -> Iterator[str]:
        with _scandir(os.path.join(self._scratch, directory)) as entries:
            found = [(each.name, each.is_symlink()) for each in entries if each.is_symlink() or each.is_dir()]
        for name, is_link in found:
            yield (name := os.path.join(directory, name))
            yield from () if is_link else self._links_and_directories(name)

    def _mode(self, name: str) -> int:
        try:
            return _lstat(os.path.join(self._scratch, name)).st_mode
        except OSError:
            return 0
