"""`SQLStore`, the one public class."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Protocol

from ferrule.errors import ConfigurationError, RunNotFound, StoreError
from ferrule.stores import Record, RunLog, RunStore, RunSummary
from ferrule_store_sql._connection import DAMAGED, Connection
from ferrule_store_sql._log import SQLLog, hold, read_records
from ferrule_store_sql._sqlite import SQLiteFile
from ferrule_store_sql._tables import RecordRow, RunRow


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
        _check(run_id)
        connection = self._place.connect()
        with connection.errors(), ExitStack() as on_failure:
            on_failure.callback(connection.close)
            log = SQLLog(connection, run_id)
            on_failure.pop_all()
            return log

    def read(self, run_id: str) -> list[Record]:
        _check(run_id)
        with self._connected() as connection:
            if connection.has_store() and (records := read_records(connection, run_id)):
                return records
        raise self._unknown(run_id)

    def runs(self) -> list[RunSummary]:
        columns = (RunRow.run_id, RunRow.task, RunRow.state, RunRow.started, RunRow.updated)
        query = RunRow.select(*columns).order_by(RunRow.updated.desc(), RunRow.run_id)
        with self._connected() as connection:
            rows = connection.database.execute(query).fetchall() if connection.has_store() else []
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
            if not connection.has_store():
                raise self._unknown(run_id)
            hold(connection, run_id)
            with connection.writing(durable=True):
                deleted = RunRow.delete().where(RunRow.run_id == run_id).execute(connection.database)
                deleted += RecordRow.delete().where(RecordRow.run_id == run_id).execute(connection.database)
        if not deleted:
            raise self._unknown(run_id)

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        connection = self._place.connect()
        with connection.errors(), closing(connection):
            yield connection

    def _unknown(self, run_id: str) -> RunNotFound:
        return RunNotFound(
            f"The run {run_id!r} is not in the store {self.url}: check the id, or list them with `ferrule runs`."
        )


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
