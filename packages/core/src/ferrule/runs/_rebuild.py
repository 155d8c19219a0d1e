"""Gives a new sandbox the files and variables of a stored run: its latest checkpoint, then a replay of the rest."""

from __future__ import annotations

import warnings
from collections import defaultdict
from copy import deepcopy
from typing import TYPE_CHECKING

from ferrule.errors import InterpreterError, ReplayStopped
from ferrule.events import Notice
from ferrule.executors import PythonExecutor
from ferrule.flow import Call, Flow
from ferrule.runs._code_execution import Block
from ferrule.runs._resume import require_permission, variables_of
from ferrule.snapshots import Snapshot
from ferrule.stores._reading import snapshot_of
from ferrule.stores._records import BlockRecord, RanRecord, TaskRecord

if TYPE_CHECKING:
    from ferrule.runs._run import Run

_BEFORE_THE_BLOCK = ("workspace", "attached", "given")


class Rebuild:
    """A difference in a replay is reported. If a checkpoint should have made that replay needless, it is an error."""

    def __init__(self, run: Run, resuming: bool) -> None:
        self.run, self.sandbox, self.history = run, run.session.sandbox, run.journal.history()
        self.snapshots: defaultdict[int, list[tuple[str, Snapshot]]] = defaultdict(list)
        for record in run.journal.records:
            if snapshot := snapshot_of(record):
                scope, slash, key = record.key.rpartition("/")
                position, _, name = key.partition(".")
                if scope + slash == run.journal.scope:
                    self.snapshots[int(position)].append((name, snapshot))
        self.resuming = resuming
        ran = run.journal.find(RanRecord) if resuming else None
        # A crash may have come between a block's checkpoint and the record of its step.
        self.end = len(self.history) + bool(ran and ran.snapshot and ran.snapshot.checkpoint)
        self.differences: list[str] = []
        self.differing: list[str] = []  # variables
        self.files_are_stale = False

    def everything(self) -> Flow[None]:
        start = max((position for position in range(self.end) if self._is_whole(position)), default=-1)
        initial = deepcopy(self.sandbox.state)
        if failure := (yield from self._load_checkpoint(start)):
            self.files_are_stale = True
            self.sandbox.set_state(initial)
        for position in range(0 if failure else start + 1, self.end):
            yield from self._restore(position, replay=True)
            if failure and position == start:
                self._require_exact([f"the checkpoint ({failure})"])
        if self.differing and self.sandbox.is_stored:
            self._require_exact(self.differing)
        if self.end == len(self.history):  # a block that was under way takes its own snapshots, as it comes to them
            is_block = self.resuming and self.run.journal.find(BlockRecord)
            self._add_snapshots(self.end, _BEFORE_THE_BLOCK if is_block else None)
        yield from self._restore_files()
        if any(name.startswith("call") and each.lost for taken in self.snapshots.values() for name, each in taken):
            self._note("The files that its tools changed in the sandbox were not stored.")
            self._require_exact(["the sandbox's files"])

    def _load_checkpoint(self, start: int) -> Flow[str | None]:
        """Says why, if it cannot be loaded."""
        for position in range(start + 1):
            yield from self._restore(position, replay=False)
        return (yield from self._restore_variables(self._after_block(start))) if start >= 0 else None

    def _restore(self, position: int, replay: bool) -> Flow[None]:
        run, journal = self.run, self.run.journal.at(position)
        if self._is_task(position):
            self._add_snapshots(position)  # those of a step that was given up
            self.sandbox.state.begin_task()
            yield from run.agent.share_variables(run, variables_of(run, self.history[position]))
            return
        yield from run.agent.restore_step(run, journal)
        if replay and self.sandbox.executor and (block := journal.find(BlockRecord)):
            self._add_snapshots(position, _BEFORE_THE_BLOCK)
            yield from self._restore_files()
            yield from self._replay(position, Block(run, journal, self.sandbox.executor, block.code))
        self._add_snapshots(position)
        if replay and (snapshot := self._after_block(position)).lost:
            failure = (yield from self._restore_variables(snapshot)) if snapshot.checkpoint else None
            self._require_exact([*snapshot.lost, *filter(None, [failure and f"the checkpoint ({failure})"])])

    def _replay(self, position: int, block: Block) -> Flow[None]:
        if difference := (yield from block.replay()):
            yield from self._report(position, difference)
        # A checkpoint of this block or a later one is about to be laid over it, and checks what it cannot replace.
        elif block.differing and not any(self._can_put_right(each) for each in range(position, self.end)):
            yield from self._report(position, f"gave {', '.join(block.differing)[:500]} another value")
            self.differing += block.differing

    def _can_put_right(self, position: int) -> bool:
        snapshot = self._after_block(position)
        return bool(snapshot.checkpoint and snapshot.lost)

    def _add_snapshots(self, position: int, names: tuple[str, ...] | None = None) -> None:
        is_given_up = self._is_task(position) or (position == len(self.history) and not self.resuming)
        for name, snapshot in self.snapshots.get(position, ()):
            if (names is None or name in names) and (name != "stopped" or is_given_up):
                self.sandbox.state.add(snapshot)
                self.files_are_stale |= bool(snapshot.files or snapshot.checkpoint or snapshot.workspace)

    def _restore_files(self) -> Flow[None]:
        if self.files_are_stale and isinstance(executor := self.sandbox.executor, PythonExecutor):
            self.files_are_stale = False
            try:
                yield from Call(executor.restore_files, self.sandbox.state, cancel=executor.interrupt)
            except InterpreterError as error:
                self.run.stop.check()
                self._note(f"The files could not be restored: {_last_line(error)}")
                self._require_exact(["the sandbox's files"])

    def _restore_variables(self, snapshot: Snapshot) -> Flow[str | None]:
        yield from self._restore_files()
        try:
            assert self.sandbox.executor
            yield from Call(self.sandbox.executor.restore_variables, snapshot, cancel=self.sandbox.interrupt)
        except ReplayStopped as difference:
            self._note(str(difference))
        except (InterpreterError, NotImplementedError) as error:
            self.run.stop.check()
            return _last_line(error)
        return None

    def _report(self, position: int, difference: str) -> Flow[None]:
        number = self.history[position].data["step"].get("step_number") if position < len(self.history) else "now"
        message = f"After a restart, the code of step {number} was run again and {difference}."
        self._note(message)
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        yield from self.run.emit(Notice("divergence", message))

    def _note(self, difference: str) -> None:
        self.differences.append(difference)
        self.run.note_on_resume(difference)

    def _require_exact(self, lost: list[str]) -> None:
        if self.differences:
            require_permission(self.run, lost, self.differences[0])

    def _is_task(self, position: int) -> bool:
        return position < len(self.history) and self.history[position].kind == TaskRecord.kind

    def _is_whole(self, position: int) -> bool:
        snapshot = self._after_block(position)
        return bool(snapshot.checkpoint and not snapshot.lost) and not self._is_task(position)

    def _after_block(self, position: int) -> Snapshot:
        return next((snapshot for name, snapshot in self.snapshots.get(position, ()) if not name), Snapshot())


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]
