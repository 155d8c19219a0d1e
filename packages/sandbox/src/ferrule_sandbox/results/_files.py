"""Result files, which are written to the host's disk only when someone asks for a path."""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
import stat
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from ferrule.errors import ExecutorError
from ferrule.snapshots import FileEntry, Manifest, TemporaryBlobs


class Folder:
    """A temporary directory that is removed with the last object that holds it."""

    def __init__(self) -> None:
        root = tempfile.mkdtemp(prefix="ferrule-")
        weakref.finalize(self, _remove, root, os.getpid())
        # Shaped like a scratch folder, whose random name a store overlooks when it compares a repeated block's result.
        self.path = Path(root, "scratch")
        self.path.mkdir()

    def held(self, name: str) -> HeldPath:
        path = HeldPath(self.path, name)
        path.folder = self
        return path


class HeldPath(type(Path())):  # type: ignore[misc]
    """A path whose file lasts for as long as it does."""

    folder: Folder | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Path, (str(self),)

    def __deepcopy__(self, memo: object) -> HeldPath:
        return self

    def __repr__(self) -> str:
        return repr(Path(self))


class HeldText(str):
    """Text that names files, which last for as long as it does."""

    paths: list[Path]

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self[:],)


class Files(Mapping[str, Path]):
    """Paths by relative name. `saved` has where `copy_to` last put each file."""

    def __init__(self, entries: dict[str, FileEntry], read: Callable[[str], bytes]) -> None:
        self._entries, self._read = entries, read
        self._folder: Folder | None = None
        self._lock = threading.Lock()
        self.saved: dict[str, Path] = {}

    def __getitem__(self, name: str) -> Path:
        return self.place(name, {name: self._entries[name]})

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"Files({list(self._entries)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_content, (self._entries, [self._read(digest) for digest in self._digests()])

    def entry_of(self, name: str) -> FileEntry:
        return self._entries[name]

    def size_of(self, name: str) -> int:
        return self._entries[name].size

    def detach(self) -> None:
        """Keep the content here, so that the files outlive their run's place in a store."""
        blobs = TemporaryBlobs()
        for digest in self._digests():
            blobs.put(self._read(digest))
        self._read = blobs.get

    def place(self, name: str, entries: Manifest) -> Path:
        """The path of `name`, once these files and directories are on disk."""
        with self._lock:
            folder = self._folder = self._folder or Folder()
            for each, entry in entries.items():
                if stat.S_ISDIR(entry.mode):
                    _below(folder.path, each).mkdir(parents=True, exist_ok=True)
                elif not (target := _below(folder.path, each)).exists():
                    self._write(entry, target)
            return folder.held(name)

    def copy_to(self, directory: str | os.PathLike[str], names: Iterable[str] | None = None) -> dict[str, Path]:
        """All of them, or these. A file whose name is taken by another is saved as "chart-2.png", and so on."""
        root = Path(os.path.realpath(directory))
        self.saved = {name: self._copy(name, root) for name in (self._entries if names is None else names)}
        return self.saved

    def _copy(self, name: str, root: Path) -> Path:
        for target in (_below(root, each) for each in numbered(name)):
            if not os.path.lexists(target):
                self._write(self._entries[name], target)
                break
            if target.is_file() and not target.is_symlink() and filecmp.cmp(target, self[name], shallow=False):
                break
        return target

    def _write(self, entry: FileEntry, target: Path) -> None:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with open(target, "xb") as file:
                try:
                    for digest in entry.chunks:
                        if file.write(self._read(digest)) and file.tell() > entry.size:
                            raise OSError(errno.EFBIG, "it is larger than the sandbox said")
                    file.flush()
                except BaseException:
                    target.unlink()
                    raise
            if entry.mode & stat.S_IXUSR:
                target.chmod(target.stat().st_mode | stat.S_IXUSR)
        except (OSError, KeyError) as error:
            reason = getattr(error, "strerror", None) or "its content is missing"
            raise ExecutorError(
                f"The result {target} cannot be written: {reason}. Fix that, or choose another directory; "
                "the run's `files` still has it."
            ) from error

    def _digests(self) -> set[str]:
        return {digest for entry in self._entries.values() for digest in entry.chunks}


def numbered(name: str) -> Iterator[str]:
    yield name
    path = PurePosixPath(name)
    for number in count(2):
        yield str(path.with_name(f"{path.stem}-{number}{path.suffix}"))


def _below(root: Path, name: str) -> Path:
    """A name is the code's, and on Windows it could hold a drive or a backslash."""
    target = root / name
    if not Path(os.path.realpath(target.parent)).is_relative_to(os.path.realpath(root)):
        raise ExecutorError(f"The result {name!r} would be written outside {root}: remove the link that leads there.")
    return target


def _with_content(entries: dict[str, FileEntry], contents: list[bytes]) -> Files:
    blobs = TemporaryBlobs()
    for content in contents:
        blobs.put(content)
    return Files(entries, blobs.get)


def _remove(root: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not remove its parent's
        shutil.rmtree(root, ignore_errors=True)
