"""Threads for the drivers. They are daemons, so that an abandoned request never holds up the program's exit."""

import os
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

Outcome = tuple[Any, BaseException | None]
_Job = tuple[Callable[[], Any], Callable[[Outcome], object]]


class ThreadPool:
    """One run's threads. The latest to become idle is used next, so calls in sequence stay on one thread."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[_Job | None]] = []
        self._all: list[SimpleQueue[_Job | None]] = []

    def submit(self, function: Callable[[], Any], deliver: Callable[[Outcome], object]) -> None:
        try:
            jobs = self._idle.pop()
        except IndexError:
            self._all.append(jobs := SimpleQueue())
            threading.Thread(target=self._work, args=(jobs,), name="ferrule-call", daemon=True).start()
        jobs.put((function, deliver))

    def close(self) -> None:
        for jobs in self._all:
            jobs.put(None)

    def _work(self, jobs: "SimpleQueue[_Job | None]") -> None:
        for function, deliver in iter(jobs.get, None):
            outcome: Outcome
            try:
                outcome = function(), None
            except BaseException as error:
                outcome = None, error
            self._idle.append(jobs)
            deliver(outcome)


def background_loop() -> "asyncio.AbstractEventLoop":
    """Where sync runs await. It outlives them, because async clients bind to the first loop that they meet."""
    thread = threading.current_thread()
    with _starting:  # a run that starts on one such loop would block it, so it gets the next
        return _loop_at(thread.depth + 1 if isinstance(thread, _LoopThread) else 0, os.getpid())


_starting = threading.Lock()


class _LoopThread(threading.Thread):
    depth: int


@cache
def _loop_at(depth: int, process: int) -> "asyncio.AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    thread = _LoopThread(target=loop.run_forever, name="ferrule-loop", daemon=True)
    thread.depth = depth
    thread.start()
    return loop
