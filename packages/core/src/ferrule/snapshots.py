"""A sandbox's files and variables at one moment. Results, diffs, resumes and forks all read these."""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, Protocol, Self

__all__ = [
    "CHUNK_BYTES",
    "Blobs",
    "FileEntry",
    "FileState",
    "Manifest",
    "Snapshot",
    "TemporaryBlobs",
    "Workspace",
    "blob_digest",
]

CHUNK_BYTES = 4 << 20
"""The most that one blob holds. A file is cut at multiples of this, so equal files have equal chunks."""


class FileEntry(NamedTuple):
    """`mode` is as in `os.stat`. `chunks` are the digests of a regular file's blobs, or else a link's one target."""

    mode: int
    size: int
    mtime_ns: int
    chunks: list[str]


Manifest = Mapping[str, FileEntry]
"""Files, links and directories by their relative names, with "/" between the parts.

A name that starts with "/" is in the sandbox's home directory, where temporary files go."""


@dataclass
class Workspace:
    """The host directory that a sandbox has a copy of, without its `large` files. `instructions` are for the model."""

    source: str
    large: list[str]
    instructions: str


@dataclass
class Snapshot:
    """What has changed in a sandbox since the snapshot before.

    Attributes:
        files: None stands for a deletion.
        are_given: The host put these files there, so they are not the code's results.
        directory: Where they are in the sandbox. A restored one takes the same place if it can.
        checkpoint: The variables, as JSON values that only a worker reads.
        lost: What a checkpoint was due for and does not hold, in words. A replay of the code has to supply it.
        wrote_outside: The host's own files have changed too, which no snapshot can undo.
        problem: Why the files could not be taken.
    """

    files: dict[str, FileEntry | None] = field(default_factory=dict)
    are_given: bool = False
    directory: str = ""
    workspace: Workspace | None = None
    checkpoint: Any = None
    lost: list[str] = field(default_factory=list)
    wrote_outside: bool = False
    problem: str = ""


@dataclass
class FileState:
    """The sum of a sandbox's snapshots.

    Attributes:
        given: The files as the host put them there.
        earlier: The `files` as each earlier task of the conversation left them, if there is a workspace.
    """

    files: dict[str, FileEntry] = field(default_factory=dict)
    given: dict[str, FileEntry] = field(default_factory=dict)
    earlier: list[Manifest] = field(default_factory=list)
    directory: str = ""
    workspace: Workspace | None = None
    has_sent_files: bool = False  # besides the workspace

    @classmethod
    def of(cls, snapshots: Iterable[tuple[str, Snapshot | None]], scope: str = "") -> Self:
        """That of one agent, from `StoredRun.snapshots`."""
        state = cls()
        for snapshot in (snapshot for each, snapshot in snapshots if each == scope):
            state.add(snapshot) if snapshot else state.begin_task()
        return state

    def add(self, snapshot: Snapshot) -> None:
        self.directory, self.workspace = snapshot.directory or self.directory, snapshot.workspace or self.workspace
        self.has_sent_files |= snapshot.are_given and not snapshot.workspace
        for manifest in (self.files, self.given) if snapshot.are_given else (self.files,):
            for name, entry in snapshot.files.items():
                if entry:
                    manifest[name] = entry
                else:
                    manifest.pop(name, None)

    def begin_task(self) -> None:
        if self.workspace and self.files != (self.earlier[-1] if self.earlier else self.given):
            self.earlier.append(dict(self.files))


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
