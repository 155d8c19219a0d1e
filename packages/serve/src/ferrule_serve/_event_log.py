"""Each run's events, numbered from 1 in the database. Every stream is read from there, so any server can serve it."""

import asyncio
import json
import threading
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ferrule_serve._database import Database, Transaction, placeholders
from ferrule_serve._errors import DatabaseUnavailable
from ferrule_serve._rows import ACTIVE, Json
from ferrule_serve._threads import in_thread

FLUSH_SECONDS = 0.05
POLL_SECONDS = 0.1
PAGE = 200


class NewEvent(NamedTuple):
    """A resumed run says some things again. The `key` tells which have been said."""

    type: str
    key: str | None
    data: str

    @classmethod
    def of(cls, type: str, key: str | None = None, /, **data: object) -> "NewEvent":
        return cls(type, key, json.dumps({"type": type, **data}))


class StoredEvent(NamedTuple):
    id: int
    type: str
    data: str

    def json(self) -> Json:
        return dict(json.loads(self.data))

    def ends_work(self) -> bool:
        return self.type == "RunState" and self.json()["state"] not in ACTIVE


@dataclass(eq=False)
class Outbox:
    """The events of one attempt that are yet to be written. `on_cancel` is called if the run has been cancelled."""

    run_id: str
    attempt: int
    on_cancel: Callable[[], object]
    events: list[NewEvent] = field(default_factory=list)


@dataclass(eq=False)
class _Follower:
    after: int
    wake: Callable[[], object]
    is_orphaned: bool = False


class EventLog:
    """The events of all runs share their transactions, so that a write costs less the busier the process is."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._outboxes: set[Outbox] = set()
        self._followers: defaultdict[str, set[_Follower]] = defaultdict(set)
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._is_flushing = self._is_polling = False

    # Writing.

    def insert(self, transaction: Transaction, events: dict[str, tuple[int, Sequence[NewEvent]]]) -> None:
        """`events` has, for each run, the id of the event before them. The transaction has locked the runs."""
        rows = [(run_id, n, *event) for run_id, (last, new) in events.items() for n, event in enumerate(new, last + 1)]
        for start in range(0, len(rows), PAGE):
            page = rows[start : start + PAGE]
            values = ", ".join(["(?, ?, ?, ?, ?)"] * len(page))
            transaction.execute(f"INSERT INTO ferrule_serve_events VALUES {values}", *(v for row in page for v in row))
        transaction.on_commit.append(partial(self._wake, list(events)))

    def post(self, outbox: Outbox, event: NewEvent) -> None:
        """Have the event written soon. It never blocks."""
        with self._lock:
            outbox.events.append(event)
            self._outboxes.add(outbox)
            if not self._is_flushing:
                self._is_flushing = True
                threading.Thread(target=self._flush_while_busy, name="ferrule-events", daemon=True).start()

    def flush(self, outbox: Outbox) -> None:
        """Return once its events are written."""
        with self._writing:
            if outbox.events:
                self._write_all()

    def withdraw(self, outbox: Outbox) -> list[NewEvent]:
        """Its unwritten events, which are now the caller's to write."""
        with self._writing, self._lock:
            self._outboxes.discard(outbox)
            return outbox.events

    def keys(self, run_id: str) -> set[str]:
        query = "SELECT key FROM ferrule_serve_events WHERE run_id = ? AND key IS NOT NULL"
        return {key for (key,) in self._database.read(query, run_id)}

    def _flush_while_busy(self) -> None:
        while True:
            time.sleep(FLUSH_SECONDS)
            with self._lock:
                if not self._outboxes:
                    self._is_flushing = False
                    return
            with self._writing, suppress(DatabaseUnavailable):
                self._write_all()

    def _write_all(self) -> None:
        with self._lock:
            batch = {outbox: list(outbox.events) for outbox in self._outboxes}
        if not batch:
            return
        with self._database.transaction() as transaction:
            accepted = {}
            for outbox, events in batch.items():
                for last, is_cancelled in transaction.execute(
                    "UPDATE ferrule_serve_runs SET last_event = last_event + ? WHERE run_id = ? AND attempt = ? "
                    "RETURNING last_event, is_cancelled",
                    *(len(events), outbox.run_id, outbox.attempt),
                ):
                    accepted[outbox.run_id] = last - len(events), events
                    transaction.on_commit += [outbox.on_cancel] if is_cancelled else []
            self.insert(transaction, dict(accepted))
        with self._lock:
            for outbox, events in batch.items():
                del outbox.events[: len(events)]
                if not outbox.events:
                    self._outboxes.discard(outbox)

    # Following.

    async def follow(self, run_id: str, after: int) -> AsyncGenerator[list[StoredEvent], None]:
        """The events after that id, until the run is at rest. Nothing is read before the consumer asks for it."""
        news = asyncio.Event()
        follower = _Follower(after, partial(asyncio.get_running_loop().call_soon_threadsafe, news.set))
        self._add(run_id, follower)
        query = f"SELECT id, type, data FROM ferrule_serve_events WHERE run_id = ? AND id > ? ORDER BY id LIMIT {PAGE}"
        is_at_rest = False
        try:
            while not follower.is_orphaned:
                news.clear()
                try:
                    rows = await in_thread(self._database.read, query, run_id, follower.after)
                except DatabaseUnavailable:
                    await asyncio.sleep(POLL_SECONDS)
                    continue
                if events := [StoredEvent(*row) for row in rows]:
                    follower.after, is_at_rest = events[-1].id, events[-1].ends_work()
                    yield events
                if len(events) < PAGE:
                    if is_at_rest:
                        return
                    await news.wait()
        finally:
            self._remove(run_id, follower)

    def _add(self, run_id: str, follower: _Follower) -> None:
        with self._lock:
            self._followers[run_id].add(follower)
            if not self._is_polling:
                self._is_polling = True
                threading.Thread(target=self._poll_while_followed, name="ferrule-streams", daemon=True).start()

    def _remove(self, run_id: str, follower: _Follower) -> None:
        with self._lock:
            self._followers[run_id].discard(follower)
            if not self._followers[run_id]:
                del self._followers[run_id]

    def _wake(self, run_ids: list[str]) -> None:
        with self._lock:
            for run_id in run_ids:
                for follower in self._followers.get(run_id, ()):
                    follower.wake()

    def _poll_while_followed(self) -> None:
        """Other processes write events too. One query looks after many streams."""
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                if not (run_ids := list(self._followers)):
                    self._is_polling = False
                    return
            with suppress(DatabaseUnavailable):
                for start in range(0, len(run_ids), PAGE):
                    self._poll(run_ids[start : start + PAGE])

    def _poll(self, run_ids: list[str]) -> None:
        query = f"SELECT run_id, last_event FROM ferrule_serve_runs WHERE run_id IN ({placeholders(run_ids)})"
        latest = dict(self._database.read(query, *run_ids))
        with self._lock:
            for run_id in run_ids:
                for follower in self._followers.get(run_id, ()):
                    follower.is_orphaned = run_id not in latest
                    if follower.is_orphaned or latest[run_id] > follower.after:
                        follower.wake()
