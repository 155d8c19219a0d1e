"""Runs the service for a mounted app, whose lifespan nobody has entered."""

import asyncio
import os
import signal
import threading
from concurrent.futures import Future
from contextlib import suppress
from types import FrameType

from ferrule_serve._service import Service


class Background:
    """On a thread of its own, since the event loop of one request need not be that of the next."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._started: Future[None] | None = None
        self._stop: Future[int | None] = Future()
        self._thread: threading.Thread | None = None

    async def start(self) -> None:
        with self._lock:
            if self._started is None or (self._started.done() and self._started.exception()):
                self._started, self._stop = Future(), Future()
                self._thread = threading.Thread(target=self._run, name="ferrule-worker", daemon=True)
                self._thread.start()
            started = self._started
        await asyncio.shield(asyncio.wrap_future(started))
        self._come_before_sigterm_handler()

    def stop(self) -> None:
        with self._lock:
            if self._thread and not self._stop.done():
                self._stop.set_result(None)
                self._thread.join()
            self._started = None

    def _run(self) -> None:
        started = self._started
        assert started

        async def serve() -> None:
            async with self._service.running():
                started.set_result(None)
                await asyncio.wrap_future(self._stop)

        try:
            asyncio.run(serve())
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)
        finally:
            if self._stop.done() and (number := self._stop.result()):
                os.kill(os.getpid(), number)

    def _come_before_sigterm_handler(self) -> None:
        """The ASGI server gets its SIGTERM once the runs have stopped, since it tells a mounted app nothing."""
        previous = signal.getsignal(signal.SIGTERM)
        if getattr(previous, "background", None) is self or not callable(previous):
            return

        def on_sigterm(number: int, frame: FrameType | None) -> None:
            signal.signal(number, previous)
            if self._stop.done():
                previous(number, frame)
            else:
                self._stop.set_result(number)

        on_sigterm.background = self  # type: ignore[attr-defined]
        with suppress(ValueError):  # not the main thread
            signal.signal(signal.SIGTERM, on_sigterm)
