"""`SQLStore`, the one public class."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from typing import Any, Protocol

from ferrule.errors import ConfigurationError, RunNotFound, StoreError
from ferrule.stores import Record, RunLog, RunStore, RunSummary
from ferrule_store_sql._blobs import RunBlobs, free_released
from ferrule_store_sql._connection import Connection
from ferrule_store_sql._listing import Page, RunListing, find_summary, list_old_runs
from ferrule_store_sql._log import SQLLog
from ferrule_store_sql._records import RunRecords
from ferrule_store_sql._sqlite import SQLiteFile
from ferrule_store_sql._tables import FORMAT


class _Place(Protocol):
    name: str

    def conninfo(self) -> str: ...

    def connect(self) -> Connection: ...

    def close(self) -> None: ...


class SQLStore(RunStore):
    """Stores runs in SQLite ("sqlite:///runs.db") or PostgreSQL ("postgresql://user:password@host/database").

    The store is made when its first record is written. It keeps no connection or thread while it is not in use.

    Attributes:
        url: Where it is, without any password.
    """

    def __init__(self, url: str) -> None:
        self._place = _place_of(url)
        self.url = self._place.name
        self._has_listed_old_runs = False

    def __repr__(self) -> str:
        return f"SQLStore({self.url!r})"

    @property
    def conninfo(self) -> str:
        """For a program that keeps tables beside the store: libpq's string, with any password, or the file's path."""
        return self._place.conninfo()

    def open(self, run_id: str) -> RunLog:
        return self._open(run_id, 0)

    def open_from(self, run_id: str, start: int) -> RunLog:
        if type(self).open is not SQLStore.open:  # a subclass that wraps its logs must get to see each one
            return self.open(run_id)
        return self._open(run_id, start)

    def read(self, run_id: str) -> list[Record]:
        return self._read(run_id, 0)

    def read_from(self, run_id: str, start: int) -> list[Record]:
        """The records from index `start` on, at a cost that does not grow with those before it."""
        if start < 0:
            raise StoreError(f"A run's records are numbered from 0, not {start}.")
        if type(self).read is not SQLStore.read:  # a subclass may change the records that it gives
            return self.read(run_id)[start:]
        return self._read(run_id, start)

    def runs(
        self,
        *,
        state: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[RunSummary]:
        page = Page(state, metadata, after, limit)
        with self._connected() as connection:
            return page.read(connection)

    def summary(self, run_id: str) -> RunSummary:
        """One run as `runs` gives it."""
        _check(run_id)
        with self._connected() as connection:
            if run := find_summary(connection, run_id):
                return run
        raise self._unknown(run_id)

    def held(self, run_ids: Iterable[str]) -> set[str]:
        """Those that some process holds now."""
        for run_id in (run_ids := set(run_ids)):
            _check(run_id)
        with self._connected() as connection:
            return connection.held(run_ids)

    def interrupt(self, run_id: str) -> bool:
        _check(run_id)
        with self._connected() as connection:
            return connection.interrupt(run_id)

    def delete(self, run_id: str) -> None:
        self._delete(run_id, older_than=None)

    def delete_if_older(self, run_id: str, time: float) -> bool:
        """As `delete`, but keeps a run that has changed at that time or since. Returns whether it was deleted."""
        return self._delete(run_id, older_than=time)

    def close(self) -> None:
        self._place.close()

    def blob_reader(self, run_id: str) -> Callable[[str], bytes]:
        """On SQLite it holds a connection from its first call until it is dropped."""
        with self._connected() as connection:
            self._length(connection, run_id)
        return _BlobReader(self._place, run_id, cache(partial(super().blob_reader, run_id)))

    def copy(self, run_id: str, new_id: str, length: int) -> None:
        _check(new_id)
        if length < 1:
            raise StoreError(f"A copy of a run has at least its first record, not {length}.")
        with self._connected() as connection:
            self._length(connection, run_id)
            connection.take(new_id)
            if RunRecords(connection, new_id).head().length:
                raise StoreError(f"The run {new_id!r} already exists: choose another id.")
            if connection.format() != FORMAT:
                connection.create_or_upgrade()

            def copy_rows() -> None:
                connection.lock_blobs()  # which also keeps the original from being deleted
                kept = min(length, self._length(connection, run_id))
                RunRecords(connection, run_id).copy(new_id, kept)
                RunBlobs(connection, run_id).share(new_id, kept)
                listing = RunListing(connection, new_id)
                listing.remove()
                listing.settle(RunRecords(connection, new_id).head())

            connection.write(copy_rows, durable=True)
        self._list_old_runs()

    def _read(self, run_id: str, start: int) -> list[Record]:
        _check(run_id)
        with self._connected() as connection:
            rows = RunRecords(connection, run_id)
            if connection.format():
                records, head = connection.read(lambda: (rows.read(start), rows.head()))
                if head.length:
                    return records
        raise self._unknown(run_id)

    def _delete(self, run_id: str, older_than: float | None) -> bool:
        _check(run_id)
        with self._connected() as connection:
            if not connection.format():
                raise self._unknown(run_id)
            connection.take(run_id)
            if older_than is not None and (run := find_summary(connection, run_id)) and run.updated >= older_than:
                return False
            is_upgraded = connection.format() == FORMAT  # asked again, now that nobody can give the run blobs

            def delete_rows() -> bool:
                if is_upgraded:
                    connection.lock_blobs(exclusive=True)
                    RunBlobs(connection, run_id).release()
                existed = RunRecords(connection, run_id).delete()
                if is_upgraded:  # after the run's row, as every writer does, so that none waits for the other
                    RunListing(connection, run_id).remove()
                return existed

            existed = connection.write(delete_rows, durable=True)
            if is_upgraded:
                free_released(connection)
        if not existed:
            raise self._unknown(run_id)
        return True

    def _list_old_runs(self) -> None:
        """Once, after a write. Whatever is left undone is still found, and done by the next store."""
        if not self._has_listed_old_runs:
            self._has_listed_old_runs = True
            with suppress(StoreError), self._connected() as connection:
                list_old_runs(connection)

    def _open(self, run_id: str, start: int) -> RunLog:
        _check(run_id)
        connection = self._place.connect()
        with connection, ExitStack() as on_failure:
            on_failure.callback(connection.close)
            log = SQLLog(connection, run_id, start, self._list_old_runs)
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
        with connection, closing(connection):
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
        with self._mutex, self._connection:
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
