"""Finds runs by their state and metadata, a page at a time, at a cost that does not grow with the store.

A run has a row in ferrule_listing for each entry of its metadata, and one for no entry at all. Keeping those rows in
order would slow every record, so they are brought up to date only when the run is closed, which marks it `listed`.
The others, which are running or died or come from format 1, are looked at one by one.
"""

import base64
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from ferrule.errors import StoreError
from ferrule.stores import RunSummary
from ferrule_store_sql import _values
from ferrule_store_sql._connection import DAMAGED, Connection
from ferrule_store_sql._records import Head, RunRecords
from ferrule_store_sql._tables import FORMAT

Metadata = Mapping[str, Any]

_ANY_RUN = ""
_NO_LIMIT = 2**62
_COMMON = 1000  # an entry that so many runs have is not counted further
_LISTED_AT_ONCE = 100  # other writers wait meanwhile

_ADD = (
    "INSERT INTO ferrule_listing (run_id, entry, state, position, metadata) "
    "SELECT run_id, ?, state, -updated, ? FROM ferrule_runs WHERE run_id = ?"
)
_MOVE = (
    "UPDATE ferrule_listing SET (state, position) = (SELECT state, -updated FROM ferrule_runs WHERE run_id = ?) "
    "WHERE run_id = ?"
)
_MARK = "UPDATE ferrule_runs SET listed = 1 WHERE run_id = ? AND length = ? AND started = ?"
_COUNT = "SELECT COUNT(*) FROM (SELECT 1 FROM ferrule_listing WHERE entry = ? LIMIT ?) AS found"
_METADATA = "(SELECT metadata FROM ferrule_listing WHERE run_id = run.run_id AND entry = '')"
_HAS_ENTRY = "(SELECT 1 FROM ferrule_listing WHERE run_id = run.run_id AND entry = ?) IS NOT NULL"
_SUMMARY = "SELECT -run.updated AS position, run.run_id, run.task, run.state, run.started, run.updated"
_FIND_OLD = f"SELECT run_id, length, started FROM ferrule_runs AS run WHERE listed = 0 AND {_METADATA} IS NULL"


class RunListing:
    """One run's rows. Each method is a part of the caller's transaction."""

    def __init__(self, connection: Connection, run_id: str) -> None:
        self._connection, self._run_id = connection, run_id

    def add(self, first_record: Mapping[str, Any]) -> None:
        text = _encoded(_metadata_in(first_record))
        self.remove()  # a process of format 1 may have deleted an earlier run with this id
        self._connection.execute(_ADD, _ANY_RUN, text, self._run_id)
        for entry in _entries(_decoded(text)):
            self._connection.execute(_ADD, entry, None, self._run_id)

    def unsettle(self) -> None:
        self._connection.execute("UPDATE ferrule_runs SET listed = 0 WHERE run_id = ?", self._run_id)

    def settle(self, head: Head) -> None:
        """Does nothing unless the run is still at `head`."""
        execute, run_id = self._connection.execute, self._run_id
        if execute(_MARK, run_id, *head).rowcount and not execute(_MOVE, run_id, run_id).rowcount:
            if (first := _first_record(self._connection, run_id)) is None:
                self.unsettle()  # a backup may yet put it right
            else:
                self.add(first)

    def remove(self) -> None:
        self._connection.execute("DELETE FROM ferrule_listing WHERE run_id = ?", self._run_id)


def list_old_runs(connection: Connection) -> None:
    """Give rows to the runs from format 1, but not to those that a process of that format may still add to."""
    heads = {run_id: Head(*head) for run_id, *head in connection.execute(_FIND_OLD).fetchall()}
    idle = sorted(heads.keys() - connection.held(heads))

    def settle(run_ids: list[str]) -> None:
        for run_id in run_ids:
            RunListing(connection, run_id).settle(heads[run_id])

    for start in range(0, len(idle), _LISTED_AT_ONCE):
        connection.write(partial(settle, idle[start : start + _LISTED_AT_ONCE]), durable=False)


