"""The byte stream that an executor supplies."""

import queue
import subprocess
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from ferrule_sandbox.guest.wire import CHUNK_BYTES


class WorkerStream(Protocol):
    """A worker's stdin and stdout. An exception from `read` or `write` means that the worker is lost."""

    def read(self, timeout: float) -> bytes | None:
        """Some bytes; None if none came in time; empty at the end."""

    def write(self, data: bytes) -> None:
        """Send all of it."""

    def close(self) -> None:
        """Stop the worker and release everything that was started for it. Called once, from any thread."""


class ChunkStream:
    """A `WorkerStream` over an SDK's blocking iterator, which a thread reads a few chunks ahead.

    `chunks` may be cut anywhere, and may raise to say why the worker is lost. `write` gets at most `max_write` bytes at
    a time. None of the three should refer to the executor, or only the interpreter's exit will collect it.
    """

    def __init__(
        self,
        chunks: Iterable[bytes | str],
        write: Callable[[bytes], object],
        close: Callable[[], object],
        *,
        max_write: int = 1 << 20,
    ) -> None:
        self._write, self._close, self._max_write = write, close, max_write
        self._queue: queue.Queue[bytes | Exception] = queue.Queue(16)
        self._closed = threading.Event()
        threading.Thread(target=self._pump, args=(chunks,), name="ferrule-stream", daemon=True).start()

    def read(self, timeout: float) -> bytes | None:
        try:
            item = self._queue.get(timeout=timeout)
        except queue.Empty:
            return b"" if self._closed.is_set() else None
        if isinstance(item, Exception):
            raise item
        return item

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), self._max_write):
            self._write(data[start : start + self._max_write])

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._close()

    def _pump(self, chunks: Iterable[bytes | str]) -> None:
        try:
            for chunk in chunks:
                if chunk:
                    self._offer(chunk.encode() if isinstance(chunk, str) else chunk)
                if self._closed.is_set():
                    return
            self._offer(b"")
        except Exception as error:
            self._offer(error)

    def _offer(self, item: bytes | Exception) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                return self._queue.put(item, timeout=0.2)
        return None


def process_stream(command: Sequence[str], **options: Any) -> ChunkStream:
    """Start a command whose standard streams lead to a worker, such as `ssh`. `options` go to `subprocess.Popen`."""
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    stdin: Any = process.stdin
    stdout: Any = process.stdout

    def chunks() -> Iterable[bytes]:
        with stdout:
            yield from iter(partial(stdout.read1, CHUNK_BYTES), b"")

    def write(data: bytes) -> None:
        stdin.write(data)
        stdin.flush()

    def close() -> None:
        with suppress(OSError):
            stdin.close()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    return ChunkStream(chunks(), write, close)
