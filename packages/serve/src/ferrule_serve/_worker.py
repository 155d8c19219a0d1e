"""Takes a run from the queue, and has the agent work on it until it is at rest."""

import asyncio
import json
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from ferrule import hookimpl
from ferrule.agents import BaseAgent
from ferrule.approvals import Verdict
from ferrule.errors import AgentInterrupted, InexactResume, RunBusy, RunPaused, StoreError
from ferrule.events import Event, RunStarted
from ferrule.runs import Run
from ferrule.stores import Record, RunStore, StepRecord
from ferrule_serve._attachments import Attachments
from ferrule_serve._database import Database, Transaction
from ferrule_serve._errors import DatabaseUnavailable, explain_failure, logger
from ferrule_serve._event_log import NewEvent, Outbox
from ferrule_serve._events import Recorder, public_output
from ferrule_serve._held_run import HeldLog, HoldingStore, give_up_requests, last_end
from ferrule_serve._rows import ACTIVE, Json, RunRow
from ferrule_serve._schedule import Schedule
from ferrule_serve._threads import in_thread

MAX_SETBACKS = 8
MAX_WAIT_SECONDS = 1.0

_AGAIN = "again"  # in place of a state: the same worker opens the run anew


@dataclass
class _Attempt:
    row: RunRow
    log: HeldLog
    outbox: Outbox
    recorder: Recorder
    run: Run | None = None
    decided: set[str] = field(default_factory=set)


@dataclass
class _Outcome:
    state: str
    output: Any = None
    error: str | None = None
    requests: list[Json] = field(default_factory=list)


