"""A run's changes of state, and which runs may be in progress. Each change is also an event."""

from collections.abc import Sequence
from dataclasses import dataclass

from ferrule_serve._database import Transaction
from ferrule_serve._errors import Refusal
from ferrule_serve._event_log import EventLog, NewEvent
from ferrule_serve._limits import Limits
from ferrule_serve._queue import JobQueue
from ferrule_serve._rows import RunRow

_ACTIVE_OF_OWNER = "FROM ferrule_serve_runs WHERE owner = ? AND state IN ('queued', 'running')"


@dataclass
class Schedule:
    """The caller's transaction has locked the run. To `enqueue` or `settle` it, it has first locked the owner."""

    queue: JobQueue
    events: EventLog
    limits: Limits

    def save(self, transaction: Transaction, row: RunRow, state: str, events: Sequence[NewEvent] = ()) -> None:
        is_new, has_changed, before = row.state == "new", row.state != state, row.last_event
        row.state = state
        events = [*events, *([NewEvent.of("RunState", **row.outcome())] if has_changed else [])]
        row.last_event += len(events)
        row.insert(transaction) if is_new else row.update(transaction)
        self.events.insert(transaction, {row.run_id: (before, events)})

    def enqueue(self, transaction: Transaction, row: RunRow, events: Sequence[NewEvent] = ()) -> None:
        """Put a run that is at rest in line, or raise a `Refusal`."""
        limits = self.limits
        [(own, waiting)] = transaction.execute(
            f"SELECT (SELECT count(*) {_ACTIVE_OF_OWNER}), "
            "(SELECT count(*) FROM ferrule_serve_runs WHERE agent = ? AND state = 'queued')",
            *(row.owner, row.agent),
        )
        if own >= limits.running_per_user + limits.queued_per_user:
            raise Refusal(
                429,
                f"You are at the limit of {limits.running_per_user} running and {limits.queued_per_user} queued runs: "
                "wait for one to end, or cancel one.",
            )
        if waiting >= limits.queued:
            raise Refusal(429, f"The server is full: {waiting:,} runs wait for a worker or a sandbox. Try again later.")
        row.output = row.error = None
        row.is_admitted, row.setbacks = own < limits.running_per_user, 0
        self.save(transaction, row, "queued", events)
        if row.is_admitted:
            self.queue.put(transaction, row.run_id)

    def settle(self, transaction: Transaction, row: RunRow, state: str, events: Sequence[NewEvent] = ()) -> None:
        """Bring a run to rest, and give its place to the oldest that its user has waiting."""
        had_a_place, row.is_admitted, row.is_cancelled, row.allow_inexact = row.is_admitted, False, False, False
        row.attempt += 1
        self.save(transaction, row, state, events)
        if had_a_place:
            for (run_id,) in transaction.execute(
                "UPDATE ferrule_serve_runs SET is_admitted = TRUE WHERE run_id = "
                f"(SELECT run_id {_ACTIVE_OF_OWNER} AND NOT is_admitted ORDER BY created LIMIT 1) RETURNING run_id",
                row.owner,
            ):
                self.queue.put(transaction, run_id)

    def settle_cancelled(self, transaction: Transaction, row: RunRow, events: Sequence[NewEvent] = ()) -> None:
        """An approval that was given before the cancellation does not outlast it."""
        row.requests, row.decisions, row.error = [], {}, "The run was cancelled."
        self.settle(transaction, row, "interrupted", events)
