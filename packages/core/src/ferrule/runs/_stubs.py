"""The functions that an executor is given for tools, and the calls of one that makes them itself, on any thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, SupportsIndex

from ferrule.errors import AgentExecutionError, RunPaused
from ferrule.events import Event
from ferrule.executors import HostCall
from ferrule.flow import Branch, _sync
from ferrule.runs._calls import CallKeys
from ferrule.runs._journal import Journal
from ferrule.runs._overlap import DEFAULT_THREADS, SETTLING_SECONDS, CallServer, one_at_a_time, reaches_code
from ferrule.runs._tool_call import digest_of
from ferrule.tools import Tool

_current: ContextVar[DirectCalls | None] = ContextVar("direct_calls", default=None)


class _Abandoned(BaseException):
    """Unwinds code that runs in the host, past its `except Exception`."""


class ToolStub:
    """Looks like its `tool`, even to `isinstance`. During a block its calls pass the run's gate."""

    def __init__(self, tool: Tool) -> None:
        self.tool, self.__name__, self.__doc__ = tool, tool.name, tool.description

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if calls := _current.get():
            return calls.serve(HostCall(self.tool.name, self.tool, args, kwargs))
        if self.tool.requires_approval:
            raise AgentExecutionError(f"{self.tool.name} needs approval, so it can be called only within a step.")
        return self.tool(*args, **kwargs)

    forward = __call__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tool)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tool, name)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return ToolStub, (self.tool,)


def stubs_of(tools: Mapping[str, Tool]) -> dict[str, Callable[..., Any]]:
    return {name: ToolStub(tool) for name, tool in tools.items()}


def has_replaced_stubs(executor: object, tools: Mapping[str, Tool]) -> bool:
    """Whether the program has wrapped or removed any of these in `static_tools`, so that the executor must call them.

    A tool that was merely sent again gets its stub back, lest it go round the gate.
    """
    if not isinstance(listed := getattr(executor, "static_tools", None), dict):
        return False
    listed.update(stubs_of({name: tool for name, tool in tools.items() if listed.get(name) is tool}))
    return any(type(listed.get(name)) is not ToolStub for name in tools)


class DirectCalls:
    """One block's. Their `events` reach the stream afterwards, and `fatal` is what has ended the block."""

    def __init__(self, server: CallServer, keys: CallKeys, journal: Journal) -> None:
        self._server, self._keys, self._journal = server, keys, journal
        self._limit = getattr(server.run.agent, "max_tool_threads", None) or DEFAULT_THREADS
        self._changed, self._lock = threading.Condition(), one_at_a_time.get() or threading.RLock()
        self._under_way = self._thread = 0
        self._has_ended = self._has_threads = False
        self.events: list[Event] = []
        self.fatal: BaseException | None = None

    def around(self, executor: Callable[[str], Any], code: str) -> Any:
        """Run the block, and wait for the calls that it leaves under way."""
        _current.set(self)
        self._thread = threading.get_ident()
        try:
            return executor(code)
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.wait_for(lambda: not self._under_way)

    def serve(self, call: HostCall) -> Any:
        call.has_threads = self._has_threads = self._has_threads or threading.get_ident() != self._thread
        digest = digest_of(self._journal, call.args, call.kwargs)
        branch = Branch(self._server.serve(call, self._admit(call, digest), digest))
        branch.context.run(one_at_a_time.set, self._lock)
        try:
            self.events.extend(list(_sync.serve(branch.steps())))
            if branch.error is None or reaches_code(branch.error):
                return branch.result()
            if call.has_threads and isinstance(branch.error, RunPaused):
                time.sleep(SETTLING_SECONDS)  # so that the other threads' requests wait with this one
            self.fatal = self.fatal or branch.error
            raise _Abandoned
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def _admit(self, call: HostCall, digest: str) -> str:
        arrival = time.monotonic()
        with self._changed:
            while not (self.fatal or self._has_ended):
                if self._under_way < self._limit and (key := self._keys.key_for(call, digest, arrival)):
                    self._under_way += 1
                    return key
                self._changed.wait(SETTLING_SECONDS)
        raise _Abandoned
