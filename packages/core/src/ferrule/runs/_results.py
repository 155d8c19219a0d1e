"""What a run leaves besides its answer: its files, and the changes to its workspace."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from ferrule.errors import ExecutorError
from ferrule.executors import PythonExecutor
from ferrule.flow import Call, Flow
from ferrule.registry._catalog import from_plugin
from ferrule.runs._sandbox import note_snapshot, save_snapshot

if TYPE_CHECKING:
    from ferrule.runs._run import Run


def save_stopped_files(run: Run) -> Flow[None]:
    """What a block that was cut off has left, which the conversation's next task finds."""
    sandbox = run.session.sandbox
    if sandbox.is_stored and sandbox.is_current and sandbox.executor and not sandbox.suspended:
        with suppress(ExecutorError):
            yield from save_snapshot(run, (yield from Call(sandbox.executor.snapshot, cancel=lambda: None)), "stopped")


def collect_results(run: Run) -> Flow[None]:
    sandbox, scope = run.session.sandbox, run.journal.scope
    if isinstance(sandbox.executor, PythonExecutor) and not (sandbox.is_stored or sandbox.suspended):
        yield from note_snapshot(run, (yield from Call(sandbox.executor.snapshot)))
    snapshots = [(each[len(scope) :], snapshot) for each, snapshot in run.journal.snapshots if each.startswith(scope)]
    if not (snapshots or sandbox.state.files or sandbox.state.workspace):
        return
    blobs = run.top.session.sandbox.blobs
    results = yield from Call(from_plugin("sandbox", "Results"), snapshots, sandbox.state, blobs.get)
    run.session.set_results(results.files, results.changes)
    if run.agent.output_dir and run.state != "paused":
        yield from Call(results.files.copy_to, run.agent.output_dir)
    run.set_output((yield from Call(results.relocate, run.output)))
    if run.journal.log and not run.parent:  # they must outlive the run's deletion
        yield from Call(results.files.detach)
