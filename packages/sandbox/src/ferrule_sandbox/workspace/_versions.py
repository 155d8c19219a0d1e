"""What git tells apart in a file, whether that is in a manifest or on the user's disk."""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ferrule.snapshots import CHUNK_BYTES, FileEntry, blob_digest
from ferrule_sandbox.workspace._listing import portable_target

REGULAR, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000

ReadBlob = Callable[[str], bytes]


class Version(NamedTuple):
    mode: int
    chunks: tuple[str, ...]

    def content(self, read: ReadBlob) -> Iterator[bytes]:
        return map(os.fsencode if self.mode == LINK else read, self.chunks)


class Change(NamedTuple):
    """None stands for no file."""

    name: str
    old: Version | None
    new: Version | None


def version_of(entry: FileEntry | None) -> Version | None:
    if entry and stat.S_ISLNK(entry.mode):
        return Version(LINK, tuple(entry.chunks))
    if entry and stat.S_ISREG(entry.mode):
        return Version(_git_mode(entry.mode), tuple(entry.chunks))
    return None


class Disk:
    """A look at the user's directory that follows no link, and takes names only as they are spelled there.

    Where case is ignored, opening the new name of a file renamed from `a` to `A` would find the old file. The rename
    would then pass for a deletion.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[str, dict[str, os.DirEntry[str]]] = {}

    def listing(self, directory: str) -> dict[str, os.DirEntry[str]]:
        if directory not in self._listings:
            exists = not directory or self.is_directory(directory)
            self._listings[directory] = {e.name: e for e in os.scandir(self.root / directory)} if exists else {}
        return self._listings[directory]

    def entry(self, name: str) -> os.DirEntry[str] | None:
        directory, _, basename = name.rpartition("/")
        return self.listing(directory).get(basename)

    def is_directory(self, name: str) -> bool:
        return (entry := self.entry(name)) is not None and entry.is_dir(follow_symlinks=False)

    def version(self, name: str) -> Version | None:
        entry = self.entry(name)
        if entry and entry.is_symlink():
            return Version(LINK, (portable_target(self.root, name) or os.readlink(entry),))
        if not (entry and entry.is_file()):
            return None
        with open(entry, "rb") as file:
            chunks = tuple(map(blob_digest, iter(lambda: file.read(CHUNK_BYTES), b"")))
        return Version(_git_mode(entry.stat().st_mode), chunks)


def _git_mode(mode: int) -> int:
    return EXECUTABLE if mode & stat.S_IXUSR else REGULAR
