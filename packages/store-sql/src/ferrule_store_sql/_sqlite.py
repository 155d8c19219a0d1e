"""A store in one SQLite file."""

import errno
import hashlib
import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import peewee

from ferrule.errors import ConfigurationError
from ferrule_store_sql._connection import BUSY_SECONDS, DAMAGED, FORBIDDEN, FOREIGN, FULL, LOCKED, Connection, T
from ferrule_store_sql._file_hold import FileHold
from ferrule_store_sql._file_lock import FileLock

_PROBLEMS = {
    "BUSY": LOCKED,
    "LOCKED": LOCKED,
    "PROTOCOL": LOCKED,
    "NOTADB": FOREIGN,
    "FULL": FULL,
    "IOERR": "cannot be read or written ({reason}): check that its disk is not full, then resume the run",
    "CANTOPEN": FORBIDDEN,
    "PERM": FORBIDDEN,
    "READONLY": FORBIDDEN,
}

# SQLite's own waiting is by polling, which starves some writers when many threads compete. So those of one process
# take turns at each file, whichever store they use.
_turns: "WeakValueDictionary[tuple[int, Path], threading.RLock]" = WeakValueDictionary()


class SQLiteFile:
    """Where a store is, which need not exist yet."""

    def __init__(self, address: str) -> None:
        path = address.removeprefix("/")
        if path == address or path in ("", ":memory:") or "\0" in path:
            raise ConfigurationError(
                'A SQLite store is a file: write "sqlite:///runs.db", or "sqlite:////var/lib/runs.db" for a full path.'
            )
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self.name = f"sqlite:///{self.path}"

    def conninfo(self) -> str:
        return str(self.path)

    def connect(self) -> "SQLiteConnection":
        return SQLiteConnection(self)

    def close(self) -> None:
        """Nothing stays open between runs."""


class _Database(peewee.SqliteDatabase):
    """SQLite keeps a file open for as long as any cursor is, such as one that an error's traceback holds."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()

    def cursor(self, *args: Any, **options: Any) -> Any:
        self._cursors.add(cursor := super().cursor(*args, **options))  # type: ignore[no-untyped-call]
        return cursor

    def close(self) -> bool:
        while self._cursors:
            self._cursors.pop().close()
        return super().close()


class SQLiteConnection(Connection):
    driver_error = sqlite3.Error
    hold: FileHold | None

    def __init__(self, file: SQLiteFile) -> None:
        self.name, self._path = file.name, file.path
        self._turn = _turns.setdefault((os.getpid(), file.path), threading.RLock())
        self.database = _Database(
            f"{self._path.as_uri()}?{'immutable=1' if self._is_frozen() else 'mode=rw'}",
            uri=True,
            timeout=BUSY_SECONDS,
            thread_safe=False,
            check_same_thread=False,
            pragmas={"trusted_schema": "off", "fullfsync": "on", "secure_delete": "on"},
        )
        self._durable: bool | None = None

    def lock(self, run_id: str) -> bool:
        """A directory that is not there has no runs; `create` makes it, and then the run must be locked again."""
        lost = partial(self.failure, "has lost the lock file of {reason}: resume the run", repr(run_id))
        self.hold = self.hold or FileHold(run_id, lost, self._lock_of(run_id))
        if not self._path.parent.exists() or self.hold.lock.acquire():
            return True
        with self._probing():  # it may have been only someone's probe
            return self.hold.lock.acquire()

    def held(self, run_ids: Collection[str]) -> set[str]:
        if not (locks := {run_id: lock for run_id in run_ids if (lock := self._lock_of(run_id)).exists()}):
            return set()
        with self._probing():
            return {run_id for run_id, lock in locks.items() if lock.is_taken()}

    def interrupt(self, run_id: str) -> bool:
        if is_held := bool(self.held([run_id])):
            self._lock_of(run_id).signal()
        return is_held

    def create(self, work: Callable[[], object]) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite does not wait for its turn to change the journal mode.
        with self._turn, self._alone("new", "it is being created or upgraded"):
            with suppress(FileExistsError):
                self._path.touch(0o600, exist_ok=False)
            if not self.format():
                self._path.chmod(0o600)
                self.database.execute_sql("PRAGMA auto_vacuum = FULL")  # deleting runs shrinks the file
                self.database.execute_sql("PRAGMA journal_mode = WAL")
            self.write(work, durable=True)

    def write(self, work: Callable[[], T], durable: bool) -> T:
        if durable != self._durable:
            self.database.execute_sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        with self._turn:
            return self.transact("BEGIN IMMEDIATE", work)

    def read(self, work: Callable[[], T]) -> T:
        return self.transact("BEGIN", work)

    def lock_blobs(self, exclusive: bool = False) -> None:
        """SQLite has only one writer at a time."""

    def tables(self) -> set[str]:
        return set(self.database.get_tables()) if self._path.exists() else set()

    def diagnose(self, error: BaseException) -> str:
        if os.path.isdir(self._path):
            return "is a directory, not a database file: add a file name to its URL, such as /runs.db"
        if os.path.exists(self._path) and not os.path.isfile(self._path):
            return "is a device, pipe or socket, not a database file: name a regular file"
        if any(map(os.path.isfile, self._path.parents)):
            return "has a file where its path needs a directory: correct the URL"
        if isinstance(error, OSError):
            return FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else FORBIDDEN
        name = getattr(error, "sqlite_errorname", "")  # such as SQLITE_IOERR_WRITE
        return _PROBLEMS.get(name.removeprefix("SQLITE_").partition("_")[0], DAMAGED)

    def _probing(self) -> AbstractContextManager[None]:
        """To find out whether a run is held is to lock it for an instant, which nobody may mistake for a hold."""
        return self._alone("probe", "its locks are being checked")

    @contextmanager
    def _alone(self, name: str, activity: str) -> Iterator[None]:
        if not (lock := self._lock_named(name)).acquire(BUSY_SECONDS):
            raise self.failure(LOCKED, activity)
        try:
            yield
        finally:
            lock.release()

    def _lock_of(self, run_id: str) -> FileLock:
        return self._lock_named(hashlib.sha256(run_id.encode()).hexdigest()[:16])

    def _lock_named(self, name: str) -> FileLock:
        return FileLock(self._path.with_name(f"{self._path.name}-lock-{name}"))

    def _is_frozen(self) -> bool:
        """In a read-only directory SQLite cannot make the side files that it otherwise needs even to read."""
        directory = self._path.parent
        return (
            os.path.isdir(directory) and not os.access(directory, os.W_OK) and not os.path.exists(f"{self._path}-wal")
        )
