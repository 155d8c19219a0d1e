"""The server's own tables, beside the store's. The same SQL serves SQLite and PostgreSQL."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from ferrule.errors import ConfigurationError
from ferrule_serve._errors import DatabaseUnavailable

FORMAT = 1
BUSY_SECONDS = 10

_TABLES = """
CREATE TABLE ferrule_serve_runs (
    run_id TEXT PRIMARY KEY, agent TEXT NOT NULL, owner TEXT NOT NULL, created BIGINT NOT NULL, state TEXT NOT NULL,
    is_admitted BOOLEAN NOT NULL, is_cancelled BOOLEAN NOT NULL, attempt INTEGER NOT NULL,
    last_event INTEGER NOT NULL, details TEXT NOT NULL);
CREATE INDEX ferrule_serve_runs_by_owner ON ferrule_serve_runs (owner, created, run_id);
CREATE INDEX ferrule_serve_runs_by_state ON ferrule_serve_runs (owner, state, created, run_id);
CREATE INDEX ferrule_serve_runs_by_agent ON ferrule_serve_runs (agent, state);
CREATE TABLE ferrule_serve_events (
    run_id TEXT NOT NULL, id INTEGER NOT NULL, type TEXT NOT NULL, key TEXT, data TEXT NOT NULL,
    PRIMARY KEY (run_id, id));
CREATE TABLE ferrule_serve_attachments (
    run_id TEXT NOT NULL, name TEXT NOT NULL, content {bytes} NOT NULL, PRIMARY KEY (run_id, name));
CREATE TABLE ferrule_serve_requests (
    key TEXT PRIMARY KEY, digest TEXT NOT NULL, run_id TEXT NOT NULL, after_event INTEGER NOT NULL,
    created BIGINT NOT NULL);
CREATE INDEX ferrule_serve_requests_by_age ON ferrule_serve_requests (created)
"""


class Transaction:
    """Parameters are written as `?`."""

    for_update = ""
    """Ends a SELECT whose rows no other transaction may change before this one ends."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.on_commit: list[Callable[[], object]] = []

    def execute(self, sql: str, *parameters: object) -> list[Any]:
        return list(self.connection.execute(sql, parameters))

    def lock(self, name: str) -> None:
        """Wait for other transactions that have locked this name. SQLite has only one writer at a time."""


class Database(Protocol):
    """Any thread may use it. A failure that may pass is a `DatabaseUnavailable`."""

    def open(self) -> None: ...

    def close(self) -> None: ...

    def read(self, sql: str, *parameters: object) -> list[Any]: ...

    def transaction(self) -> AbstractContextManager[Transaction]: ...


def create_tables(transaction: Transaction, bytes_type: str) -> None:
    transaction.execute("CREATE TABLE IF NOT EXISTS ferrule_serve_format (version INTEGER NOT NULL)")
    if not (versions := transaction.execute("SELECT version FROM ferrule_serve_format")):
        for statement in _TABLES.format(bytes=bytes_type).split(";"):
            transaction.execute(statement)
        transaction.execute("INSERT INTO ferrule_serve_format VALUES (?)", FORMAT)
    elif versions[0][0] > FORMAT:
        raise ConfigurationError("A newer version of the server has used this store: upgrade Ferrule.")


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


class SQLiteDatabase:
    """A file of its own, so that its writers and the store's never wait for each other."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def open(self) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
            self._connection = sqlite3.connect(self._path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = on")
            with self.transaction() as transaction:
                create_tables(transaction, "BLOB")
        except (OSError, sqlite3.Error, DatabaseUnavailable) as error:
            self.close()
            raise ConfigurationError(
                f"The server cannot use {self._path} ({error}): check its permissions, or choose another store."
            ) from error

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def read(self, sql: str, *parameters: object) -> list[Any]:
        with self._connected() as connection:
            return connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield (transaction := Transaction(connection))
        for callback in transaction.on_commit:
            callback()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if self._connection is None:
                raise DatabaseUnavailable("the server has stopped")
            try:
                yield self._connection
            except sqlite3.OperationalError as error:
                raise DatabaseUnavailable(str(error)) from error
