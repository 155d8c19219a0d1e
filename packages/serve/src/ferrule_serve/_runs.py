"""What a user can do with their runs. Every method blocks, and raises a `Refusal` before it changes anything."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError, RunBusy, RunNotFound, StoreError
from ferrule.stores import RunStore
from ferrule_serve._attachments import Attachments, Upload
from ferrule_serve._database import Database, Transaction
from ferrule_serve._errors import Refusal, no_such_run
from ferrule_serve._event_log import NewEvent
from ferrule_serve._events import public_output
from ferrule_serve._held_run import give_up_requests
from ferrule_serve._rows import ACTIVE, COLUMNS, DELETED, Json, RunRow
from ferrule_serve._schedule import Schedule

KEY_SECONDS = 7 * 24 * 3600
TITLE_LENGTH = 1000

_RUN_ID = re.compile("[0-9a-f]{24}")


class Receipt(NamedTuple):
    """The events that a request leads to come after the id `after_event`."""

    run_id: str
    after_event: int


class Retry(NamedTuple):
    """A request's `Idempotency-Key`, and a digest of what it asks for."""

    key: str
    digest: str


def digest_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:24]


@dataclass
class UserRuns:
    """The only way from a request to a run, so that another user's is never found."""

    user: str
    name: str
    agent: BaseAgent
    store: RunStore
    database: Database
    schedule: Schedule
    attachments: Attachments

    def __post_init__(self) -> None:
        self.owner = digest_of(self.name, self.user)

    def get(self, run_id: str) -> RunRow:
        query = f"SELECT {COLUMNS} FROM ferrule_serve_runs WHERE run_id = ?"
        rows = self.database.read(query, run_id) if _RUN_ID.fullmatch(run_id) else []
        return self._owned(RunRow.load(rows[0]) if rows else None)

    def page(self, state: str | None, after: tuple[int, str] | None, limit: int) -> list[RunRow]:
        """The newest first."""
        query = (
            f"SELECT {COLUMNS} FROM ferrule_serve_runs WHERE owner = ? AND state {'=' if state else '<>'} ? "
            f"{'AND (created, run_id) < (?, ?)' if after else ''} ORDER BY created DESC, run_id DESC LIMIT ?"
        )
        return list(map(RunRow.load, self.database.read(query, self.owner, state or DELETED, *after or (), limit)))

    def start(self, text: str, uploads: Sequence[Upload], key: str | None) -> Receipt:
        def start(transaction: Transaction) -> Receipt:
            return self._send(transaction, self._new(os.urandom(12).hex(), text), text, uploads)

        return self._once(self._retry(key, "start", text, *(each.digest() for each in uploads)), start)

    def send(self, run_id: str, text: str, uploads: Sequence[Upload], key: str | None) -> Receipt:
        retry = self._retry(key, "send", run_id, text, *(each.digest() for each in uploads))
        return self._once(
            retry, lambda transaction: self._send(transaction, self._lock(transaction, run_id), text, uploads)
        )

    def thread_id(self, thread: str) -> str:
        """The run that a chat's thread is. Two users' threads of one name are two runs."""
        return digest_of(self.owner, thread)

    def send_in_thread(self, thread: str, text: str, earlier: str, uploads: Sequence[Upload], key: str) -> Receipt:
        """`earlier` is what was said before, which only a run that begins now needs to be told."""
        run_id = self.thread_id(thread)

        def send(transaction: Transaction) -> Receipt:
            if row := RunRow.locked(transaction, run_id):
                return self._send(transaction, self._owned(row), text, uploads)
            return self._send(transaction, self._new(run_id, text), earlier + text, uploads)

        return self._once(self._retry(key, "thread", run_id, text, *(each.digest() for each in uploads)), send)

    def decide(self, run_id: str, decisions: Mapping[str, Json], key: str | None = None) -> Receipt:
        """A decision that has been made already is not made again, so it needs no `key`."""

        def decide(transaction: Transaction) -> Receipt:
            row = self._lock(transaction, run_id)
            new = {each: said for each, said in decisions.items() if row.decisions.get(each) != said}
            if not new:
                return Receipt(run_id, row.last_event - (row.state not in ACTIVE))
            waiting = {request["id"]: request for request in row.requests}
            for request_id, said in new.items():
                _check_decision(waiting.pop(request_id, None), said)
            receipt, row.requests, row.decisions = (
                Receipt(run_id, row.last_event),
                [*waiting.values()],
                row.decisions | new,
            )
            events = [NewEvent.of("Decision", request_id=request_id, **said) for request_id, said in new.items()]
            if row.state in ACTIVE:  # on another of its requests; its worker finds this one when it pauses again
                self.schedule.save(transaction, row, row.state, events)
            else:
                self.schedule.enqueue(transaction, row, events)
            return receipt

        return self._once(self._retry(key, "decide", run_id, decisions), decide)

    def resume(self, run_id: str, allow_inexact: bool, key: str | None) -> Receipt:
        def resume(transaction: Transaction) -> Receipt:
            row = self._lock(transaction, run_id)
            receipt = Receipt(run_id, row.last_event)
            if row.state == "paused":
                raise _waits_for_a_decision()
            if row.state in ("interrupted", "failed", "budget_exceeded"):
                row.allow_inexact = allow_inexact
                self.schedule.enqueue(transaction, row)
            return receipt

        return self._once(self._retry(key, "resume", run_id, allow_inexact), resume)

    def cancel(self, run_id: str) -> None:
        with self._transaction() as transaction:
            row = self._lock(transaction, run_id)
            if (state := row.state) == "running":
                row.is_cancelled = True
                row.update(transaction)
            elif state in ("queued", "paused"):
                self.schedule.settle_cancelled(transaction, row)
        with suppress(StoreError):  # a worker also reads the row, and does what is left undone here
            if state == "running":
                self.store.interrupt(run_id)
            elif state == "paused":
                with closing(self.store.open(run_id)) as log:
                    give_up_requests(log)

    def fork(self, run_id: str, step: int | None, key: str | None) -> Receipt:
        retry = self._retry(key, "fork", run_id, step)
        with self._transaction() as transaction:
            if earlier := self._recall(transaction, retry):
                return earlier
            original = self._lock(transaction, run_id)
        fork, receipt = self._new(os.urandom(12).hex(), original.task), None
        self._copy_records(run_id, step, fork.run_id)
        try:
            stored = self.store.load(fork.run_id)
            messages = {each.data["metadata"].get("message") for each in stored.records if each.kind == "task"}
            fork.attachments = [each for each in original.attachments if each["message"] in messages]
            fork.output, fork.is_stored = public_output(stored.output), True

            def add(transaction: Transaction) -> Receipt:
                self._lock(transaction, run_id)  # it may have been deleted meanwhile, along with its attachments
                self.attachments.copy(transaction, run_id, fork)
                state = "interrupted" if stored.state == "unfinished" else stored.state
                self.schedule.save(transaction, fork, state, [NewEvent.of("Fork", run_id=run_id, step=step)])
                return Receipt(fork.run_id, 0)

            receipt = self._once(retry, add)
        except Refusal:
            self.store.delete(fork.run_id)
            raise
        if receipt.run_id != fork.run_id:  # a retry was quicker
            self.store.delete(fork.run_id)
        return receipt

    def delete(self, run_id: str) -> None:
        """The row goes last, so that a request that failed half-way can be made again."""
        with self._transaction() as transaction:
            row = RunRow.locked(transaction, run_id) if _RUN_ID.fullmatch(run_id) else None
            if row is None or row.owner != self.owner:
                raise no_such_run()
            if row.state in ACTIVE:
                raise Refusal(409, f"The run is {row.state}: cancel it, and delete it once it has stopped.")
            row.state = DELETED
            row.update(transaction)
        try:
            self.store.delete(run_id)
        except RunNotFound:
            pass
        except RunBusy:
            raise Refusal(409, "A process still holds the run: try again in a moment.") from None
        with self.database.transaction() as transaction:
            for table in ("runs", "events", "attachments"):
                transaction.execute(f"DELETE FROM ferrule_serve_{table} WHERE run_id = ?", run_id)

    def _send(self, transaction: Transaction, row: RunRow, text: str, uploads: Sequence[Upload]) -> Receipt:
        if row.state == "paused":
            raise _waits_for_a_decision()
        if row.state in ACTIVE:
            raise Refusal(409, f"The run is {row.state}: wait for it to end, or cancel it.")
        receipt, message_id = Receipt(row.run_id, row.last_event), os.urandom(8).hex()
        names, note = self.attachments.add(transaction, row, message_id, uploads)
        row.message, row.decisions, row.unknown_outcomes = {"id": message_id, "text": text + note}, {}, []
        self.schedule.enqueue(transaction, row, [NewEvent.of("Message", task=text, files=names)])
        return receipt

    def _copy_records(self, run_id: str, step: int | None, new_id: str) -> None:
        try:
            self.agent.fork(run_id, step, new_id=new_id)
        except RunNotFound:
            raise Refusal(409, "The run has not begun, so there is nothing to fork: wait for it.") from None
        except ConfigurationError as error:
            raise Refusal(422, str(error)) from None
        except StoreError as error:
            if "cannot be rolled back" not in error.message:
                raise
            raise Refusal(409, "A later step changed files that cannot be rolled back: fork that step.") from None

    def _new(self, run_id: str, text: str) -> RunRow:
        return RunRow(run_id, self.name, self.owner, user=self.user, task=text[:TITLE_LENGTH])

    def _owned(self, row: RunRow | None) -> RunRow:
        if row is None or row.owner != self.owner or row.state == DELETED:
            raise no_such_run()
        return row

    def _lock(self, transaction: Transaction, run_id: str) -> RunRow:
        return self._owned(RunRow.locked(transaction, run_id) if _RUN_ID.fullmatch(run_id) else None)

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        with self.database.transaction() as transaction:
            transaction.lock(self.owner)
            yield transaction

    def _retry(self, key: str | None, *request: object) -> Retry | None:
        return None if key is None else Retry(digest_of(self.owner, key), digest_of(*request))

    def _once(self, retry: Retry | None, change: Callable[[Transaction], Receipt]) -> Receipt:
        with self._transaction() as transaction:
            if earlier := self._recall(transaction, retry):
                return earlier
            receipt = change(transaction)
            if retry:
                now = int(time.time())
                transaction.execute("INSERT INTO ferrule_serve_requests VALUES (?, ?, ?, ?, ?)", *retry, *receipt, now)
                transaction.execute("DELETE FROM ferrule_serve_requests WHERE created < ?", now - KEY_SECONDS)
            return receipt

    def _recall(self, transaction: Transaction, retry: Retry | None) -> Receipt | None:
        query = "SELECT digest, run_id, after_event FROM ferrule_serve_requests WHERE key = ?"
        for digest, run_id, after_event in transaction.execute(query, retry.key) if retry else ():
            if retry and digest != retry.digest:
                raise Refusal(409, "That idempotency key was used for another request: give each its own.")
            return Receipt(run_id, after_event)
        return None


def _waits_for_a_decision() -> Refusal:
    return Refusal(409, "The run waits for a decision: decide its pending request, or cancel it.")


def _check_decision(request: Json | None, said: Json) -> None:
    """An answer such as "no" must never approve a call."""
    if request is None:
        raise Refusal(409, "The run does not wait for that request, which may have been decided already.")
    if request["kind"] == "question" and said.get("approve"):
        raise Refusal(422, "That request is a question: give an answer, or decline with approve set to false.")
    if request["kind"] != "question" and "answer" in said:
        raise Refusal(422, "That request is no question: set approve to true or false.")
