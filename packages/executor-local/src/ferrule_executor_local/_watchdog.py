"""Stops Python code that is running on one of the host's own threads."""

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ferrule.errors import InterpreterError
from ferrule_sandbox import BlockEnded

_REPEAT_SECONDS = 0.05


class Watchdog:
    """Raises `BlockEnded` in the thread that calls `run`, at the deadline or when fired, but never within a call."""

    def __init__(self, seconds: float | None, late: InterpreterError, before_raising: Callable[[], None]) -> None:
        self.reason: InterpreterError | None = None
        self._remaining = seconds or float("inf")
        self._late, self._before_raising = late, before_raising
        self._thread = threading.get_ident()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._callers: list[int] = []
        self._readings = time.monotonic(), _cpu_seconds(self._thread)
        self._finished = False

    def run(self, function: Callable[[], Any]) -> Any:
        watcher = threading.Thread(target=self._watch, name="ferrule-watchdog", daemon=True)
        try:
            try:
                with self._lock:
                    watcher.start()
                return function()
            finally:
                self._finished = True  # first, since the exception can arrive between any two calls
                with self._lock:
                    self._changed.notify()
        finally:
            watcher.join()

    def fire(self, reason: InterpreterError) -> None:
        with self._lock:
            self.reason = self.reason or reason
            self._changed.notify()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the length of a call, from any thread."""
        with self._lock:
            self._charge()
            self._callers.append(threading.get_ident())
            self._changed.notify()
        try:
            yield
        finally:
            with self._lock:
                self._charge()
                self._callers.remove(threading.get_ident())
                self._changed.notify()

    def _charge(self) -> None:
        """While other threads wait for calls, only the computing of the block's own counts."""
        if self._finished:
            return
        before, self._readings = self._readings, (time.monotonic(), _cpu_seconds(self._thread))
        if self._thread not in self._callers:
            clock = bool(self._callers)
            self._remaining -= self._readings[clock] - before[clock]

    def _watch(self) -> None:
        with self._lock:
            while not self._finished:
                self._charge()
                if self._thread in self._callers:
                    self._changed.wait()
                elif self._remaining > 0 and not self.reason:
                    self._changed.wait(min(max(self._remaining, 0.001), threading.TIMEOUT_MAX))
                else:
                    self.reason = self.reason or self._late
                    self._before_raising()
                    if not self._finished:
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(
                            ctypes.c_ulong(self._thread), ctypes.py_object(BlockEnded)
                        )
                    self._changed.wait(_REPEAT_SECONDS)  # again, in case a library swallows it


def _cpu_seconds(thread: int) -> float:
    """Not every system can tell."""
    has_clock = hasattr(time, "pthread_getcpuclockid")
    return time.clock_gettime(time.pthread_getcpuclockid(thread)) if has_clock else 0.0
