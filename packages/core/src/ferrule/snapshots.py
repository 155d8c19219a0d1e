"""A sandbox's files and variables at one moment. Results, diffs, resumes and forks all read these."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, Protocol

__all__ = ["CHUNK_BYTES", "Blobs", "FileEntry", "Manifest", "Snapshot", "TemporaryBlobs", "blob_digest"]

CHUNK_BYTES = 4 << 20
"""The most that one blob holds. A file is cut at multiples of this, so equal files have equal chunks."""


class FileEntry(NamedTuple):
    """`mode` is as in `os.stat`. `chunks` are the digests of a regular file's blobs, or else a link's one target."""

    mode: int
    size: int
    mtime_ns: int
    chunks: list[str]


Manifest = Mapping[str, FileEntry]
"""Files, links and directories by their relative names, with "/" between the parts."""


@dataclass
class Snapshot:
    """What has changed in a sandbox since the snapshot before.

    Attributes:
        files: None stands for a deletion.
        given: Those that the host put there, which are not the code's results.
        workspace: The host directory that `given` is a copy of.
        checkpoint: The variables, as JSON values that only a worker reads.
        lost: What the checkpoint lacks, in words; a replay of the code has to supply it.
        too_large: The files that were left out for their size.
    """

    files: dict[str, FileEntry | None] = field(default_factory=dict)
    given: dict[str, FileEntry] = field(default_factory=dict)
    workspace: str | None = None
    checkpoint: Any = None
    lost: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)


class Blobs(Protocol):
    """Byte strings by their `blob_digest`. Several threads may use it."""

    def put(self, data: bytes) -> str: ...

    def get(self, digest: str) -> bytes: ...

    def __contains__(self, digest: str) -> bool: ...


def blob_digest(data: bytes) -> str:
    from hashlib import sha256

    return sha256(data).hexdigest()


class TemporaryBlobs:
    """In one file without a name, which the system frees when this is dropped or its process dies."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def put(self, data: bytes) -> str:
        import tempfile

        digest = blob_digest(data)
        with self._lock:
            if digest not in self._places:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                start = self._file.seek(0, os.SEEK_END)
                self._places[digest] = start, self._file.write(data)
        return digest

    def get(self, digest: str) -> bytes:
        start, size = self._places[digest]
        assert self._file
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def __contains__(self, digest: str) -> bool:
        return digest in self._places

    def __del__(self) -> None:
        if self._file:
            self._file.close()
