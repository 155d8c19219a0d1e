"""The rows of a run and of its records: reading them with their checks, and writing them."""

import json
import zlib
from collections.abc import Iterator
from functools import cache
from time import time as now
from typing import NamedTuple

from ferrule.errors import StoreError
from ferrule.stores import Record
from ferrule_sandbox import SerializationError
from ferrule_store_sql import _large_values, _values
from ferrule_store_sql._blobs import RunBlobs
from ferrule_store_sql._connection import DAMAGED, Connection, Statement

# Written out, because building them for each record would take longer than running them.
_FIND_RUN = "SELECT length, started FROM ferrule_runs WHERE run_id = ?"
_ADD_RUN = (
    "INSERT INTO ferrule_runs (run_id, task, state, started, updated, length) VALUES (?, ?, ?, ?, ?, 1) "
    "ON CONFLICT DO NOTHING"
)
_COPY_RUN = (
    "INSERT INTO ferrule_runs (run_id, task, state, started, updated, length) "
    "SELECT ?, task, ?, started, ?, ? FROM ferrule_runs WHERE run_id = ?"
)
# `updated` never goes back, whatever the clocks do, or a later page could have the run again.
_EXTEND_RUN = (
    "UPDATE ferrule_runs SET state = ?, updated = CASE WHEN updated > ? THEN updated ELSE ? END, length = length + 1 "
    "WHERE run_id = ? AND length = ? AND started = ?"
)
_FIND_RECORDS = (
    "SELECT kind, key, time, checksum, data FROM ferrule_records "
    "WHERE run_id = ? AND sequence >= ? AND sequence < ? ORDER BY sequence"
)
_ADD_RECORD = (
    "INSERT INTO ferrule_records (run_id, sequence, kind, key, time, checksum, data) SELECT ?, ?, ?, ?, ?, ?, ?"
)
_NO_END = 2**31 - 1


class Head(NamedTuple):
    """How far a run has got. `started` tells it from an earlier run with the same id."""

    length: int = 0
    started: float | None = None


class Row(NamedTuple):
    kind: str
    key: str
    time: float
    text: str


class RunRecords:
    """One run's records. Each method is a part of the caller's transaction."""

    def __init__(self, connection: Connection, run_id: str) -> None:
        self._connection, self._run_id = connection, run_id

    def head(self) -> Head:
        rows = self._connection.execute(_FIND_RUN, self._run_id).fetchall()
        head = Head(*rows[0]) if rows else Head()
        if not isinstance(head.length, int):
            raise self._damaged("has no length")
        return head

    def read(self, start: int = 0) -> list[Record]:
        """Those from `start` on. Empty if there is no such run."""
        length, rows = self.head().length, list(self._rows(start, _NO_END))
        if rows and not length:
            raise self._damaged("is missing from its list of runs")
        if min(start, length) + len(rows) != length:
            raise self._damaged(f"has {start + len(rows)} of its {length} records")
        return self._decoded(rows)

    def between(self, start: int, end: int) -> list[Record]:
        return self._decoded(list(self._rows(start, end)))

    def append(self, head: Head, record: Record, text: str) -> Head:
        """Fails unless the run is still at `head`."""
        run_id, time, state = self._run_id, float(record.time), _state_after(record)
        if head.length:
            change: Statement = (_EXTEND_RUN, state, time, time, run_id, *head)
        else:
            change = (_ADD_RUN, run_id, json.dumps(str(record.data.get("task", ""))), state, time, time)
        insert = _insertion(run_id, head.length, Row(record.kind, record.key, time, text))
        if not self._connection.change_then_insert(change, insert):
            raise self._taken_over()
        return Head(head.length + 1, head.started if head.length else time)

    def check_still_at(self, head: Head) -> None:
        if self.head() != head:
            raise self._taken_over()

    def copy(self, new_id: str, length: int) -> None:
        """The copy counts as changed now, or that of an old run would be pruned at once."""
        if len(rows := list(self._rows(0, length))) != length:
            raise self._damaged(f"has {len(rows)} of its first {length} records")
        [last] = self._decoded(rows[-1:]) if rows[-1].kind == "end" else [Record(rows[-1].kind, rows[-1].key, {})]
        self._connection.execute(_COPY_RUN, new_id, _state_after(last), now(), length, self._run_id)
        for sequence, row in enumerate(rows):
            self._connection.execute(*_insertion(new_id, sequence, row))

    def delete(self) -> bool:
        """False if there was nothing of the run, not even a stray record."""
        statements = (f"DELETE FROM {table} WHERE run_id = ?" for table in ("ferrule_runs", "ferrule_records"))
        return sum(self._connection.execute(statement, self._run_id).rowcount for statement in statements) > 0

    def _rows(self, start: int, end: int) -> Iterator[Row]:
        found = self._connection.execute(_FIND_RECORDS, self._run_id, start, end).fetchall()
        for sequence, (kind, key, time, stored, text) in enumerate(found, start):
            if stored != checksum(self._run_id, sequence, kind, key, text) or not isinstance(time, float):
                reason = f"record {sequence} of the run {self._run_id!r} is changed or missing"
                raise self._connection.failure(DAMAGED, reason)
            yield Row(kind, key, time, text)

    def _decoded(self, rows: list[Row]) -> list[Record]:
        blob = cache(RunBlobs(self._connection, self._run_id).__getitem__)
        try:
            return [
                Record(row.kind, row.key, _values.decode(_large_values.join(row.text, blob)), row.time) for row in rows
            ]
        except SerializationError as error:
            reason = str(error).rstrip(".")
            raise self._connection.failure("has a record that cannot be read. {reason}", reason) from error

    def _damaged(self, problem: str) -> StoreError:
        return self._connection.failure(DAMAGED, f"the run {self._run_id!r} {problem}")

    def _taken_over(self) -> StoreError:
        return StoreError(f"The run {self._run_id!r} was changed by another driver: resume it once that has stopped.")


def checksum(*fields: object) -> str:
    text = "\n".join(map(str, fields))
    return f"{zlib.crc32(text.encode()):08x}"


def _insertion(run_id: str, sequence: int, row: Row) -> Statement:
    kind, key, time, text = row
    return _ADD_RECORD, run_id, sequence, kind, key, time, checksum(run_id, sequence, kind, key, text), text


def _state_after(record: Record) -> str:
    return str(record.data["state"]) if record.kind == "end" and "/" not in record.key else "unfinished"
