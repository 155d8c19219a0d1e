"""Stand-ins for what `os.scandir` returns."""

from __future__ import annotations

import os
from collections.abc import Iterator


class Entries:
    def __init__(self, entries: Iterator[Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> Entries:
        return self

    def __next__(self) -> Entry:
        return next(self._entries)

    def __enter__(self) -> Entries:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class Entry:
    """Stands in for `os.DirEntry`, of which Python code can make none."""

    def __init__(self, directory: str, name: str, is_dir: bool, is_file: bool, is_link: bool) -> None:
        self.name, self.path = name, os.path.join(directory, name)
        self._is_dir, self._is_file, self._is_link = is_dir, is_file, is_link

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return os.DirEntry

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_dir and (follow_symlinks or not self._is_link)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_file and (follow_symlinks or not self._is_link)

    def is_symlink(self) -> bool:
        return self._is_link

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"
