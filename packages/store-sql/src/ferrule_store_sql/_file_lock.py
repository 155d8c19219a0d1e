"""A lock that leaves no file behind, unless its holder is killed.

It is a write transaction on an empty SQLite file. SQLite's locks end with their process, are not inherited by its
children, and also hold between threads; `flock` and `lockf` each lack one of these.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path


class FileLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._holder: sqlite3.Connection | None = None
        self._process = os.getpid()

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
                self._holder = connection
                with suppress(OSError):  # another user's leftover
                    self._path.chmod(0o600)
            else:
                connection.close()
        return True

    def release(self) -> None:
        if self._holder and self._process == os.getpid():
            with suppress(OSError):
                self._path.unlink()
            self._holder.close()
            self._holder = None

    def _identity(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns
