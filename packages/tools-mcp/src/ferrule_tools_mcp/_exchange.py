"""One request under way, as its caller's thread and the connection's event loop share it."""

import math
from collections.abc import Awaitable, Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import anyio
from mcp import Client, types

from ferrule.errors import AgentToolExecutionError
from ferrule.flow import CancelToken, current_stop
from ferrule.runs import current_run


class MCPCallError(AgentToolExecutionError):
    """The server reported an error, missed the deadline, or is gone."""


class RequestLost(MCPCallError):
    """The connection or the session ended before the answer came."""


class RequestNotTaken(RequestLost):
    """The server is known not to have acted on the request, so it is safe to send again."""


class Clock:
    """A deadline that measures the server, and so stands still while a person is asked."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self.pauses = 0
        self._left = seconds or math.inf

    @contextmanager
    def running(self) -> Iterator[None]:
        """Raises `TimeoutError` when the time is up."""
        with anyio.move_on_after(self._left) as self._scope:
            current_clock.set(self)
            yield
        if self._scope.cancelled_caught:
            raise TimeoutError

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self.pauses:
            self._left, self._scope.deadline = self._scope.deadline - anyio.current_time(), math.inf
        self.pauses += 1
        try:
            yield
        finally:
            self.pauses -= 1
            if not self.pauses:
                self._scope.deadline = anyio.current_time() + self._left


@dataclass(eq=False)
class Question:
    """One that the server asks while the request stays open. `answer` is cancelled if it stops waiting."""

    params: types.ElicitRequestParams
    answer: Future[types.ElicitResult] = field(default_factory=Future)


class Exchange:
    """Made on the caller's thread.

    Attributes:
        subject: The tool that is called. None for a request that asks the user nothing.
        audience: Equal for two requests if one approver answers the questions of both.
        posts: How many of its HTTP requests the server may have acted on.
        missed_question: A question that may have been its own was cancelled unasked.
        is_abandoned: It was cancelled or timed out, so the server may still be at work on it.
    """

    result: Future[Any]

    def __init__(self, send: Callable[[Client], Awaitable[Any]], timeout: float | None, subject: str | None) -> None:
        self.send, self.clock, self.subject = send, Clock(timeout), subject
        run = current_run.get()
        self.audience: Hashable = (id(run.top), id(run.approver)) if run and run.approver is not None else id(self)
        self.posts = 0
        self.missed_question = self.is_abandoned = False
        self.questions: list[Question] = []
        self.events: SimpleQueue[Question | None] = SimpleQueue()

    def follow(self, result: Future[Any]) -> None:
        self.result = result
        result.add_done_callback(lambda _: self.events.put(None))

    def next_question(self) -> Question | None:
        """Wait for one, or for the result. The request is cancelled if the run is stopped."""
        stop = stop_signal()
        stop.listen(self.result.cancel)
        try:
            question = self.events.get()
        except BaseException:
            self.result.cancel()
            raise
        finally:
            stop.ignore(self.result.cancel)
        if self.result.cancelled():
            stop.check()
        return question


# The SDK sends a message, and handles what comes back on the same HTTP response, in its sender's context.
current_exchange: ContextVar[Exchange | None] = ContextVar("current_exchange", default=None)
current_clock: ContextVar[Clock] = ContextVar("current_clock")


def stop_signal() -> CancelToken:
    return current_stop.get() or CancelToken()


def tell_model(note: str) -> None:
    """Add to what the model sees of this step, and leave the tool's result as it is."""
    if run := current_run.get():
        run.note_on_step(note)
