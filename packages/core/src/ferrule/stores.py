"""The contract between a run and the place where it is stored, and how to read what was stored.

A stored run is a list of records that only grows. docs/stored-runs.md describes each kind.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ferrule._optional import lazy_attributes
from ferrule._record_data import request_from, step_from, usage_of
from ferrule.errors import ConfigurationError
from ferrule.registry import Registry

__all__ = ["Record", "RunLog", "RunStore", "RunSummary", "StoredRun", "Unstored", "open_store"]
__getattr__ = lazy_attributes(__name__)


@dataclass
class Record:
    """`key` is the record's place in the run. That of a sub-agent's record starts with its call's key and a slash."""

    kind: str
    key: str
    data: dict[str, Any]
    time: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Unstored:
    """Stands in a record for a value that could not be stored, such as a connection.

    `methods` lets code that used the value be replayed. `text` is what a model was shown of it, if it holds only data.
    """

    type_name: str
    methods: tuple[str, ...] = field(default=(), compare=False, repr=False)
    text: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        return self.text or f"<{self.type_name}, which did not survive the restart>"


@dataclass
class RunSummary:
    """`task` is the first task. `state` is as in `StoredRun`."""

    run_id: str
    task: str
    state: str
    started: float
    updated: float


class RunLog:
    """One run's records, held for writing by one driver. Several threads may call it."""

    records: Sequence[Record]
    """Those that were there when it was opened."""

    def append(self, record: Record) -> None:
        """Return once the record would survive a crash. The first one creates the run. Raises `StoreError`."""
        raise NotImplementedError

    def digest(self, value: Any) -> str:
        """A hash that is the same for equal values, in any process and any release."""
        raise NotImplementedError

    def close(self) -> None:
        """Let another driver have the run. The death of the process must do the same."""
        raise NotImplementedError


class RunStore:
    """Keeps runs. Every failure is a `StoreError`, and reading never executes anything that was stored."""

    def open(self, run_id: str) -> RunLog:
        """Take hold of a run, which need not exist yet, or fail at once if another driver holds it.

        While the store itself does not exist, all but one of the drivers may be refused at their first record instead.
        """
        raise NotImplementedError

    def read(self, run_id: str) -> list[Record]:
        """A run's records, even while it is being driven. An unknown id is an error."""
        raise NotImplementedError

    def runs(self) -> list[RunSummary]:
        """Every run, the latest to change first."""
        raise NotImplementedError

    def delete(self, run_id: str) -> None:
        """Remove a run that nobody holds. An unknown id is an error."""
        raise NotImplementedError

    def close(self) -> None:
        """Release connections."""

    def load(self, run_id: str) -> StoredRun:
        return StoredRun(run_id, self.read(run_id))


def open_store(store: RunStore | str) -> RunStore:
    """The store for a URL, from the plugin that offers its scheme."""
    if isinstance(store, RunStore):
        return store
    if not isinstance(store, str) or "://" not in store:
        raise ConfigurationError('A store is a URL, such as "sqlite:///runs.db" or "postgresql://host/database".')
    opened: RunStore = Registry("store").create(store.partition(":")[0].partition("+")[0], store)
    return opened


class StoredRun:
    """What the top agent of a stored run did, as of its latest task.

    Attributes:
        state: As in `RunFinished`, or "unfinished" if it is running or its process died.
        pending: What a paused run waits for.
        tools: Each tool's `description` and `parameters`, by name.
        steps: The whole conversation.
    """

    def __init__(self, run_id: str, records: Sequence[Record]) -> None:
        self.run_id, self.records = run_id, records
        own = [record for record in records if "/" not in record.key]
        turn = max(index for index, record in enumerate(records) if record.kind == "task" and "/" not in record.key)
        start = records[turn].data
        end = records[-1].data if records[-1].kind == "end" and records[-1] is own[-1] else {}
        self.task: str = start["task"]
        self.metadata: dict[str, Any] = start["metadata"]
        self.system_prompt: str = start["system_prompt"]
        self.tools: dict[str, Any] = start["tools"]
        self.state: str = end.get("state", "unfinished")
        self.output: Any = end.get("output")
        self.error: str | None = end.get("error")
        self.pending = request_from(end["request"]) if end.get("request") else None
        self.steps = [step_from(record) for record in own if record.kind in ("task", "step")]
        self.token_usage = usage_of(records[turn:])
