"""The ways in: a sandbox on the standard streams, a server that forks one for each socket, or a bare worker."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from . import startup
from .wire import LineBuffer, pack, unpack, write_all


def serve_stdio() -> NoReturn:
    from_host, to_host = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    _serve(from_host, to_host)


def serve_forks() -> NoReturn:
    """Standard input is a socket. The server never reads a sandbox's stream, so no run's data can reach another."""
    import signal
    import socket

    from .warm_up import warm_up

    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    warm_up()
    while streams := socket.recv_fds(requests, 1, 1)[1]:
        try:
            if not os.fork():
                requests.close()
                _serve(streams[0], streams[0])
        except OSError as error:
            write_all(streams[0], pack("failed", str(error)))
        os.close(streams[0])
    os._exit(0)


def serve_alone() -> NoReturn:
    """A worker with no supervisor and no snapshots. It prints to standard error."""
    from .confinement import confine
    from .worker import Worker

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


def _serve(from_host: int, to_host: int) -> NoReturn:
    try:
        with _reporting_failure(to_host):
            from .supervisor import Supervisor

            Supervisor(_read_settings(from_host), from_host, to_host).serve()
    finally:
        os._exit(0)


@contextmanager
def _reporting_failure(to_host: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        write_all(to_host, pack("failed", f"{type(error).__name__}: {error}"))


def _read_settings(from_host: int) -> dict[str, Any]:
    settings: dict[str, Any] = unpack(LineBuffer().read_line(from_host) or sys.exit())[1]
    startup.make_folders(settings)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n", write_through=True)  # type: ignore[union-attr]
    return settings
