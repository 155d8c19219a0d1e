"""A branch of a stored graph, perhaps with an edited state."""

import time
from collections.abc import Callable
from contextlib import closing

from ferrule.errors import ConfigurationError
from ferrule.memory import ActionStep
from ferrule.stores import Record, RunStore, StepRecord
from ferrule.usage import Timing
from ferrule_teams._graph.changes import changes_between
from ferrule_teams._graph.commands import START, Overwrite, Values
from ferrule_teams._graph.edges import frontier_in
from ferrule_teams._graph.history import Replay, outputs_from_start, start_of
from ferrule_teams._graph.records import HALTED, GraphRecord
from ferrule_teams._graph.schema import Schema


def fork_graph(
    store: RunStore, schema: Schema, run_id: str, step: int | None, edit: Values, copy: Callable[[int | None], str]
) -> str:
    """`copy` is the fork that every agent has. An edit becomes a step of the new run, in which no node ran."""
    stored = store.load(run_id)
    outputs = outputs_from_start(stored)
    if (step := len(outputs) - 1 if step is None else step) not in range(len(outputs)) or type(step) is not int:
        raise ConfigurationError(
            f"The run {run_id!r} has {len(outputs) - 1} steps: give a step from 0 to {len(outputs) - 1}, not {step!r}."
            if outputs
            else f"The run {run_id!r} has no state yet: resume it first."
        )
    edit_step = _edit_step(schema, outputs[: step + 1], edit) if edit else None
    with closing(store.open(new_id := copy(step))) as log:
        position = sum(record.kind in ("task", "step") and "/" not in record.key for record in log.records)
        for record in start_of(stored) if step == 0 else ():  # defaults might differ the second time
            log.append(record)
        if edit_step:
            log.append(Record(StepRecord.kind, str(position), StepRecord(edit_step, {}).dump()))
        if outputs[step].get("next"):
            log.append(Record(GraphRecord.kind, f"{position + bool(edit)}.{HALTED}", GraphRecord(True).dump()))
    return new_id


def _edit_step(schema: Schema, outputs: list[Values], edit: Values) -> ActionStep:
    schema.check_keys(edit, "The edit")
    if "next" not in outputs[-1]:
        raise ConfigurationError("That run has not yet chosen its first nodes: resume it before you edit it.")
    before = Replay(schema, outputs).whole_values()
    writes = [(START, {key: Overwrite(value) for key, value in edit.items()})]
    schema.view(after := schema.merged(before, [writes]))
    is_first = len(outputs) == 1  # the first step holds the input too
    output = schema.packer.pack({"updates": writes, "changes": changes_between({} if is_first else before, after)})
    output["updates"] = [*(outputs[0]["updates"] if is_first else ()), *output["updates"]]
    output |= frontier_in(outputs[-1]) | {part: outputs[-1][part] for part in {"state"} & outputs[-1].keys()}
    timing = Timing(now := time.time(), now)
    return ActionStep(len(outputs), timing, observations=f"Edited {', '.join(edit)}.", action_output=output)
