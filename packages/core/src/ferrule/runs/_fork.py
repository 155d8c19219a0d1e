"""A new stored run that begins as another did."""

import os

from ferrule.errors import ConfigurationError, StoreError
from ferrule.stores import Record, RunStore
from ferrule.stores._reading import snapshot_of
from ferrule.stores._records import EndRecord, ReplayRecord, StepRecord


def fork_run(store: RunStore, run_id: str, step: int | None, new_id: str | None) -> str:
    records = store.read(run_id)
    own = [(index, record) for index, record in enumerate(records) if "/" not in record.key]
    ends = [own[0][0], *(index for index, record in own if _is_action(record))]
    if step is not None and (type(step) is not int or not 0 <= step < len(ends)):
        last = len(ends) - 1
        raise ConfigurationError(f"The run {run_id!r} has {last} steps: give a step from 0 to {last}, not {step!r}.")
    length = ends[-1 if step is None else step] + 1
    for record in records[length:]:  # the end of its task belongs to a step that gave the answer
        if record.kind not in ("plugin_state", "blob", EndRecord.kind) or record.data.get("error"):
            break
        length += 1
    if any(map(_wrote_outside, records[length:])):
        raise StoreError(
            f"The run {run_id!r} went on to change files in write=, which cannot be rolled back: fork a later step. "
            "Files in a workspace= can be."
        )
    store.copy(run_id, new_id := new_id or os.urandom(6).hex(), length)
    return new_id


def _is_action(record: Record) -> bool:
    return record.kind == StepRecord.kind and "plan" not in record.data["step"]


def _wrote_outside(record: Record) -> bool:
    if record.kind == ReplayRecord.kind:
        return ReplayRecord.load(record.data).wrote_outside
    return bool((snapshot := snapshot_of(record)) and snapshot.wrote_outside)
