"""Runs one block of code and serves its calls to the host; or replays it from its records after a restart."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ferrule._util.objects import is_overridden
from ferrule.errors import (
    AgentError,
    AgentToolCallError,
    InterpreterError,
    ReplayStopped,
    RunPaused,
    ToolDenied,
)
from ferrule.events import CodePrinted, NetworkConnection, Notice
from ferrule.executors import (
    CallsPending,
    CodeOutput,
    ConnectionRequest,
    Execution,
    HostCall,
    Printed,
    PythonExecutor,
    ReplayEntries,
    ReplayLog,
)
from ferrule.flow import Call, Flow
from ferrule.runs._calls import CallKeys
from ferrule.runs._journal import Journal
from ferrule.runs._overlap import AbortBlock, CallQueue, QueuedCall
from ferrule.runs._resume import calls_made, require_permission
from ferrule.runs._review import Connections
from ferrule.runs._sandbox import SANDBOX_PATH, note_snapshot, save_snapshot
from ferrule.runs._stubs import DirectCalls, has_replaced_stubs
from ferrule.runs._tool_call import Diverged, call_host_object, call_tool, digest_of, identify
from ferrule.snapshots import Snapshot
from ferrule.stores._records import BlockRecord, RanRecord, ReplayRecord, ResultRecord, SnapshotRecord
from ferrule.tools import Tool

if TYPE_CHECKING:
    from ferrule.runs._run import Run

_Resumption = tuple[Callable[[Any], Any], Any]


class UnavailableTool(Tool):
    """Stands for a tool that the code has a stub of, but that this step does not offer."""

    description, inputs, output_type, skip_forward_signature_validation = "", {}, "any", True

    def __init__(self, name: str) -> None:
        self.name = name

    def bind(self, *_: Any) -> dict[str, Any]:
        raise AgentToolCallError(f"{self.name} is not available in this step.")


@dataclass
class Suspended:
    """A block that waits, alive, at the calls for which its run has paused. `news` is the last that it yielded."""

    execution: Execution
    queue: CallQueue
    connections: Connections
    news: QueuedCall | CallsPending | ConnectionRequest


class Block:
    """If the journal says that the block `ran`, every call is answered from its records and none is made."""

    def __init__(self, run: Run, journal: Journal, executor: PythonExecutor, code: str) -> None:
        self.run, self.journal, self.executor, self.code = run, journal, executor, code
        self.earlier = journal.find(RanRecord)
        self.tools = run.tools
        self.differing: list[str] = []  # the variables that a replay has changed, with no other sign of it
        self._replay_records = list(journal.numbered(ReplayRecord, "tape"))
        self._sandbox, self._keys = run.session.sandbox, CallKeys(journal)

    def execute(self) -> Flow[CodeOutput]:
        """Raises `InterpreterError` if the code fails."""
        earlier = self.earlier
        if earlier and earlier.snapshot and earlier.output:  # `Rebuild` has loaded its checkpoint
            return CodeOutput(**earlier.output)
        try:
            if earlier and (earlier.rolled_back or (earlier.snapshot and earlier.snapshot.checkpoint)):
                raise InterpreterError(earlier.error or "", logs=earlier.logs, rolled_back=earlier.rolled_back)
            output = yield from self._run_code()
        except InterpreterError as error:
            self.run.stop.check()
            if isinstance(error, ReplayStopped) and self._sandbox.is_stored:
                self._require_permission(error)
            if isinstance(error, ReplayStopped):
                error.logs += calls_made(self.journal)
                yield from self.run.emit(Notice("divergence", str(error)))
            yield from self._record(RanRecord(str(error), error.logs, error.rolled_back, self.journal.digest(None)))
            raise
        if output.differing and self._sandbox.is_stored:  # the run stopped between this block and its step's record
            require_permission(self.run, output.differing, "Run again, the last block gave them other values.")
        yield from self._record(RanRecord(None, output.logs, False, self.journal.digest(output.output)), output)
        return output

    def replay(self) -> Flow[str | None]:
        """Run a finished block again for its variables. Says how it differed from the first time, if it did."""
        if not self.earlier or self.earlier.rolled_back:
            return None
        try:
            output = yield from self._run_code()
        except InterpreterError as error:
            self.run.stop.check()
            if self.earlier.error is None or error.rolled_back:
                return f"failed, so what it defined may be missing ({str(error).strip().splitlines()[-1]})"
            return None if _same_prints(error.logs, self.earlier.logs) else "printed something else"
        same = self.earlier.error is None and _same_prints(output.logs, self.earlier.logs)
        if not same or self.earlier.digest != self.journal.digest(output.output) or self._keys.have_skipped_one:
            return "gave another result, so its variables may have other values"
        self.differing = output.differing
        return None

    def tool_for(self, call: HostCall) -> Tool | None:
        """None for an operation on a handle, or a function that was given to the executor itself."""
        if call.is_tool and call.name in self.tools:
            return self.tools[call.name]
        return UnavailableTool(call.name) if call.is_tool and call.name in self._sandbox.sent_tools else None

    def before_serving(self, key: str) -> Flow[None]:
        """Have the files as they were when the run paused at this call, and as its tool left them."""
        for name in (f"{key}.pause", key):
            if (left := self.journal.find(SnapshotRecord, name)) and not left.snapshot.lost:
                yield from self._restore_files(left.snapshot)

    def serve(self, call: HostCall, key: str, digest: str) -> Flow[Any]:
        identity = identify(self.journal, key, call.name, digest)
        if self.earlier:
            if (record := self.journal.find(ResultRecord, key)) is None:
                raise Diverged(f"When run again after a restart, it made a new call of {call.name}.")
            return record.result()
        if tool := self.tool_for(call):
            return (yield from call_tool(self.run, tool, call.args, call.kwargs, key, identity))
        if call.is_lost and self.journal.find(BlockRecord) and not self.journal.find(ResultRecord, key):
            require_permission(self.run, [f"the object behind {call.name}"], "A tool returned it before the restart.")
        return (yield from call_host_object(self.run, call, key, identity))

    def _run_code(self) -> Flow[CodeOutput]:
        self.run.stop.check()
        sent = {name: tool for name, tool in self.tools.items() if name in self._sandbox.sent_tools}
        makes_its_calls = has_replaced_stubs(self.executor, sent) or is_overridden(self.executor, "__call__")
        try:
            output = yield from (self._in_one_call() if makes_its_calls else self._stepwise())
        except AbortBlock as error:
            message = f"The code was stopped and its variables were not kept. {error}{calls_made(self.journal)}"
            if isinstance(error, Diverged) and not self.earlier:
                yield from self.run.emit(Notice("divergence", message))
            raise InterpreterError(message, rolled_back=True) from error
        except InterpreterError as error:
            yield from self._report_skipped_calls(error)
            raise
        yield from self._report_skipped_calls(output)
        return output

    def _stepwise(self) -> Flow[CodeOutput]:
        """For an executor that hands each call of the code to the loop."""
        waiting = self._sandbox.take_suspended()
        execution = waiting.execution if waiting else self.executor.execute(self.code, self._replay_log())
        queue, connections = (waiting.queue, waiting.connections) if waiting else (CallQueue(self._keys), Connections())
        step: _Resumption = execution.send, None
        try:
            if waiting:
                self._keys = queue.keys
                queue.resume()
                step = yield from self._answer(waiting)
            while True:
                news = yield from Call(_advance, *step, cancel=self.executor.interrupt)
                if isinstance(news, CodeOutput):
                    break
                if isinstance(news, HostCall):
                    queue.add(news := QueuedCall(news, digest_of(self.journal, news.args, news.kwargs)))
                if isinstance(news, QueuedCall | CallsPending | ConnectionRequest):
                    step = yield from self._answer(Suspended(execution, queue, connections, news))
                else:
                    yield from self._note(news)
                    step = execution.send, None
        except Exception:
            yield from queue.finish()
            raise
        finally:
            if not self._sandbox.suspended:
                execution.close()
        yield from queue.finish()
        return news

    def _replay_log(self) -> ReplayLog | None:
        entries = [entry for record in self._replay_records for entry in record.entries]
        return ReplayLog(entries, finished=self.earlier is not None) if self.journal.log else None

    def _answer(self, block: Suspended) -> Flow[_Resumption]:
        news, execution = block.news, block.execution
        if isinstance(news, ConnectionRequest):
            return (yield from self._permit(block, news))
        if isinstance(news, QueuedCall) and news.call.has_threads:
            return execution.send, news.result
        try:
            yield from block.queue.work(self, news.seconds if isinstance(news, CallsPending) else 0)
        except RunPaused:
            name = f"{next(iter(block.queue.paused)).key}.pause"
            if self._sandbox.is_stored and not self.journal.find(SnapshotRecord, name):
                yield from save_snapshot(self.run, (yield from Call(self.executor.snapshot)), name)
            self._sandbox.suspend(block)
            raise
        self.run.stop.check()
        if isinstance(news, CallsPending):
            return execution.send, None
        return (execution.throw, news.result.error) if news.result.error else (execution.send, news.result.value)

    def _permit(self, block: Suspended, wanted: ConnectionRequest) -> Flow[_Resumption]:
        try:
            yield from block.connections.review(self.run, wanted)
        except ToolDenied as refusal:
            return block.execution.throw, refusal
        except RunPaused:
            self._sandbox.suspend(block)
            raise
        return block.execution.send, None

    def _note(self, news: ReplayEntries | Snapshot | Printed | NetworkConnection) -> Flow[None]:
        if self.earlier:
            return
        if isinstance(news, ReplayEntries):
            self._replay_records.append(ReplayRecord(news.entries))
            yield from self.journal.write(self._replay_records[-1], f"tape{len(self._replay_records)}")
        elif isinstance(news, Snapshot):
            yield from save_snapshot(self.run, news, "given")
        else:
            yield from self.run.emit(CodePrinted(news.text) if isinstance(news, Printed) else news)

    def _in_one_call(self) -> Flow[CodeOutput]:
        """For an executor that calls the stubs itself."""
        calls = DirectCalls(self, self._keys, self.journal)
        call = Call(calls.around, self.executor, self.code, cancel=getattr(self.executor, "interrupt", lambda: None))
        yield call
        yield from calls.events
        if calls.fatal:
            raise calls.fatal
        if isinstance(call.error, Exception) and not isinstance(call.error, InterpreterError | AgentError):
            raise InterpreterError(f"{type(call.error).__name__}: {call.error}") from call.error
        output: CodeOutput = call.result()
        return output

    def _report_skipped_calls(self, outcome: CodeOutput | InterpreterError) -> Flow[None]:
        if not (self.earlier or isinstance(outcome, ReplayStopped)) and self._keys.have_skipped_one:
            message = (
                f"When run again after a restart, the code made fewer calls than before.{calls_made(self.journal)}"
            )
            outcome.logs += f"\n{message}"
            yield from self.run.emit(Notice("divergence", message))

    def _record(self, ran: RanRecord, output: CodeOutput | None = None) -> Flow[None]:
        if self.earlier:
            if self.earlier.snapshot:
                yield from self._restore_files(self.earlier.snapshot)
            return
        if self._sandbox.is_stored:
            ran.snapshot = yield from Call(self.executor.snapshot, cancel=self.executor.interrupt)
            ran.output = vars(output) if output and ran.snapshot and ran.snapshot.checkpoint else None
        yield from self.journal.write(ran)
        yield from note_snapshot(self.run, ran.snapshot)

    def _restore_files(self, snapshot: Snapshot) -> Flow[None]:
        self._sandbox.state.add(snapshot)
        try:
            yield from Call(self.executor.restore_files, self._sandbox.state, cancel=self.executor.interrupt)
        except InterpreterError as error:
            self._require_permission(error)

    def _require_permission(self, error: InterpreterError) -> None:
        self.run.stop.check()
        require_permission(self.run, ["the block that was under way"], str(error))


def _advance(resume: Callable[[Any], Any], reply: Any) -> Any:
    try:
        return resume(reply)
    except StopIteration as finished:
        return finished.value


def _same_prints(now: str, before: str) -> bool:
    """An object's address, which its default `repr` shows, is another in every process. So may the sandbox's be."""
    address = re.compile(rf" at 0x[0-9a-fA-F]+|{SANDBOX_PATH}")
    return address.sub("", now) == address.sub("", before)
