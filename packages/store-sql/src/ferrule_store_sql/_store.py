"""`SQLStore`, the one public class."""

import json
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from typing import Protocol

from ferrule.errors import ConfigurationError, RunNotFound, StoreError
from ferrule.stores import Record, RunLog, RunStore, RunSummary
from ferrule_store_sql._blobs import RunBlobs, free_released
from ferrule_store_sql._connection import DAMAGED, Connection
from ferrule_store_sql._log import SQLLog
from ferrule_store_sql._records import RunRecords
from ferrule_store_sql._sqlite import SQLiteFile
from ferrule_store_sql._tables import FORMAT, RunRow


class _Place(Protocol):
    name: str

    def connect(self) -> Connection: ...


class SQLStore(RunStore):
    """Runs in "sqlite:///runs.db" or "postgresql://user:password@host/database".

    The store is made when its first record is written. A connection is held only while a run is being driven.

    Attributes:
        url: Where it is, without any password.
    """

    def __init__(self, url: str) -> None:
        self._place = _place_of(url)
        self.url = self._place.name

    def __repr__(self) -> str:
        return f"SQLStore({self.url!r})"

    def open(self, run_id: str) -> RunLog:
        return self._open(run_id, 0)

    def open_from(self, run_id: str, start: int) -> RunLog:
        if type(self).open is not SQLStore.open:  # a subclass that wraps its logs must get to see each one
            return self.open(run_id)
        return self._open(run_id, start)

    def read(self, run_id: str) -> list[Record]:
        _check(run_id)
        with self._connected() as connection:
            if connection.format():
                with connection.reading():
                    if records := RunRecords(connection, run_id).read():
                        return records
        raise self._unknown(run_id)

    def runs(self) -> list[RunSummary]:
        columns = (RunRow.run_id, RunRow.task, RunRow.state, RunRow.started, RunRow.updated)
        query = RunRow.select(*columns).order_by(RunRow.updated.desc(), RunRow.run_id)
        with self._connected() as connection:
            rows = connection.database.execute(query).fetchall() if connection.format() else []
        try:
            return [
                RunSummary(run_id, json.loads(task), state, float(started), float(updated))
                for run_id, task, state, started, updated in rows
            ]
        except (TypeError, ValueError) as error:
            raise connection.failure(DAMAGED, "its list of runs cannot be read") from error

    def delete(self, run_id: str) -> None:
        _check(run_id)
        with self._connected() as connection:
            if not connection.format():
                raise self._unknown(run_id)
            connection.hold(run_id)
            has_blobs = connection.format() == FORMAT  # asked again, now that nobody can give the run any
            with connection.writing(durable=True):
                if has_blobs:
                    connection.lock_blobs(exclusive=True)
                    RunBlobs(connection, run_id).release()
                existed = RunRecords(connection, run_id).delete()
            if has_blobs:
                free_released(connection)
        if not existed:
            raise self._unknown(run_id)

    def blob_reader(self, run_id: str) -> Callable[[str], bytes]:
        """It holds a connection from its first call until it is dropped."""
        with self._connected() as connection:
            self._length(connection, run_id)
        return _BlobReader(self._place, run_id, cache(partial(super().blob_reader, run_id)))

    def copy(self, run_id: str, new_id: str, length: int) -> None:
        _check(new_id)
        if length < 1:
            raise StoreError(f"A copy of a run has at least its first record, not {length}.")
        with self._connected() as connection:
            self._length(connection, run_id)
            connection.hold(new_id)
            if RunRecords(connection, new_id).head().length:
                raise StoreError(f"The run {new_id!r} already exists: choose another id.")
            if connection.format() != FORMAT:
                connection.create_or_upgrade()
            with connection.writing(durable=True):
                connection.lock_blobs()  # which also keeps the original from being deleted
                length = min(length, self._length(connection, run_id))
                RunRecords(connection, run_id).copy(new_id, length)
                RunBlobs(connection, run_id).share(new_id, length)

    def _open(self, run_id: str, start: int) -> RunLog:
        _check(run_id)
        connection = self._place.connect()
        with connection.errors(), ExitStack() as on_failure:
            on_failure.callback(connection.close)
            log = SQLLog(connection, run_id, start)
            on_failure.pop_all()
            return log

    def _length(self, connection: Connection, run_id: str) -> int:
        """Raises `RunNotFound` in place of 0."""
        _check(run_id)
        if not (length := connection.format() and RunRecords(connection, run_id).head().length):
            raise self._unknown(run_id)
        return length

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        connection = self._place.connect()
        with connection.errors(), closing(connection):
            yield connection

    def _unknown(self, run_id: str) -> RunNotFound:
        return RunNotFound(
            f"The run {run_id!r} is not in the store {self.url}: check the id, or list them with `ferrule runs`."
        )


class _BlobReader:
    """`among_records` gives the reader for a run whose log was a subclass's own, and so kept its blobs as records."""

    def __init__(self, place: _Place, run_id: str, among_records: Callable[[], Callable[[str], bytes]]) -> None:
        self._run_id, self._among_records = run_id, among_records
        self._connection = place.connect()
        self._mutex = threading.Lock()
        self._has_blobs = False
        weakref.finalize(self, self._connection.close)

    def __call__(self, digest: str) -> bytes:
        with self._mutex, self._connection.errors():
            self._has_blobs = self._has_blobs or self._connection.format() == FORMAT
            data = RunBlobs(self._connection, self._run_id).get(digest) if self._has_blobs else None
        return self._among_records()(digest) if data is None else data


def _place_of(url: str) -> _Place:
    scheme, _, address = url.partition("://") if isinstance(url, str) else ("", "", "")
    match scheme.partition("+")[0]:
        case "sqlite":
            return SQLiteFile(address)
        case "postgresql" | "postgres":
            from ferrule_store_sql._postgres import PostgresServer

            return PostgresServer(address)
    raise ConfigurationError('SQLStore takes a URL such as "sqlite:///runs.db" or "postgresql://host/database".')


def _check(run_id: str) -> None:
    if not (isinstance(run_id, str) and run_id.isprintable() and 0 < len(run_id) <= 200):
        raise StoreError(f"A run's id is 1 to 200 printable characters, not {run_id!r:.80}.")
