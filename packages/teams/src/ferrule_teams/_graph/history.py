"""Reads the state back from a run's steps.

A step's `action_output` has its `updates`, the `changes` that came of them, and the fields of a `Frontier`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ferrule.errors import StoreError
from ferrule.memory import ActionStep, MemoryStep
from ferrule.stores import Record, StoredRun, Unstored
from ferrule_teams._graph.changes import apply_changes
from ferrule_teams._graph.commands import Values, Write
from ferrule_teams._graph.packing import require_whole
from ferrule_teams._graph.records import GraphRecord
from ferrule_teams._graph.schema import Schema
from ferrule_teams._graph.values import copy_of


class Replay:
    """The state after any step. Going through them in order costs no more than going to the last."""

    def __init__(self, schema: Schema, outputs: Sequence[Values]) -> None:
        self.schema, self._outputs = schema, outputs
        self._values: Values = {}
        self._applied = 0

    def values(self, length: int | None = None) -> Values:
        """After that many of the outputs, or all. They may hold `Unstored`."""
        length = len(self._outputs) if length is None else length
        if length < self._applied:
            self._values, self._applied = {}, 0
        for output in self._outputs[self._applied : length]:
            apply_changes(self._values, self.schema.packer.unpack(output["changes"]))
        self._applied = length
        return dict(copy_of(self._values))

    def whole_values(self) -> Values:
        return {key: require_whole(each, f"The state's {key!r}") for key, each in self.values().items()}


@dataclass(frozen=True)
class Checkpoint:
    """A stored run after `step`, which is the number that `fork` takes.

    Attributes:
        updates: Each with the name of its node, in the order of merging. The input and edits have the name START.
        next: The nodes of the following step.
    """

    step: int
    updates: list[Write]
    next: list[str]
    _replay: Replay = field(repr=False, compare=False)

    @cached_property
    def state(self) -> Any:
        return self._replay.schema.view(self._replay.values(self.step + 1))


def checkpoints_of(stored: StoredRun, schema: Schema) -> list[Checkpoint]:
    replay, checkpoints = Replay(schema, outputs := outputs_from_start(stored)), []
    for step, output in enumerate(outputs):
        updates = schema.packer.unpack(output["updates"][1:] if step == 1 else output["updates"])  # 1 has the input too
        checkpoints.append(Checkpoint(step, updates, [task["node"] for task in output.get("next", ())], replay))
    return checkpoints


def start_of(stored: StoredRun) -> list[Record]:
    """The records of the first task's input and first nodes."""
    return [each for each in stored.records if each.kind == GraphRecord.kind and each.key in ("1.input", "1.entry")]


def outputs_from_start(stored: StoredRun) -> list[Values]:
    """Those of the steps, after one for the start. Empty if the run has not got that far."""
    start = {part: value for record in start_of(stored) for part, value in record.data["value"].items()}
    outputs = outputs_of(stored.steps)
    return [_checked(start), *outputs] if start else []


def outputs_of(steps: Iterable[MemoryStep]) -> list[Values]:
    return [_checked(step.action_output) for step in steps if isinstance(step, ActionStep)]


def _checked(output: Any) -> Values:
    if isinstance(output, dict) and "changes" in output and not isinstance(output["changes"], Unstored):
        return output
    if isinstance(output, Unstored) or (isinstance(output, dict) and "changes" in output):
        raise StoreError(
            "A step's updates were too large or too deep to store, so the state cannot be read back. Keep large "
            "values in files, with their paths in the state, and start a new run."
        )
    raise StoreError("That run is not a graph's: check the id.")
