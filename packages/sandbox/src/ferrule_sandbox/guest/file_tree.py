"""The sandbox's own files as a manifest, and back. It runs in the worker, so no link leads it past the code's rights.

An entry is [mode, size, mtime_ns, chunks], as `ferrule.snapshots.FileEntry`. The name of one in the home directory,
where temporary files go, starts with a slash.
"""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from typing import Any, Optional

from .blobs import CHUNK_BYTES, HostBlobs, digest_of
from .open_files import flush, open_inodes
from .wire import write_all

Entries = dict[str, Optional[list[Any]]]
Signature = tuple[int, int, int, int, int]

_CLOCK_TICK_NS = 20_000_000  # file times are coarse, so a file this young can change again unseen
_SALTED = ("-journal", "-shm", "-wal", ".duckdb", ".wal")
_TEMPORARY = re.compile(r"""(?<![\w.}])(/var)?/tmp\b[^\s'"]*""")
_CACHE = re.compile(r"""[/'"]\.cache\b|XDG_CACHE_HOME""")
_SUPPLIED = "/tmp/ferrule-supplied"  # what plugins put into each new container by themselves
_LONG_PATH = "\\\\?\\"  # Windows puts it before a link's target
_NOT_KEPT_AT_HOME = (".cache", ".ferrule", ".replayed-", ".window-")

# Bound now, since a block's recorder replaces them.
_scandir, _open, _stat, _lstat, _time_ns = os.scandir, os.open, os.stat, os.lstat, time.time_ns


