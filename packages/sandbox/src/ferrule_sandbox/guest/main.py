"""The ways in: a sandbox on the standard streams, a server that forks one for each socket, or a bare worker."""

from __future__ import annotations

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Callable, NoReturn

from . import startup
from .wire import LineBuffer, pack, unpack, write_all


def serve_stdio() -> NoReturn:
    startup.print_in_utf8()
    from_host, to_host = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    try:
        with _reporting_failure(to_host), _supervisor() as supervisor:
            supervisor.serve(_read_settings(from_host), from_host, to_host)
    finally:
        os._exit(0)


def serve_forks() -> NoReturn:
    """Standard input is a socket. The server never reads a sandbox's stream, so no run's data can reach another."""
    from .warm_up import warm_up

    startup.print_in_utf8()
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    warm_up()
    spare = None
    while streams := socket.recv_fds(requests, 1, 1)[1]:
        with _reporting_failure(streams[0]):
            if not (spare and _hand_over(spare, streams[0])):
                _hand_over(_fork_spare(requests.fileno(), streams[0]), streams[0])
        os.close(streams[0])
        spare = None
        with suppress(OSError):
            spare = _fork_spare(requests.fileno())
    os._exit(0)


def serve_alone() -> NoReturn:
    """A worker with no supervisor and no snapshots. It prints to standard error."""
    from .confinement import confine
    from .worker import Worker

    startup.print_in_utf8()
    from_host, to_host = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with _reporting_failure(to_host):
        settings = _read_settings(from_host)
        startup.prepare(settings)
        gaps, _ = confine(settings, brokered=False)
        if sys.platform != "win32":
            startup.limit_resources(settings)
        write_all(to_host, pack("started", {"scratch": settings["scratch"], "gaps": gaps, "pid": os.getpid()}))
        Worker(settings, from_host, to_host).serve()
    os._exit(0)


def _fork_spare(*inherited: int) -> socket.socket:
    """Start a supervisor and its worker, which wait for a stream on the socket that is returned."""
    from .warm_up import rehearse

    ours, theirs = socket.socketpair()
    with theirs:
        if os.fork():
            return ours
        try:
            ours.close()
            for descriptor in inherited:
                os.close(descriptor)
            with _supervisor(rehearse) as supervisor:
                for stream in socket.recv_fds(theirs, 1, 1)[1]:
                    with _reporting_failure(stream):
                        supervisor.serve(_read_settings(stream), stream, stream)
        finally:
            os._exit(0)


def _hand_over(spare: socket.socket, stream: int) -> bool:
    with spare, suppress(OSError):
        return bool(socket.send_fds(spare, [b"!"], [stream]))
    return False


def _supervisor(meanwhile: Callable[[], object] = bool) -> Any:
    from .supervisor import Supervisor

    return Supervisor(meanwhile)


@contextmanager
def _reporting_failure(to_host: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            write_all(to_host, pack("failed", f"{type(error).__name__}: {error}"))


def _read_settings(from_host: int) -> dict[str, Any]:
    settings: dict[str, Any] = unpack(LineBuffer().read_line(from_host) or sys.exit())[1]
    startup.make_folders(settings)
    return settings
