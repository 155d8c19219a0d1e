"""Async clients that follow their event loop, and blocking SDKs seen from one."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import closing, suppress
from inspect import isawaitable
from typing import Any, TypeVar

T = TypeVar("T")


class LoopClients:
    """One async client for each event loop, since its connections cannot be used from another."""

    def __init__(self) -> None:
        self._held: dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[None, None]]] = {}

    async def get(self, create: Callable[[], Any]) -> Any:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            for other in list(self._held):
                if other.is_closed():
                    self._held.pop(other, None)
            client = create()
            keeper = _close_with_loop(client)
            self._held[loop] = client, keeper
            await anext(keeper)
        return self._held[loop][0]


async def _close_with_loop(client: Any) -> AsyncGenerator[None, None]:
    """A loop closes its unfinished async generators before it ends: the one hook that it offers for clean-up."""
    try:
        yield
    finally:
        await close(client)


async def close(resource: Any) -> None:
    """Close an SDK's client or stream, by whichever name it has for that."""
    method = getattr(resource, "aclose", None) or getattr(resource, "close", None)
    if method and isawaitable(closed := method()):
        await closed


async def iterate_in_thread(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """Run a blocking generator on a thread of its own. Once abandoned, it is closed after its next item."""
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[tuple[T] | BaseException | None] = asyncio.Queue()
    abandoned = threading.Event()

    def post(entry: tuple[T] | BaseException | None) -> None:
        with suppress(RuntimeError):  # the loop has ended
            loop.call_soon_threadsafe(queue.put_nowait, entry)

    def pump() -> None:
        try:
            with closing(items):
                for item in items:
                    if abandoned.is_set():
                        return
                    post((item,))
        except BaseException as error:
            post(error)
        else:
            post(None)

    # Not the loop's executor: `asyncio.run` would wait for a cancelled request to end.
    threading.Thread(target=contextvars.copy_context().run, args=[pump], name="ferrule-model", daemon=True).start()
    try:
        while (entry := await queue.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
    finally:
        abandoned.set()


async def call_in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    def once() -> Generator[T, None, None]:
        yield function(*args, **kwargs)

    (result,) = [result async for result in iterate_in_thread(once())]
    return result


async def pause(waits: Iterable[float]) -> None:
    for seconds in waits:
        await asyncio.sleep(seconds)
