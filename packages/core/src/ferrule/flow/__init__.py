"""How agent logic asks for I/O without doing any.

A flow is a generator. It yields events, and effects for a driver to carry out, so the same logic serves `run` and
`arun`. Use an effect as you would use `await`:

    rows = yield from Call(database.query, "...")
"""

import inspect
import threading
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from ferrule.events import Event

__all__ = ["Branch", "Call", "CancelToken", "Flow", "Gather", "Start", "Stop", "current_stop", "maybe_await", "settle"]

T = TypeVar("T")
Flow: TypeAlias = Generator["Effect[Any] | Event", None, T]


class CancelToken:
    """A signal, set from any thread, that ends a run and those below it with `error`."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._listeners: list[Callable[[], object]] = []

    def set(self, error: BaseException) -> None:
        self.error = self.error or error
        for listener in list(self._listeners):
            listener()

    def check(self) -> None:
        if self.error:
            raise self.error

    def listen(self, listener: Callable[[], object]) -> None:
        """Call `listener` when the signal is set, or now if it has been. It may be called twice."""
        self._listeners.append(listener)
        if self.error:
            listener()

    def ignore(self, listener: Callable[[], object]) -> None:
        self._listeners.remove(listener)

    @contextmanager
    def child(self) -> Iterator["CancelToken"]:
        """A signal that this one sets too, for the length of the block."""
        child = CancelToken()

        def pass_down() -> None:
            assert self.error
            child.set(self.error)

        self.listen(pass_down)
        try:
            yield child
        finally:
            self.ignore(pass_down)

    @contextmanager
    def deadline(self, seconds: float, error: BaseException) -> Iterator[None]:
        """Set the signal if the block takes longer than that."""
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self.set, [error])
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def sleep(self, seconds: float) -> None:
        woken = threading.Event()
        self.listen(woken.set)
        woken.wait(seconds)
        self.ignore(woken.set)
        self.check()


current_stop: ContextVar[CancelToken | None] = ContextVar("current_stop", default=None)


class Effect(Generic[T]):
    """The driver fills in `value` or `error` before it resumes the flow."""

    value: T
    error: BaseException | None = None

    def __iter__(self) -> Flow[T]:
        yield self
        return self.result()

    def result(self) -> T:
        if self.error:
            raise self.error
        return self.value


class Call(Effect[Any]):
    """Call a function that may block, and await its result if that is awaitable.

    The sync driver calls it on the caller's thread, and the async driver on another thread. When the run is stopped,
    an awaitable is cancelled and a blocking call is left to finish, unless:

    Attributes:
        abandon: The call is left behind on another thread, under both drivers.
        abandon_on: The async driver leaves it behind if the run is stopped with this kind of error.
        cancel: This is called, from any thread, to make the call return early.
        native: The async driver uses this coroutine function instead, and no thread.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        *args: Any,
        abandon: bool = False,
        abandon_on: type[BaseException] | None = None,
        cancel: Callable[[], object] | None = None,
        native: Callable[[], Awaitable[Any]] | None = None,
    ) -> None:
        self.function = partial(function, *args) if args else function
        self.abandon, self.abandon_on, self.cancel, self.native = abandon, abandon_on, cancel, native
        self.context = copy_context()
        self.stop = current_stop.get() or CancelToken()


class Branch(Effect[T]):
    """A flow, and later its outcome. Iterating it runs the flow in context variables of its own."""

    def __init__(self, flow: Flow[T]) -> None:
        self.flow, self.context = flow, copy_context()

    def steps(self) -> Flow[None]:
        try:
            while True:
                yield self.context.run(next, self.flow)
        except StopIteration as finished:
            self.value = finished.value
        except GeneratorExit:
            self.context.run(self.flow.close)
            raise
        except BaseException as error:
            self.error = error

    def __iter__(self) -> Flow[T]:
        yield from self.steps()
        return self.result()


class Gather(Effect[list[Branch[T]]]):
    """Run flows side by side, at most `limit` at once. Gives each one's outcome: a failure stops no other."""

    def __init__(self, flows: Iterable[Flow[T]], limit: int = 32) -> None:
        self.value = [Branch(flow) for flow in flows]
        self.width = min(limit, len(self.value))
        self.stop = current_stop.get() or CancelToken()


class Start(Effect[None]):
    """Begin a branch and go on at once. `report` gets its events and at last the branch itself, on any thread."""

    value = None

    def __init__(self, branch: Branch[Any], report: Callable[[Event | Branch[Any]], object]) -> None:
        self.branch, self.report = branch, report


def maybe_await(result: Any) -> Flow[Any]:
    """The result of a quick function that was called in place, and may have been `async def`."""
    if result is None or not inspect.isawaitable(result):
        return result
    call = Call(lambda: result, native=lambda: result)
    call.stop = CancelToken()  # hooks also run while a stopped run winds down
    return (yield from call)


# Released names
Stop = CancelToken
settle = maybe_await
