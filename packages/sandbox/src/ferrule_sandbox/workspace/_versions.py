"""What git tells apart in a file, whether that is in a manifest or on the user's disk."""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ferrule.snapshots import CHUNK_BYTES, FileEntry, blob_digest
from ferrule_sandbox.workspace._journal import is_real_directory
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


def version_on_disk(root: Path, name: str) -> Version | None:
    path = root / name
    if not is_real_directory(root, os.path.dirname(name)):
        return None
    if os.path.islink(path):
        return Version(LINK, (portable_target(root, name) or os.readlink(path),))
    if not os.path.isfile(path):
        return None
    with path.open("rb") as file:
        chunks = tuple(map(blob_digest, iter(lambda: file.read(CHUNK_BYTES), b"")))
    return Version(_git_mode(path.stat().st_mode), chunks)


def _git_mode(mode: int) -> int:
    return EXECUTABLE if mode & stat.S_IXUSR else REGULAR
