"""Runs one block of code, serving its calls to the host; or runs it again from its records after a restart."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from ferrule import _gate, _sync_driver
from ferrule._gate import CannotGoOn, Diverged
from ferrule._resume import calls_made
from ferrule.errors import AgentError, AgentExecutionError, InterpreterError
from ferrule.events import Event, Notice
from ferrule.executors import CodeOutput, HostCall, PythonExecutor, Tape, TapeEntries
from ferrule.flow import Branch, Call, Flow
from ferrule.tools import Tool

if TYPE_CHECKING:
    from ferrule._journal import Journal
    from ferrule.runs import Run

_running: ContextVar[Block | None] = ContextVar("running_block", default=None)


class _Abandoned(BaseException):
    """Unwinds code that runs in the host, past its `except Exception`."""


def gated(tools: Mapping[str, Tool]) -> dict[str, Callable[..., Any]]:
    """The tools for an executor that calls them itself: during a block, such calls still pass the gate."""

    def through_gate(tool: Tool) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            block = _running.get()
            if block is None:
                if tool.requires_approval:
                    raise AgentExecutionError(f"{tool.name} needs approval, so it can be called only within a step.")
                return tool(*args, **kwargs)
            return block.serve_in_place(HostCall(tool.name, tool, args, kwargs))

        call.__name__, call.__doc__ = tool.name, tool.description
        return call

    return {name: through_gate(tool) for name, tool in tools.items()}


class Block:
    """If the journal says that the block `ran`, every call is answered from its records and none is made."""

    def __init__(self, run: Run, journal: Journal, executor: PythonExecutor, code: str) -> None:
        self.run, self.journal, self.executor, self.code = run, journal, executor, code
        self.earlier = journal.get("ran")
        self.tools = run.agent.callables()
        self._tapes = list(journal.numbered("tape", "tape"))
        self.latest_results: deque[tuple[str, Any]] = deque(maxlen=2)
        self._calls = 0
        self._fatal: BaseException | None = None
        self._events: list[Event] = []

    def execute(self) -> Flow[CodeOutput]:
        """Raises `InterpreterError` if the code fails."""
        if self.earlier and self.earlier["rolled_back"]:
            raise InterpreterError(self.earlier["error"], logs=self.earlier["logs"], rolled_back=True)
        try:
            output = yield from self._execute()
        except InterpreterError as error:
            self.run.stop.check()
            yield from self._record(str(error), error.logs, error.rolled_back)
            raise
        yield from self._record(None, output.logs, False, output.output)
        return output

    def restore(self) -> Flow[str | None]:
        """Run a finished block again for its variables. Says how it differed from the first time, if it did."""
        if not self.earlier or self.earlier["rolled_back"]:
            return None
        try:
            output = yield from self._execute()
        except InterpreterError as error:
            self.run.stop.check()
            if self.earlier["error"] is None or error.rolled_back:
                return f"failed, so what it defined may be missing ({str(error).strip().splitlines()[-1]})"
            return None if _same_prints(error.logs, self.earlier["logs"]) else "printed something else"
        same = self.earlier["error"] is None and _same_prints(output.logs, self.earlier["logs"])
        if same and self.earlier["digest"] == self.journal.digest(output.output) and not self._skipped_a_call():
            return None
        return "gave another result, so its variables may have other values"

    def serve_in_place(self, call: HostCall) -> Any:
        """Serve a call from an executor that cannot hand it to the loop. Its events reach the stream afterwards."""
        if not self._fatal:
            branch = Branch(self._serve(call))
            self._events += _sync_driver.serve(branch.steps())
            if branch.error is None or _reaches_code(branch.error):
                return branch.result()
            self._fatal = branch.error
        raise _Abandoned

    def _execute(self) -> Flow[CodeOutput]:
        self.run.stop.check()
        try:
            stepwise = type(self.executor).__call__ is PythonExecutor.__call__
            output = yield from (self._stepwise() if stepwise else self._in_one_call())
        except CannotGoOn as error:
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
        entries = [entry for tape in self._tapes for entry in tape["entries"]]
        tape = Tape(entries, finished=self.earlier is not None) if self.journal.log else None
        with closing(self.executor.execute(self.code, tape)) as execution:
            resume: Callable[[Any], Any] = execution.send
            reply: Any = None
            while True:
                request = yield from Call(_advance, resume, reply, cancel=self.executor.interrupt)
                resume, reply = execution.send, None
                if isinstance(request, CodeOutput):
                    return request
                if isinstance(request, TapeEntries):
                    self._tapes.append({"entries": request.entries})
                    if not self.earlier:
                        yield from self.journal.put("tape", f"tape{len(self._tapes)}", entries=request.entries)
                    continue
                try:
                    reply = yield from self._serve(request)
                except BaseException as error:
                    if not _reaches_code(error):
                        raise
                    resume, reply = execution.throw, error
                self.run.stop.check()

    def _in_one_call(self) -> Flow[CodeOutput]:
        call = Call(self.executor, self.code, cancel=getattr(self.executor, "interrupt", lambda: None))
        call.context.run(_running.set, self)
        yield call
        yield from self._events
        if self._fatal:
            raise self._fatal
        if isinstance(call.error, Exception) and not isinstance(call.error, InterpreterError | AgentError):
            raise InterpreterError(f"{type(call.error).__name__}: {call.error}") from call.error
        output: CodeOutput = call.result()
        return output

    def _serve(self, call: HostCall) -> Flow[Any]:
        result = yield from self._make_or_recall(call)
        if call.is_tool and result is not None:
            self.latest_results.append((call.name, result))
        return result

    def _make_or_recall(self, call: HostCall) -> Flow[Any]:
        self._calls += 1
        name = f"call{self._calls}"
        if self.earlier or not (call.is_tool and call.name in self.tools):
            identity = _gate.identify(self.journal, call.name, call.args, call.kwargs)
            if not self.earlier:
                operation = partial(call.function, *call.args, **call.kwargs)
                return (yield from _gate.call_host_object(self.run, call.name, operation, name, identity))
            if result := _gate.recorded_result(self.journal, name, identity):
                return _gate.unpack(result)
            raise Diverged(f"When run again after a restart, it made a new call of {call.name}.")
        return (yield from self.run.call_tool(self.tools[call.name], call.kwargs, name, call.args))

    def _skipped_a_call(self) -> bool:
        return any(self.journal.get(kind, f"call{self._calls + 1}") for kind in ("start", "result", "pause"))

    def _report_skipped_calls(self, outcome: CodeOutput | InterpreterError) -> Flow[None]:
        if not self.earlier and self._skipped_a_call():
            message = (
                f"When run again after a restart, the code made fewer calls than before.{calls_made(self.journal)}"
            )
            outcome.logs += f"\n{message}"
            yield from self.run.emit(Notice("divergence", message))

    def _record(self, error: str | None, logs: str, rolled_back: bool, output: Any = None) -> Flow[None]:
        if self.journal.log and not self.earlier:
            digest = self.journal.digest(output)
            yield from self.journal.put("ran", error=error, logs=logs, rolled_back=rolled_back, digest=digest)


def _advance(resume: Callable[[Any], Any], reply: Any) -> Any:
    try:
        return resume(reply)
    except StopIteration as finished:
        return finished.value


def _same_prints(now: str, before: str) -> bool:
    """An object's address, which its default `repr` shows, is another in every process."""
    address = re.compile(r" at 0x[0-9a-fA-F]+")
    return address.sub("", now) == address.sub("", before)


def _reaches_code(error: BaseException) -> bool:
    return isinstance(error, AgentExecutionError) and not isinstance(error, CannotGoOn)
