"""Serves the calls of one block: side by side where their tools allow it, and else in turn on the run's own thread."""

from __future__ import annotations

import inspect
import threading
import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol

from ferrule.errors import AgentExecutionError, RunPaused
from ferrule.events import Event, Notice
from ferrule.executors import HostCall, PendingResult
from ferrule.flow import Branch, Call, Flow, Start
from ferrule.runs._calls import CallKeys
from ferrule.tools import Tool

if TYPE_CHECKING:
    from ferrule.runs._run import Run

DEFAULT_THREADS = 32

SETTLING_SECONDS = 0.1  # of quiet, after which the code's threads are taken to have made all the calls that they can
_GRACE_SECONDS = 1.0  # after a pause, in which calls still start, so that those that need approval wait together

one_at_a_time: ContextVar[threading.RLock | None] = ContextVar("one_at_a_time", default=None)
"""Held during each call of a tool that must not overlap, where sub-agents or the code's own threads make such calls."""


class AbortBlock(AgentExecutionError):
    """Ends the block instead of being raised inside it, where a retry loop could repeat a side effect."""


def reaches_code(error: BaseException) -> bool:
    return isinstance(error, AgentExecutionError) and not isinstance(error, AbortBlock)


def may_overlap(tool: Tool, run: Run) -> bool:
    if tool.concurrent is not None or tool.in_sandbox:
        return bool(tool.concurrent) and not tool.in_sandbox
    is_async = inspect.iscoroutinefunction(getattr(tool, "function", tool.forward))
    return tool.name != "final_answer" and (is_async or run.agent._tools_are_thread_safe())


def note_queue(tool: Tool, run: Run) -> Flow[None]:
    """Say once why calls wait for each other, where the user can change that."""
    is_the_users = tool.concurrent is None and not tool.in_sandbox and tool.name != "final_answer"
    if is_the_users and run.agent._is_first_hint("queue"):
        message = (
            f"The code makes calls of {tool.name} at the same time, but they run one after another. If it is "
            "thread-safe, give it concurrent=True, or give the agent max_tool_threads."
        )
        yield from run.emit(Notice("tools", message))


@dataclass(eq=False)
class QueuedCall:
    call: HostCall
    digest: str
    key: str = ""
    result: PendingResult = field(default_factory=PendingResult)
    arrival: float = field(default_factory=time.monotonic)


class CallServer(Protocol):
    run: Run

    def tool_for(self, call: HostCall) -> Tool | None: ...

    def before_serving(self, key: str) -> Flow[None]: ...

    def serve(self, call: HostCall, key: str, digest: str) -> Flow[Any]: ...


class CallQueue:
    """It outlives a pause, along with its block."""

    def __init__(self, keys: CallKeys) -> None:
        self.keys = keys
        self.paused: dict[QueuedCall, RunPaused] = {}
        self._waiting: list[QueuedCall] = []
        self._running: dict[Branch[Any], QueuedCall] = {}
        self._reports: SimpleQueue[Event | Branch[Any]] = SimpleQueue()
        self._lock = one_at_a_time.get() or threading.RLock()
        self._has_arrivals = False
        self._latest_news = self._paused_at = 0.0

    def add(self, queued: QueuedCall) -> None:
        self._waiting.append(queued)
        self._has_arrivals, self._latest_news = True, time.monotonic()

    def resume(self) -> None:
        self._waiting[:0], self.paused = self.paused, {}

    def work(self, server: CallServer, seconds: float) -> Flow[None]:
        """Start what can start, then make one call in place or wait for an outcome. Raises what ends the block."""
        in_turn = yield from self._start_calls(server)
        # A call in place holds up all others, so it waits until the threads that start together have been heard.
        is_early = self._has_arrivals and any(each.call.has_threads for each in in_turn)
        self._has_arrivals = False
        if in_turn and not is_early:
            yield from self._serve_in_place(in_turn, server)
        else:
            yield from self._collect(seconds)
        if self.paused and not self._running and self._has_settled():
            raise next(iter(self.paused.values()))

    def finish(self) -> Flow[None]:
        """Wait for the calls that are under way, so that each is recorded. No other starts."""
        while self._running:
            report = yield from Call(self._reports.get)
            if isinstance(report, Event):
                yield report
            elif report.error and not reaches_code(report.error):  # it is served again, if the block goes on
                self._waiting.append(self._running.pop(report))
            else:
                self._note_outcome(self._running.pop(report), report)

    def _start_calls(self, server: CallServer) -> Flow[list[QueuedCall]]:
        """Gives those that have to be made in place."""
        limit, in_turn = getattr(server.run.agent, "max_tool_threads", None) or DEFAULT_THREADS, []
        for queued in [] if self._is_closing() else list(self._waiting):
            tool = server.tool_for(queued.call)
            if self.keys.is_replaying or not (queued.call.has_threads and tool and may_overlap(tool, server.run)):
                in_turn.append(queued)
            elif len(self._running) < limit and (yield from self._admit(queued, server)):
                self._running[branch := self._branch(queued, server)] = queued
                yield from Start(branch, self._reports.put)
        return in_turn

    def _serve_in_place(self, in_turn: list[QueuedCall], server: CallServer) -> Flow[None]:
        is_a_queue = not self.keys.is_replaying and sum(each.call.name != "final_answer" for each in in_turn) > 1
        for queued in in_turn:
            if (yield from self._admit(queued, server)):
                if is_a_queue and (tool := server.tool_for(queued.call)):
                    yield from note_queue(tool, server.run)
                yield from (branch := self._branch(queued, server)).steps()
                self._note_outcome(queued, branch)
                return
        yield from self._collect(SETTLING_SECONDS / 10)

    def _admit(self, queued: QueuedCall, server: CallServer) -> Flow[bool]:
        if not queued.key:
            if (key := self.keys.key_for(queued.call, queued.digest, queued.arrival)) is None:
                return False
            yield from server.before_serving(key)
            queued.key = key
        self._waiting.remove(queued)
        return True

    def _branch(self, queued: QueuedCall, server: CallServer) -> Branch[Any]:
        branch = Branch(server.serve(queued.call, queued.key, queued.digest))
        if queued.call.has_threads:
            branch.context.run(one_at_a_time.set, self._lock)
        return branch

    def _collect(self, seconds: float) -> Flow[None]:
        report = yield from Call(self._next_report, seconds)
        while report is not None:
            if isinstance(report, Event):
                yield report
            else:
                self._note_outcome(self._running.pop(report), report)
            report = self._next_report(0)

    def _next_report(self, seconds: float) -> Event | Branch[Any] | None:
        try:
            return self._reports.get(timeout=seconds)
        except Empty:
            return None

    def _note_outcome(self, queued: QueuedCall, branch: Branch[Any]) -> None:
        self._latest_news = time.monotonic()
        if isinstance(branch.error, RunPaused):
            self._paused_at = self._paused_at if self.paused else self._latest_news
            self.paused[queued] = branch.error
        elif branch.error and not reaches_code(branch.error):
            raise branch.error
        else:
            queued.result.settle(None if branch.error else branch.value, branch.error)

    def _is_closing(self) -> bool:
        return bool(self.paused) and time.monotonic() - self._paused_at > _GRACE_SECONDS

    def _has_settled(self) -> bool:
        is_alone = not any(queued.call.has_threads for queued in self.paused)
        return is_alone or self._is_closing() or time.monotonic() - self._latest_news > SETTLING_SECONDS
