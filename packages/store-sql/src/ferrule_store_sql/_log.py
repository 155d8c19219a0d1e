"""One run's records: reading them with their checks, and appending to them."""

import json
import threading
import zlib
from typing import Any

import peewee

from ferrule.errors import RunBusy, StoreError
from ferrule.stores import Record, RunLog
from ferrule_sandbox import SerializationError
from ferrule_store_sql import _values
from ferrule_store_sql._connection import DAMAGED, Connection
from ferrule_store_sql._tables import RecordRow, RunRow

# What precedes a side effect, or tells a person that the run has ended or waits, must survive a power cut.
DURABLE_KINDS = frozenset({"start", "tape", "decision", "end"})

# Written out, because building them for each record would take longer than running them.
_ADD_RUN = (
    "INSERT INTO ferrule_runs (run_id, task, state, started, updated, length) VALUES (?, ?, ?, ?, ?, 1) "
    "ON CONFLICT DO NOTHING"
)
_EXTEND_RUN = (
    "UPDATE ferrule_runs SET state = ?, updated = ?, length = length + 1 "
    "WHERE run_id = ? AND length = ? AND started = ?"
)
_ADD_RECORD = (
    "INSERT INTO ferrule_records (run_id, sequence, kind, key, time, checksum, data) VALUES (?, ?, ?, ?, ?, ?, ?)"
)


def read_records(connection: Connection, run_id: str) -> list[Record]:
    """Empty if there is no such run. One statement, so a driver that is at work cannot be seen halfway."""
    columns = (RecordRow.kind, RecordRow.key, RecordRow.time, RecordRow.checksum, RecordRow.data)
    query = (
        RunRow.select(RunRow.length, *columns)
        .join(RecordRow, peewee.JOIN.LEFT_OUTER, on=RecordRow.run_id == RunRow.run_id)
        .where(RunRow.run_id == run_id)
        .order_by(RecordRow.sequence)
    )
    records: list[Record] = []
    length = 0
    for length, kind, key, time, checksum, text in connection.database.execute(query):  # noqa: B007
        if checksum != _checksum(run_id, len(records), kind, key, text) or not isinstance(time, float):
            raise connection.failure(DAMAGED, f"record {len(records)} of the run {run_id!r} is changed or missing")
        try:
            records.append(Record(kind, key, _values.decode(text), time))
        except SerializationError as error:
            raise connection.failure("has a record that cannot be read. {reason}", str(error).rstrip(".")) from error
    if length != len(records):
        raise connection.failure(DAMAGED, f"the run {run_id!r} has {len(records)} of its {length} records")
    if not records and _has_stray_records(connection, run_id):
        raise connection.failure(DAMAGED, f"the run {run_id!r} is missing from its list of runs")
    return records


def _has_stray_records(connection: Connection, run_id: str) -> bool:
    listed = peewee.fn.EXISTS(RunRow.select().where(RunRow.run_id == run_id))
    return bool(RecordRow.select().where((RecordRow.run_id == run_id) & ~listed).exists(connection.database))


def hold(connection: Connection, run_id: str) -> None:
    if not connection.lock(run_id):
        raise RunBusy(
            f"The run {run_id!r} is locked, because another process or thread is driving it: "
            "wait until that stops, or end it."
        )


class SQLLog(RunLog):
    """Owns its connection. Nothing is created or changed before the first record."""

    def __init__(self, connection: Connection, run_id: str) -> None:
        self._connection, self._run_id = connection, run_id
        self._mutex = threading.Lock()
        self._refusal: str | None = None
        hold(connection, run_id)
        self._has_store = connection.has_store()
        self.records = read_records(connection, run_id) if self._has_store else []
        self._length = len(self.records)
        self._started = self.records[0].time if self.records else None

    def append(self, record: Record) -> None:
        try:
            text = _values.encode(record.kind, record.data)
        except SerializationError as error:
            raise StoreError(
                f"A {record.kind!r} record of the run {self._run_id!r} cannot be stored. {error}"
            ) from error
        with self._mutex:
            if self._refusal:
                raise StoreError(self._refusal)
            try:
                with self._connection.errors():
                    self._write(record, text)
            except StoreError as error:
                self._refusal = error.message  # a record after a lost one would tell a false story
                raise

    def digest(self, value: Any) -> str:
        return _values.digest(value)

    def close(self) -> None:
        with self._mutex, self._connection.errors():
            self._refusal = f"The run {self._run_id!r} has been closed: open it again to add to it."
            self._connection.close()

    def _write(self, record: Record, text: str) -> None:
        run_id, kind, key, time = self._run_id, record.kind, record.key, float(record.time)
        if not self._has_store:
            self._connection.create_store()
            hold(self._connection, run_id)
            self._has_store = True
        state = str(record.data["state"]) if kind == "end" and "/" not in key else "unfinished"
        with self._connection.writing(durable=kind in DURABLE_KINDS):
            if self._length:
                ours = self._execute(_EXTEND_RUN, state, time, run_id, self._length, self._started)
            else:
                ours = self._execute(_ADD_RUN, run_id, json.dumps(str(record.data.get("task", ""))), state, time, time)
            if not ours:
                raise StoreError(f"The run {run_id!r} was changed by another driver: resume it once that has stopped.")
            checksum = _checksum(run_id, self._length, kind, key, text)
            self._execute(_ADD_RECORD, run_id, self._length, kind, key, time, checksum, text)
        if not self._length:
            self._started = time
        self._length += 1

    def _execute(self, statement: str, *parameters: object) -> int:
        database = self._connection.database
        return int(database.execute_sql(statement.replace("?", database.param), parameters).rowcount)


def _checksum(*fields: object) -> str:
    text = "\n".join(map(str, fields))
    return f"{zlib.crc32(text.encode()):08x}"
