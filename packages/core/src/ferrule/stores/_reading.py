"""What a run's records say: its state, its steps, its snapshots and what it has spent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ferrule.memory import MemoryStep, NoteStep, TaskStep
from ferrule.snapshots import Snapshot
from ferrule.stores._records import EndRecord, ProvidedRecord, RanRecord, SnapshotRecord, StepRecord, TaskRecord
from ferrule.usage import TokenUsage

if TYPE_CHECKING:
    from ferrule.stores import Record


class StoredRun:
    """A read-only view of a stored run: what its top agent did, as of its latest task.

    Attributes:
        state: As in `RunFinished`, or "unfinished" if it is running or its process died.
        pending: What a paused run waits for: the first of its `requests`.
        tools: Each tool's `description` and `parameters`, by name.
        steps: The whole conversation.
    """

    def __init__(self, run_id: str, records: Sequence[Record]) -> None:
        self.run_id, self.records = run_id, records
        own = [record for record in records if "/" not in record.key]
        turn = max(index for index, record in enumerate(records) if record.kind == "task" and "/" not in record.key)
        start = TaskRecord.load(records[turn].data)
        last = next(record for record in reversed(records) if record.kind != "blob")
        has_ended = last.kind == "end" and "/" not in last.key
        end = EndRecord.load(last.data) if has_ended else EndRecord("unfinished")
        self.task = start.task
        self.metadata = start.metadata
        self.system_prompt = start.system_prompt
        self.state = end.state
        self.output = end.output
        self.error = end.error
        self.requests = list(end.waiting.values())
        self.pending = self.requests[0] if self.requests else None
        self.token_usage = usage_of(records[turn:])
        self.tools = dict(start.tools)
        self.steps: list[MemoryStep] = []
        for record in own:
            if record.kind in ("task", "step"):
                self.steps.append(step_of(record))
            elif record.kind == "provided":
                provided = ProvidedRecord.load(record.data)
                self.tools |= provided.tools
                self.steps += [NoteStep(provided.note)] if provided.note else []
                self.system_prompt += "" if provided.note else f"\n\n{provided.text}"

    def snapshots(self) -> list[tuple[str, Snapshot | None]]:
        """Those of every agent, in their order, each with its agent's scope. None marks where a task begins."""
        return list(snapshots_among(self.records))

    def children(self) -> dict[str, StoredRun]:
        """The runs of its sub-agents and team members, by the key of the call that started each."""
        below: defaultdict[str, list[Record]] = defaultdict(list)
        for record in self.records:
            call, slash, key = record.key.partition("/")
            if slash:
                below[call].append(replace(record, key=key))
        return {call: StoredRun(self.run_id, records) for call, records in below.items() if records[0].kind == "task"}


def snapshots_among(records: Iterable[Record]) -> Iterator[tuple[str, Snapshot | None]]:
    for record in records:
        if (snapshot := snapshot_of(record)) or record.kind == TaskRecord.kind:
            yield record.key[: record.key.rfind("/") + 1], snapshot


def snapshot_of(record: Record) -> Snapshot | None:
    has_one = record.kind in (SnapshotRecord.kind, RanRecord.kind) and "snapshot" in record.data
    return SnapshotRecord.load(record.data).snapshot if has_one else None


def step_of(record: Record) -> MemoryStep:
    if record.kind == TaskRecord.kind:
        task = TaskRecord.load(record.data)
        return TaskStep(task.prompt, task.images)
    return StepRecord.load(record.data).step


def usage_of(records: Iterable[Record]) -> TokenUsage:
    spent = (record.data["message"]["token_usage"] for record in records if record.kind == "reply")
    return sum((TokenUsage.from_dict(usage) for usage in spent if usage), TokenUsage(0, 0))