class FileTree:
    def __init__(self, settings: dict[str, Any], blobs: HostBlobs) -> None:
        self._scratch, self._home, self._blobs = settings["scratch"], settings["home"], blobs
        self._grants = (*settings.get("read", ()), *settings["write"])
        self._mirrored = settings.get("mirrored")
        self._own = (settings["root"], _SUPPLIED, *self._grants) if "confine" not in settings else ("/",)
        self._known: dict[str, tuple[Signature, list[Any]]] = {}
        self._latest: Entries = {}
        self._while_empty: list[int] = []
        self._reported: dict[str, Signature] | None = {}

    def is_left_by(self, code: str) -> bool:
        """Whether this names a file in a container's own temporary directory, which no snapshot covers."""
        return any(not path[0].startswith(self._own) for path in _TEMPORARY.finditer(code))

    def unsaved(self, code: str) -> list[str]:
        """What no manifest holds of the files that this code has made, in words."""
        inodes = [status.st_ino for _, status in self._walk() if stat.S_ISREG(status.st_mode) and status.st_nlink > 1]
        gaps = {
            "the files in /tmp": self.is_left_by(code),
            "the files in ~/.cache": _CACHE.search(code),
            "hard links": len(set(inodes)) < len(inodes),
        }
        return [what for what, holds in gaps.items() if holds]

    def may_have_changed(self, most: float) -> bool:
        """Since the last `report`. A tree of more than `most` entries is not even looked at."""
        if self._reported is None or len(self._reported) > most or open_inodes():
            return True
        tops = [] if self._reported else [_signature_of_top(self._scratch), _signature_of_top(self._home)]
        if tops and tops == self._while_empty:  # most blocks make no file, and this spares them opening two directories
            return False
        self._while_empty = tops if all(tops) and not next(self._walk(), None) else []
        seen = 0
        for seen, (name, status) in enumerate(self._walk(), 1):  # noqa: B007
            if self._reported.get(name) != _signature(status):
                return True
        return seen != len(self._reported)

    def report(self) -> Entries:
        """Every entry, with its content in the host's blobs."""
        entries = self._scan()
        self._reported = {name: known[0] for name, known in self._known.items()}
        if len(self._reported) < len(entries):
            self._reported = None
        return entries

    def changes(self) -> Entries:
        """What differs from the last scan; None for a deletion."""
        before, now = self._latest, self._scan()
        return {name: now.get(name) for name in {**before, **now} if before.get(name) != now.get(name)}

    def trust(self, entries: Entries) -> None:
        """The host has just written these, so they need not be read while they stay as they are."""
        for name, status in self._walk():
            entry = entries.get(name)
            if entry and entry[:3] == [status.st_mode, status.st_size, status.st_mtime_ns]:
                self._known[name] = _signature(status), entry
        self._latest, self._reported = entries, None

    def has(self, entries: Entries) -> bool:
        """Whether the files here have this content."""
        present = self._scan(send=False)
        return all(_chunks(present.get(name)) == _chunks(entry) for name, entry in entries.items())

    def restore(self, entries: Entries) -> Entries:
        """Have just these entries. Returns them as they turned out, which may be without their times and modes."""
        self.apply({**{name: None for name, _ in self._walk()}, **entries})
        return dict(self._latest)

    def apply(self, changes: Entries) -> None:
        present = self._scan(send=False)
        changes = {name: new for name, new in changes.items() if not _is_in_an_open_database(self._path(name))}
        for name in sorted(changes, reverse=True):  # a directory after what is in it
            old, new = present.get(name), changes[name]
            if old and not (new and stat.S_IFMT(new[0]) == stat.S_IFMT(old[0]) and not stat.S_ISLNK(old[0])):
                self._remove(name, old)
                del present[name]
        wanted = [(name, entry) for name, entry in sorted(changes.items()) if entry]
        stale = {name for name, entry in wanted if stat.S_ISREG(entry[0]) and _chunks(present.get(name)) != entry[3]}
        contents = self._blobs.get([digest for name, entry in wanted if name in stale for digest in entry[3]])
        for name, entry in wanted:
            if name in stale or name not in present:
                self._create(self._path(name), entry, contents)
        for name, (mode, _, mtime, _) in reversed(wanted):
            if not stat.S_ISLNK(mode) and (name in stale or present.get(name) != changes[name]):
                with suppress(PermissionError):  # some container runtimes leave no way to allow these
                    os.chmod(self._path(name), mode & 0o777)
                    if stat.S_ISREG(mode):
                        os.utime(self._path(name), ns=(mtime, mtime))
        self._reported, self._latest = None, self._scan(send=False)

    def _create(self, path: str, entry: list[Any], contents: Iterator[bytes]) -> None:
        os.makedirs(path if stat.S_ISDIR(entry[0]) else os.path.dirname(path), exist_ok=True)
        with suppress(FileNotFoundError):
            if stat.S_ISLNK(_lstat(path).st_mode):  # one of the mirror's, which the code had replaced
                os.unlink(path)
        if stat.S_ISLNK(entry[0]):
            os.symlink(entry[3][0], path)
        elif stat.S_ISREG(entry[0]):
            with suppress(OSError):
                os.chmod(path, 0o600)
            with FileIO(path, "w") as file:  # in place, since the code may have it open
                for _ in entry[3]:
                    write_all(file.fileno(), next(contents))

    def _remove(self, name: str, entry: list[Any]) -> None:
        if not stat.S_ISDIR(entry[0]):
            os.unlink(self._path(name))
        else:
            with suppress(OSError):  # it may hold links of the mirror
                os.rmdir(self._path(name))

    def _path(self, name: str) -> str:
        return self._home + name if name.startswith("/") else os.path.join(self._scratch, name)

    def _scan(self, send: bool = True) -> Entries:
        if inodes := open_inodes():  # before a replay's restore as before the snapshot, so that the two agree
            flush(inodes.intersection(status.st_ino for _, status in self._walk()))
        entries: Entries = {}
        known, settled = {}, _time_ns() - _CLOCK_TICK_NS
        for name, status in self._walk():
            signature, entry = self._known.get(name, (None, []))
            is_known = signature == _signature(status)
            with suppress(FileNotFoundError):  # background work has removed it
                entries[name] = entry = entry if is_known else self._read(self._path(name), status, send)
                if is_known or (send and _changed_at(status) < settled):
                    known[name] = _signature(status), entry
        self._blobs.flush()
        self._known, self._latest = known, entries
        return dict(entries)

    def _read(self, path: str, status: os.stat_result, send: bool) -> list[Any]:
        if not stat.S_ISREG(status.st_mode):
            return [status.st_mode, 0, 0, [os.readlink(path)] if stat.S_ISLNK(status.st_mode) else []]
        if not status.st_mode & stat.S_IRUSR:
            os.chmod(path, status.st_mode & 0o777 | stat.S_IRUSR)
        chunks, size = [], 0
        with open(_open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb") as file:
            while size < status.st_size and (chunk := file.read(min(CHUNK_BYTES, status.st_size - size))):
                chunks += self._blobs.put(chunk) if send else [digest_of(chunk)]
                size += len(chunk)
        return [status.st_mode, size, status.st_mtime_ns, chunks]

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        pending = [(self._scratch, ""), (self._home, "/")]
        while pending:
            directory, prefix = pending.pop()
            with suppress(OSError), _scandir(directory) as found:
                for each in found:
                    name = prefix + each.name
                    with suppress(FileNotFoundError):  # not `each.stat`, which on Windows can be out of date
                        if stat.S_ISLNK((status := _lstat(each.path)).st_mode) and self._is_moved(name, each):
                            status = _stat(each.path)
                        if self._is_kept(name, each, status):
                            yield name, status
                            if stat.S_ISDIR(status.st_mode):
                                pending.append((each.path, name + "/"))

    def _is_moved(self, name: str, link: os.DirEntry[str]) -> bool:
        """Whether this is a link of the mirror that the code moved or copied. It counts as a new file."""
        if not self._mirrored:
            return False
        base, target = os.path.join(self._mirrored, ""), _target(link)
        is_elsewhere = target.startswith(base) and target[len(base) :].replace(os.sep, "/") != name
        return is_elsewhere and os.path.isfile(target) and _can_be_opened(target)

    def _is_kept(self, name: str, each: os.DirEntry[str], status: os.stat_result) -> bool:
        if stat.S_ISLNK(status.st_mode):  # the host links what it grants into each sandbox
            return not _target(each).startswith(self._grants)
        is_cache = each.name == "__pycache__" or (name[0] == "/" and name[1:].startswith(_NOT_KEPT_AT_HOME))
        return not is_cache and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))


def _target(link: os.DirEntry[str]) -> str:
    return os.path.normpath(os.readlink(link.path).removeprefix(_LONG_PATH))


def _can_be_opened(path: str) -> bool:
    """`os.access` does not know of the confinement."""
    try:
        os.close(_open(path, os.O_RDONLY))
    except OSError:
        return False
    return True


def _signature_of_top(directory: str) -> int:
    """Changes with its entries. It is 0 while that cannot be relied on."""
    try:
        changed = _changed_at(_stat(directory))
    except OSError:
        return 0
    return changed if changed < _time_ns() - _CLOCK_TICK_NS else 0


def _changed_at(status: os.stat_result) -> int:
    """On Windows, `st_ctime` is when the file was made."""
    return status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns


def _signature(status: os.stat_result) -> Signature:
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode, 0, 0, 0, 0
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _is_in_an_open_database(path: str) -> bool:
    """A replay has rebuilt it with other random salts, which its connection goes on using."""
    try:
        return path.endswith(_SALTED) and _stat(path).st_ino in open_inodes()
    except OSError:
        return False


def _chunks(entry: list[Any] | None) -> list[str] | None:
    return entry and entry[3]
