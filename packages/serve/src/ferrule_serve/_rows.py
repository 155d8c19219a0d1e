"""A served run as the server's table has it: who owns it, and what is to be done next. The store has what was done."""

import json
import time
from dataclasses import dataclass, field, fields
from typing import Any, Self

from ferrule_serve._database import Transaction, placeholders

Json = dict[str, Any]

ACTIVE = ("queued", "running")
DELETED = "deleted"  # while its records are being removed

COLUMNS = "run_id, agent, owner, created, state, is_admitted, is_cancelled, attempt, last_event, details"


@dataclass
class RunRow:
    """
    Attributes:
        owner: A digest of the agent's name and the user.
        created: In microseconds.
        is_admitted: It has one of its user's places, and so a job in the queue.
        attempt: Counts the times that a worker took it. Only the latest may write its events and its outcome.
        message: The `id` and `text` of the latest one, until a worker is done with it.
        attachments: The `name`, `size` and `message` of each.
        decisions: Those since the latest message, by their requests' ids.
        records: How many the store had when a worker last took it.
        setbacks: The attempts since that number last grew.
    """

    run_id: str
    agent: str
    owner: str
    created: int = field(default_factory=lambda: time.time_ns() // 1000)
    state: str = "new"
    is_admitted: bool = False
    is_cancelled: bool = False
    attempt: int = 0
    last_event: int = 0

    user: str = ""
    task: str = ""
    updated: float = 0.0
    message: Json | None = None
    attachments: list[Json] = field(default_factory=list)
    decisions: dict[str, Json] = field(default_factory=dict)
    requests: list[Json] = field(default_factory=list)
    allow_inexact: bool = False
    output: Any = None
    error: str | None = None
    unknown_outcomes: list[str] = field(default_factory=list)
    is_stored: bool = False
    records: int = 0
    setbacks: int = 0

    @classmethod
    def load(cls, columns: tuple[Any, ...]) -> Self:
        return cls(*columns[:-1], **json.loads(columns[-1]))

    @classmethod
    def locked(cls, transaction: Transaction, run_id: str) -> Self | None:
        query = f"SELECT {COLUMNS} FROM ferrule_serve_runs WHERE run_id = ?{transaction.for_update}"
        return next(map(cls.load, transaction.execute(query, run_id)), None)

    def insert(self, transaction: Transaction) -> None:
        values = [self.run_id, self.agent, self.owner, self.created, *self._changing_values()]
        transaction.execute(f"INSERT INTO ferrule_serve_runs ({COLUMNS}) VALUES ({placeholders(values)})", *values)

    def update(self, transaction: Transaction) -> None:
        transaction.execute(
            "UPDATE ferrule_serve_runs SET state = ?, is_admitted = ?, is_cancelled = ?, attempt = ?, last_event = ?, "
            "details = ? WHERE run_id = ?",
            *self._changing_values(),
            self.run_id,
        )

    def outcome(self) -> Json:
        """Where it stands, as clients see it."""
        return {
            "state": self.state,
            "output": self.output,
            "error": self.error,
            "pending": self.requests[0] if self.requests else None,
            "requests": self.requests,
            "unknown_outcomes": self.unknown_outcomes,
        }

    def _changing_values(self) -> list[object]:
        self.updated = time.time()
        details = json.dumps({name: getattr(self, name) for name in _DETAILS})
        return [self.state, bool(self.is_admitted), bool(self.is_cancelled), self.attempt, self.last_event, details]


_DETAILS = [each.name for each in fields(RunRow)][COLUMNS.count(",") :]