class Page:
    """The arguments of `RunStore.runs`, checked."""

    def __init__(self, state: str | None, metadata: Metadata | None, after: str | None, limit: int | None) -> None:
        if not (state is None or (isinstance(state, str) and state.isprintable())):
            raise StoreError(f'A state is a name such as "paused", not {state!r:.80}.')
        if not (limit is None or (isinstance(limit, int) and limit >= 0)):
            raise StoreError(f"A limit is an integer from 0 up, not {limit!r:.80}.")
        self._entries = [] if metadata is None else _entries(_checked(metadata))
        self._limit = _NO_LIMIT if limit is None else min(limit, _NO_LIMIT)
        self._state = state
        self._after = (-math.inf, "") if after is None else _read_cursor(after)

    def read(self, connection: Connection) -> list[RunSummary]:
        if not (version := connection.format()):
            return []
        query, parameters = self._query(connection) if version == FORMAT else self._query_of_format_1()
        rows = connection.execute(f"{query} ORDER BY 1, 2", *parameters).fetchall()
        return list(islice(self._matching(connection, rows), self._limit))

    def _query(self, connection: Connection) -> tuple[str, list[object]]:
        lead, *others = self._rarest_first(connection) or [_ANY_RUN]
        in_range, bounds = self._range("lead.state", "lead.position", "lead.run_id")
        listed = (
            f"{_SUMMARY}, {_METADATA} FROM ferrule_listing AS lead JOIN ferrule_runs AS run USING (run_id) "
            f"WHERE lead.entry = ? AND {in_range} AND run.listed <> 0 {f'AND {_HAS_ENTRY} ' * len(others)}"
            "ORDER BY lead.position, lead.run_id LIMIT ?"
        )
        in_range, _ = self._range("run.state", "-run.updated", "run.run_id")
        unlisted = f"{_SUMMARY}, {_METADATA} FROM ferrule_runs AS run WHERE listed = 0 AND {in_range}"
        unlisted += f" AND ({_HAS_ENTRY} OR {_METADATA} IS NULL)" * len(self._entries)
        parameters = [lead, *bounds, *others, self._limit, *bounds, *self._entries]
        return f"SELECT * FROM ({listed}) AS page UNION ALL {unlisted}", parameters

    def _query_of_format_1(self) -> tuple[str, list[object]]:
        in_range, bounds = self._range("run.state", "-run.updated", "run.run_id")
        return f"{_SUMMARY}, NULL FROM ferrule_runs AS run WHERE {in_range}", bounds

    def _range(self, state: str, position: str, run_id: str) -> tuple[str, list[object]]:
        after = f"({position}, {run_id}) > (?, ?)"
        if self._state is None:
            return after, [*self._after]
        return f"{state} = ? AND {after}", [self._state, *self._after]

    def _rarest_first(self, connection: Connection) -> list[str]:
        if len(self._entries) < 2:
            return self._entries
        return sorted(self._entries, key=lambda entry: connection.execute(_COUNT, entry, _COMMON).fetchall())

    def _matching(self, connection: Connection, rows: list[Any]) -> Iterator[RunSummary]:
        for row in rows:
            run, is_filtered = _summary(connection, row), row[-1] is not None
            if is_filtered or set(self._entries) <= set(_entries(run.metadata)):
                yield run


def find_summary(connection: Connection, run_id: str) -> RunSummary | None:
    if not (version := connection.format()):
        return None
    query = f"{_SUMMARY}, {_METADATA if version == FORMAT else 'NULL'} FROM ferrule_runs AS run WHERE run_id = ?"
    rows = connection.execute(query, run_id).fetchall()
    return _summary(connection, rows[0]) if rows else None


def _summary(connection: Connection, row: Any) -> RunSummary:
    position, run_id, task, state, started, updated, text = row
    try:
        metadata = _metadata_in(_first_record(connection, run_id) or {}) if text is None else _decoded(text)
        cursor = base64.urlsafe_b64encode(json.dumps([position, run_id]).encode()).decode()
        return RunSummary(run_id, json.loads(task), state, float(started), float(updated), metadata, cursor)
    except (AttributeError, TypeError, ValueError) as error:
        raise connection.failure(DAMAGED, "its list of runs cannot be read") from error


def _read_cursor(cursor: str) -> tuple[float, str]:
    with suppress(TypeError, ValueError, RecursionError):
        match json.loads(base64.urlsafe_b64decode(cursor)):
            case [float(position), str(run_id)] if math.isfinite(position) and run_id.isprintable():
                return position, run_id
    raise StoreError(f"{cursor!r:.80} is not a cursor: pass the `cursor` of the last run on the page before.")


def _first_record(connection: Connection, run_id: str) -> dict[str, Any] | None:
    """None if it is damaged: such a run must still be listed, so that it can be deleted."""
    with suppress(StoreError):
        return next((record.data for record in RunRecords(connection, run_id).between(0, 1)), None)
    return None


def _metadata_in(first_record: Mapping[str, Any]) -> dict[str, Any]:
    metadata = first_record.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _checked(metadata: Metadata) -> Metadata:
    """Only the type of a live object is stored, so a filter with one would find the runs of all of that type."""
    with suppress(TypeError, ValueError):
        if isinstance(metadata, Mapping) and _decoded(_encoded(dict(metadata))) == dict(metadata):
            return metadata
    raise StoreError(
        'Runs are found by plain values, such as metadata={"user": "ada"}: give text, numbers or the like.'
    )


def _encoded(metadata: dict[str, Any]) -> str:
    return _values.encode("task", {"metadata": metadata})


def _decoded(text: str) -> dict[str, Any]:
    return _metadata_in(_values.decode(text))


def _entries(metadata: Metadata) -> list[str]:
    return list({_values.digest([name, value]) for name, value in metadata.items()})
