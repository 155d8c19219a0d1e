"""A lock that leaves no file behind, unless its holder is killed.

It is a write transaction on an empty SQLite file. SQLite's locks end with their process, are not inherited by its
children, and also hold between threads; `flock` and `lockf` each lack one of these.
Nothing else may open the file, since closing it would drop the lock. So its holder is signalled through its time.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

_COARSEST_TICK_NS = 2 * 10**9  # of any file system's clock


class FileLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._holder: sqlite3.Connection | None = None
        self._process = os.getpid()
        self._as_locked = (0, 0)

    def acquire(self, timeout: float = 0) -> bool:
        while self._holder is None:
            before = self._identity()
            connection = sqlite3.connect(self._path, timeout=timeout, isolation_level=None, check_same_thread=False)
            try:
                connection.execute("PRAGMA journal_mode = OFF")
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.Error as error:
                connection.close()
                if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    return False
                if before == self._identity():
                    raise
                continue
            # The last holder may have removed the file between our opening it and locking it.
            if before is not None and before == self._identity():
                self._holder, self._as_locked = connection, before
                with suppress(OSError):  # another user's leftover
                    self._path.chmod(0o600)
            else:
                connection.close()
        return True

    def release(self) -> None:
        if self._holder and self._process == os.getpid():
            holder, is_lost, self._holder = self._holder, self.is_lost(), None
            if not is_lost:  # or the file is the next holder's
                with suppress(OSError):
                    self._path.unlink()
            holder.close()

    def exists(self) -> bool:
        return self._identity() is not None

    def is_taken(self) -> bool:
        """By anyone. If it is not, it is locked for an instant to find that out."""
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=rw", uri=True, timeout=0)) as connection:
                connection.execute("PRAGMA journal_mode = OFF")
                connection.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                return True
            if self.exists() and not os.access(self._path, os.W_OK):
                raise
        return False

    def signal(self) -> None:
        """The next holder notes the file's time afresh, so a signal never reaches that one."""
        if identity := self._identity():
            with suppress(FileNotFoundError):
                os.utime(self._path, ns=(identity[1], identity[1] + _COARSEST_TICK_NS))

    def is_lost(self) -> bool:
        """Whether someone removed the file while it was held here, which lets another take the lock."""
        return (self._identity() or (None,))[0] != self._as_locked[0]

    def has_changed(self) -> bool:
        """Whether it has been signalled or lost."""
        return bool(self._holder) and self._identity() != self._as_locked

    def _identity(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_ino, status.st_mtime_ns