class Worker:
    """Whoever holds a run in the store works on it. The queue only says which runs to try."""

    def __init__(
        self, agent: BaseAgent, store: RunStore, database: Database, schedule: Schedule, attachments: Attachments
    ) -> None:
        self._store, self._database, self._schedule, self._attachments = store, database, schedule, attachments
        self._events, self._holding = schedule.events, HoldingStore(store)
        self._attempts: dict[str, _Attempt] = {}
        self._is_stopping = False
        self.agent = copy(agent)
        self.agent.store, self.agent.plugins = self._holding, [*agent.plugins, self]
        self.agent.max_kept_sandboxes = schedule.limits.idle_sandboxes

    def wind_down(self) -> None:
        """Let the calls that are under way finish, and start no other."""
        self._is_stopping = True
        for attempt in list(self._attempts.values()):
            if attempt.run:
                attempt.run.wind_down()

    @hookimpl
    def on_event(self, event: Event, run: Run) -> None:
        if attempt := self._attempts.get(run.id):
            if isinstance(event, RunStarted) and not run.parent:
                attempt.run = run
                if self._is_stopping:
                    run.wind_down()
            attempt.recorder.on_event(event, run)

    async def advance(self, run_id: str) -> None:
        """The queue's job. It outlasts a restart of the database, and another process's hold on the run."""
        unwritten: list[NewEvent] = []
        wait = 0.02
        while not self._is_stopping:
            try:
                if await self._try(run_id, unwritten):
                    return
            except RunBusy:
                pass
            except (StoreError, DatabaseUnavailable) as error:
                logger.warning("The run %s is tried again: %s", run_id, error)
                wait = MAX_WAIT_SECONDS
            except Exception:  # it counts as a setback, so the run ends instead of staying "running"
                logger.exception("The run %s is tried again.", run_id)
                wait = MAX_WAIT_SECONDS
            await asyncio.sleep(wait)
            wait = min(2 * wait, MAX_WAIT_SECONDS)
        await in_thread(self._hand_back, run_id)

    async def _try(self, run_id: str, unwritten: list[NewEvent]) -> bool:
        """Returns whether the job is done. `unwritten` carries events over to the next try."""
        if not (attempt := await in_thread(self._take, run_id, unwritten)):
            return True
        self._attempts[run_id], self._holding.logs[run_id] = attempt, attempt.log
        try:
            outcome = await self._outcome(attempt)
        finally:
            del self._attempts[run_id], self._holding.logs[run_id]
            await in_thread(self._release, attempt, unwritten)
        return await in_thread(self._finish, attempt, outcome, unwritten)

    def _take(self, run_id: str, unwritten: list[NewEvent]) -> _Attempt | None:
        try:
            log = HeldLog(self._store.open(run_id))
        except RunBusy:
            if self._is_wanted(run_id):
                raise
            return None
        except StoreError as error:
            if self._claim(run_id, None, error):
                raise
            return None
        try:
            if row := self._claim(run_id, len(log.records), None):
                return self._begin(row, log, unwritten)
        except BaseException:
            log.release()
            raise
        log.release()
        return None

    def _is_wanted(self, run_id: str) -> bool:
        query = "SELECT 1 FROM ferrule_serve_runs WHERE run_id = ? AND is_admitted"
        return bool(self._database.read(query, run_id))

    def _claim(self, run_id: str, records: int | None, error: StoreError | None) -> RunRow | None:
        """The row, unless there is nothing to do. Any earlier attempt can no longer write to it."""
        with self._database.transaction() as transaction:
            row = RunRow.locked(transaction, run_id)
            if not (row and row.state in ACTIVE and row.is_admitted):
                return None
            row.setbacks = row.setbacks + 1 if records in (None, row.records) else 0
            row.attempt, row.records = row.attempt + 1, row.records if records is None else records
            self._schedule.save(transaction, row, "running")
        if error and (row.setbacks > MAX_SETBACKS or row.is_cancelled):
            self._settle(row, _Outcome("failed", error=explain_failure(run_id, error)), [])
            return None
        return row

    def _begin(self, row: RunRow, log: HeldLog, unwritten: list[NewEvent]) -> _Attempt:
        said = self._events.keys(row.run_id) if log.records else set()
        outbox = Outbox(row.run_id, row.attempt, lambda: log.stop.set(AgentInterrupted("The run was cancelled.")))
        for event in unwritten:  # one without a key may have been written after all
            if event.key and event.key not in said:
                said.add(event.key)
                self._events.post(outbox, event)
        recorder = Recorder(said, lambda event: self._events.post(outbox, event))

        def before_append(record: Record) -> None:
            if record.kind == StepRecord.kind:
                recorder.on_step(record)
            if record.kind in (StepRecord.kind, "result"):
                with suppress(DatabaseUnavailable):  # the record matters more, and the events are kept for later
                    self._events.flush(outbox)

        log.before_append = before_append
        return _Attempt(row, log, outbox, recorder)

    def _release(self, attempt: _Attempt, unwritten: list[NewEvent]) -> None:
        attempt.log.release()
        unwritten[:] = self._events.withdraw(attempt.outbox)

    async def _outcome(self, attempt: _Attempt) -> _Outcome:
        row = attempt.row
        if row.is_cancelled:
            return _Outcome("interrupted")
        if row.is_stored and not attempt.log.records:
            return _Outcome("failed", error="The run's history has been removed from the store: start a new run.")
        if row.setbacks > MAX_SETBACKS:
            return _Outcome("failed", error=f"The run was taken up {MAX_SETBACKS} times, and got no further.")
        try:
            return await self._work(attempt)
        except RunPaused as paused:
            return _Outcome("paused", requests=list(map(attempt.recorder.describe, paused.requests)))
        except AgentInterrupted:
            is_handed_back = self._is_stopping and not attempt.log.stop.error
            return _Outcome("queued") if is_handed_back else _Outcome("interrupted", error="The run was interrupted.")
        except (Exception, SystemExit) as error:
            if isinstance(error, StoreError) and not isinstance(error, InexactResume) and row.setbacks < MAX_SETBACKS:
                raise  # the store may come back, or a worker with the right tools may take the run
            state = attempt.run.state if attempt.run and attempt.run.state != "success" else "failed"
            return _Outcome(state, error=explain_failure(row.run_id, error))

    async def _work(self, attempt: _Attempt) -> _Outcome:
        row, log = attempt.row, attempt.log
        options: Json = {
            "run_id": row.run_id,
            "files": self._attachments.of(row),
            "allow_inexact": row.allow_inexact,
            "return_full_result": False,
        }
        if row.message and row.message["id"] != _latest_message(log):
            if await in_thread(give_up_requests, log):
                return _Outcome(_AGAIN)
            metadata = {"user": row.user, "message": row.message["id"]}
            output = await self.agent.arun(row.message["text"], reset=not log.records, metadata=metadata, **options)
        else:
            _, end = last_end(log) or ("", None)
            attempt.decided = {each.id for each in end.waiting.values()} & row.decisions.keys() if end else set()
            decisions = {each: _verdict(row.decisions[each]) for each in attempt.decided}
            output = await self.agent.aresume(decisions=decisions or None, **options)
        assert attempt.run
        return _Outcome(attempt.run.state, public_output(output))

    def _finish(self, attempt: _Attempt, outcome: _Outcome, events: list[NewEvent]) -> bool:
        is_done = self._settle(attempt.row, outcome, events, attempt)
        events.clear()
        return is_done

    def _settle(
        self, taken: RunRow, outcome: _Outcome, events: list[NewEvent], attempt: _Attempt | None = None
    ) -> bool:
        with self._database.transaction() as transaction:
            transaction.lock(taken.owner)
            row = RunRow.locked(transaction, taken.run_id)
            if not row or row.attempt != taken.attempt:
                return False  # the job stays until the run is at rest, in case the later attempt's worker dies
            row.is_stored |= bool(attempt and attempt.log.has_records)
            if taken.records:  # only a resumed run can have any
                row.unknown_outcomes = _unknown_outcomes(transaction, row, events)
            if outcome.state in ("success", "max_steps_error"):
                row.message = None
            elif row.is_cancelled:
                self._schedule.settle_cancelled(transaction, row, events)
                return True
            decided = {each["id"] for each in outcome.requests} & row.decisions.keys()
            if outcome.state in (_AGAIN, "queued") or (attempt and decided - attempt.decided):
                self._schedule.save(transaction, row, "queued" if outcome.state == "queued" else row.state, events)
                return False
            # Requests that were decided may have to wait behind one that was not.
            row.requests = [each for each in outcome.requests if each["id"] not in decided] or outcome.requests
            for request in row.requests:
                row.decisions.pop(request["id"], None)
            row.output, row.error = outcome.output, outcome.error
            self._schedule.settle(transaction, row, outcome.state, events)
            return True

    def _hand_back(self, run_id: str) -> None:
        with self._database.transaction() as transaction:
            self._schedule.queue.put(transaction, run_id)


def _latest_message(log: HeldLog) -> str | None:
    tasks = (record for record in reversed(log.records) if record.kind == "task" and "/" not in record.key)
    return next((task.data["metadata"].get("message") for task in tasks), None)


def _verdict(said: Json) -> Verdict:
    if "answer" in said:
        return Verdict.reply(said["answer"])
    if said["approve"]:
        return Verdict.allow(said.get("arguments"), always=said.get("always", False))
    return Verdict.deny(said.get("reason", ""))


def _unknown_outcomes(transaction: Transaction, row: RunRow, unwritten: list[NewEvent]) -> list[str]:
    """Those since the latest message."""
    query = "SELECT type, data FROM ferrule_serve_events WHERE run_id = ? AND type IN ('Notice', 'Message') ORDER BY id"
    messages: list[str] = []
    for type, data in [*transaction.execute(query, row.run_id), *((each.type, each.data) for each in unwritten)]:
        if type == "Message":
            messages.clear()
        elif type == "Notice" and (notice := json.loads(data))["kind"] == "unknown_outcome":
            messages.append(notice["message"])
    return messages
