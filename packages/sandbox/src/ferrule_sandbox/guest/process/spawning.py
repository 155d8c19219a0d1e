"""Forks a worker and confines it. The fork can come before anyone knows its settings, which makes a start quick."""

from __future__ import annotations

import array  # noqa: F401  for `send_fds`: no file can be opened until the broker has what that sends
import os
import signal
import socket
from typing import Any, Callable, NoReturn

from ..confinement import confine
from ..confinement.kernel import die_with_parent
from ..threads import has_other_threads
from ..wire import CHUNK_BYTES, LineBuffer, pack, unpack
from . import startup
from .worker import Worker

_INHERITED_DESCRIPTORS = 256


class Pipes:
    """The supervisor keeps both ends of each, so that what a dead worker left in them can be drained."""

    def __init__(self) -> None:
        self.worker_in, self.to_worker = os.pipe()
        self.from_worker, self.worker_out = os.pipe()
        self.printed, self.print_sink = os.pipe()
        self.wake, self.waker = os.pipe()
        for descriptor in (self.to_worker, self.from_worker, self.printed):
            os.set_blocking(descriptor, False)


class NewWorker:
    """A forked worker that waits for its settings. It calls `meanwhile` first."""

    def __init__(self, pipes: Pipes, meanwhile: Callable[[], object] | None = None) -> None:
        self._control, theirs = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            try:
                _become_worker(pipes, theirs, meanwhile)
            finally:
                os._exit(1)
        theirs.close()

    def configure(self, settings: dict[str, Any]) -> None:
        self._control.sendall(pack("settings", settings))

    def confined(self) -> tuple[list[str], int | None]:
        """Wait for what its confinement lacks, and for the broker's descriptor. Raises `RuntimeError` on failure."""
        with self._control:
            message, listeners, _, _ = socket.recv_fds(self._control, CHUNK_BYTES, 1)
        verb, body = unpack(message or pack("failed", "it died while it was being confined"))
        if verb == "failed":
            raise RuntimeError(body)
        return body, listeners[0] if listeners else None


def _become_worker(pipes: Pipes, control: socket.socket, meanwhile: Callable[[], object] | None) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(pipes.print_sink, 1)
        os.dup2(pipes.print_sink, 2)
        _close_all_but(pipes.worker_in, pipes.worker_out, pipes.wake, control.fileno())
        if meanwhile:
            meanwhile()
        settings = unpack(LineBuffer().read_line(control.fileno()) or os._exit(0))[1]
        startup.prepare(settings)
        startup.limit_resources(settings)
        if "confine" in settings and has_other_threads():  # confinement would not cover them
            raise RuntimeError("a library has started a thread in the new process, so that it cannot be confined")
        gaps, listener = confine(settings)
        die_with_parent()
    except Exception as error:
        control.sendall(pack("failed", f"{type(error).__name__}: {error}"))
        raise
    with control:
        if listener is None:  # not every kernel takes an empty list of descriptors
            control.sendall(pack("confined", gaps))
        else:
            socket.send_fds(control, [pack("confined", gaps)], [listener])
            os.close(listener)
    startup.finish(settings, brokered=listener is not None)
    Worker(settings, pipes.worker_in, pipes.worker_out, pipes.wake).serve(settings.get("takes_over", False))


def _close_all_but(*kept: int) -> None:
    low = 3
    for descriptor in sorted(kept):
        os.closerange(low, descriptor)
        low = descriptor + 1
    os.closerange(low, max(low, _INHERITED_DESCRIPTORS))
