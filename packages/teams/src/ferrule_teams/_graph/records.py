"""What a graph stores of a step that is under way."""

from dataclasses import dataclass
from typing import Any

from ferrule.flow import Flow
from ferrule.runs import Run
from ferrule.stores import RecordData
from ferrule_teams._graph.packing import Packer, require_whole

HALTED = "halted"
"""The key of a record which says that a run stopped before this step, and not within it."""


@dataclass
class GraphRecord(RecordData):
    """The input, a decision at a pause or a node's result. Part of the stored format."""

    kind = "graph"
    value: Any


class Records:
    """Without a store, nothing is found and nothing is packed."""

    def __init__(self, run: Run, packer: Packer) -> None:
        self._run, self._packer = run, packer
        self.is_stored = run.top.agent.store is not None

    def find(self, key: str, subject: str) -> Any:
        """What was written before a restart, or None. `subject` names it in an error."""
        record = self._run.recorded(key, GraphRecord) if self.is_stored else None
        return record and self.unpack(record.value, subject)

    def has(self, key: str) -> bool:
        return self._run.recorded(key, GraphRecord) is not None

    def write(self, key: str, value: Any) -> Flow[None]:
        if self.is_stored:
            yield from self._run.once(key, _as_flow(GraphRecord(self._packer.pack(value))), GraphRecord)

    def pack(self, value: Any) -> Any:
        return self._packer.pack(value) if self.is_stored else value

    def unpack(self, value: Any, subject: str) -> Any:
        return require_whole(self._packer.unpack(value), subject)


def _as_flow(record: GraphRecord) -> Flow[GraphRecord]:
    yield from ()
    return record
