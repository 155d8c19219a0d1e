"""A conversation's executor, what is known of its files, and where their content is kept."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ferrule.events import Notice
from ferrule.executors import PythonExecutor
from ferrule.flow import Flow
from ferrule.snapshots import FileState, Snapshot, TemporaryBlobs, blob_digest
from ferrule.stores import RunLog, RunStore
from ferrule.stores._records import SnapshotRecord

if TYPE_CHECKING:
    from ferrule.runs._code_execution import Suspended
    from ferrule.runs._run import Run

SANDBOX_PATH = r"/ferrule-\w{1,40}(?=/(?:scratch|home)\b)"


class Sandbox:
    """A resumed run may take this over from the session that paused.

    Attributes:
        sent_tools: The names of all the tools that the executor has been given.
        is_current: It holds what the conversation's steps have left, so a run need not rebuild that.
        is_stored: Its snapshots go into the run's records.
        suspended: The block that waits in it for a decision.
    """

    def __init__(self) -> None:
        self.executor: PythonExecutor | None = None
        self.is_owned = True
        self.sent_tools: set[str] = set()
        self.state, self.blobs = FileState(), RunBlobs()
        self.is_current = self.is_stored = False
        self.suspended: Suspended | None = None
        self.lock = threading.Lock()

    def open(self, borrowed: PythonExecutor | None, create: Callable[[], PythonExecutor]) -> PythonExecutor:
        if self.executor is None:
            self.executor, self.is_owned = borrowed or create(), borrowed is None
        return self.executor

    def attach(self, blobs: RunBlobs, log: RunLog | None) -> None:
        """For the length of a run. With a `log`, snapshots are stored there."""
        if isinstance(self.executor, PythonExecutor):
            self.is_stored, blobs.log = log is not None, log or blobs.log
            self.executor.attach(blobs if log else blobs.temporary, is_stored=self.is_stored)

    def detach(self) -> None:
        self.is_stored, self.blobs.log = False, None
        if isinstance(self.executor, PythonExecutor):
            self.executor.detach()

    def send_tools(self, executor: PythonExecutor, tools: Mapping[str, Callable[..., Any]]) -> None:
        executor.send_tools(tools)
        self.sent_tools.update(tools)

    def interrupt(self) -> None:
        if self.executor:
            self.executor.interrupt()

    def close_if_dead(self) -> None:
        """The store can rebuild it, so its death must be noticed before anything is done in it."""
        if self.is_current and isinstance(self.executor, PythonExecutor) and not self.executor.is_alive():
            self.close()

    def mark_current(self) -> None:
        self.is_current = True

    def set_state(self, state: FileState) -> None:
        self.state = state

    def suspend(self, block: Suspended) -> None:
        if self.is_owned:  # its owner may want it for something else
            self.suspended = block

    def take_suspended(self) -> Suspended | None:
        suspended, self.suspended = self.suspended, None
        return suspended

    def abandon_block(self) -> None:
        """Undo the block that is suspended, so that the executor can be used. A resume then starts from the store."""
        if suspended := self.take_suspended():
            self.is_current = False
            suspended.execution.close()

    def close(self) -> None:
        self.abandon_block()
        if self.executor is not None and self.is_owned:
            self.executor.cleanup()
        self.executor, self.sent_tools, self.is_current = None, set(), False


class RunBlobs:
    """In the store while a stored run is going on, and else in a temporary file."""

    def __init__(self) -> None:
        self.temporary = TemporaryBlobs()
        self.log: RunLog | None = None
        self._source: tuple[RunStore, str] | None = None

    def read_from(self, store: RunStore, run_id: str) -> None:
        self._source = store, run_id

    def put(self, data: bytes) -> str:
        if not (log := self.log):
            return self.temporary.put(data)
        log.put_blob(digest := blob_digest(data), data)
        return digest

    def get(self, digest: str) -> bytes:
        if digest in self.temporary or self._source is None:
            return self.temporary.get(digest)
        store, run_id = self._source
        return self.log.get_blob(digest) if self.log else store.blob_reader(run_id)(digest)

    def __contains__(self, digest: str) -> bool:
        return self.log.has_blob(digest) if self.log else digest in self.temporary


def note_snapshot(run: Run, snapshot: Snapshot | None) -> Flow[None]:
    """Count a new snapshot towards the sandbox's files and the task's results."""
    if snapshot:
        run.session.sandbox.state.add(snapshot)
        run.journal.snapshots.append((run.journal.scope, snapshot))
        if snapshot.problem:
            yield from run.emit(Notice("files", f"The sandbox's files could not be saved. {snapshot.problem}"))


def save_snapshot(run: Run, snapshot: Snapshot | None, name: str) -> Flow[None]:
    if snapshot and run.session.sandbox.is_stored:
        yield from run.journal.write(SnapshotRecord(snapshot), name)
    yield from note_snapshot(run, snapshot)
