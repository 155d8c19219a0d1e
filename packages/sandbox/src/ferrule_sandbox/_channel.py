"""Frames over one worker's stream, from the host's side."""

import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ferrule.errors import ExecutorError
from ferrule.utils import printable
from ferrule_sandbox._streams import WorkerStream
from ferrule_sandbox.guest.wire import LineBuffer, SerializationError, pack, unpack, verb_of

_START_SECONDS = 120
_ABORT_SECONDS = 15
_SLICE_SECONDS = 0.05


class WorkerLost(Exception):
    """The stream has ended or failed."""


class Channel:
    """Closes its stream when it is closed, collected, or left open at exit."""

    def __init__(self, stream: WorkerStream) -> None:
        self._stream = stream
        self._buffer = LineBuffer()
        self._finalizer = weakref.finalize(self, _close, stream, os.getpid())

    def close(self) -> None:
        self._finalizer()

    def start(self, preamble: bytes, settings: dict[str, Any]) -> dict[str, Any]:
        """Configure the worker and return its greeting. Any lines before it may explain a failure."""
        said, deadline = "", time.monotonic() + _START_SECONDS
        try:
            with suppress(WorkerLost):  # what it printed before it died is still to be read
                self.send(preamble + pack("settings", settings))
            while line := self._next_line(deadline):
                verb = verb_of(line)
                if verb == b"started":
                    return dict(unpack(line)[1])
                text = str(unpack(line)[1]) if verb == b"failed" else line.decode(errors="replace")
                said = (said + text)[-1000:]
            reason = f"it did not answer within {_START_SECONDS} seconds"
        except (WorkerLost, SerializationError) as error:
            if isinstance(error.__cause__, ExecutorError):
                raise error.__cause__ from error.__cause__.__cause__
            reason = str(error)
        raise ExecutorError(f"The sandbox's worker did not start: {printable(said.strip() or reason).rstrip('.')}.")

    def send(self, frame: bytes) -> None:
        try:
            self._stream.write(frame)
        except Exception as error:
            raise WorkerLost(_reason(error)) from error
        except BaseException:  # half a frame may have gone out
            self.close()
            raise

    def receive(self, deadline: float, cancelled: Callable[[], bool]) -> tuple[str, Any] | None:
        """The next frame, or None at the deadline or on cancellation. Raises `SerializationError` if it is invalid."""
        line = self._next_line(deadline, cancelled)
        return None if line is None else unpack(line)

    def abort(self, verb: str = "abort") -> dict[str, Any]:
        """Have the current command undone, or with "restart" all of them, and return the supervisor's report."""
        deadline = time.monotonic() + _ABORT_SECONDS
        with suppress(WorkerLost, SerializationError):
            self.send(pack(verb))
            while line := self._next_line(deadline):
                if verb_of(line) == b"aborted" and isinstance(report := unpack(line)[1], dict):
                    return report
        return {}

    def _next_line(self, deadline: float, cancelled: Callable[[], bool] = lambda: False) -> bytes | None:
        while not self._buffer.lines:
            remaining = deadline - time.monotonic()
            if remaining <= 0 or cancelled():
                return None
            try:
                chunk = self._stream.read(min(remaining, _SLICE_SECONDS))
            except Exception as error:
                raise WorkerLost(_reason(error)) from error
            if chunk == b"":
                raise WorkerLost("its stream ended")
            if chunk:
                self._buffer.feed(chunk)
        return self._buffer.lines.popleft()


def _reason(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__


def _close(stream: WorkerStream, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not end its parent's sandbox
        stream.close()
