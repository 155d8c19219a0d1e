"""The ways in: a sandbox on the standard streams, a server that forks one for each socket, or a bare worker."""

from __future__ import annotations

import os
import select
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Callable, NoReturn, Optional

from .process import startup
from .wire import LineBuffer, pack, unpack, write_all

Idle = Optional[Callable[[], object]]  # what a process does until its settings come

_SPARE_DELAY_SECONDS = 0.005  # a sandbox that nobody wants yet must not slow down the one that is starting


def serve_stdio() -> NoReturn:
    startup.print_in_utf8()
    from_host, to_host = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    _supervise(from_host, to_host)


def serve_forks() -> NoReturn:
    """Standard input is a socket. The server never reads a sandbox's stream, so no run's data can reach another.

    Further arguments are a search path, and modules to import from it.
    """
    from .process.warm_up import preload, rehearse_supervisor, rehearse_worker, warm_up

    startup.print_in_utf8()
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.argv[3:]:
        preload(*sys.argv[3:])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    warm_up()
    while streams := socket.recv_fds(requests, 1, 1)[1]:
        (stream,) = streams
        requests.sendall(b"!")  # the host can now close its copy
        is_awaited = select.select([stream, requests.fileno()], [], [], _SPARE_DELAY_SECONDS)[0]
        with _reporting_failure(stream):
            if not os.fork():
                requests.close()
                _supervise(stream, stream, *(() if is_awaited else (rehearse_supervisor, rehearse_worker)))
        os.close(stream)
    os._exit(0)


def serve_alone() -> NoReturn:
    """A worker with no supervisor and no snapshots. It prints to standard error."""
    from .confinement import confine
    from .process.worker import Worker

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
        startup.finish(settings, brokered=False)
        Worker(settings, from_host, to_host).serve()
    os._exit(0)


def _supervise(from_host: int, to_host: int, rehearse: Idle = None, rehearse_worker: Idle = None) -> NoReturn:
    try:
        with _reporting_failure(to_host):
            from .process.supervisor import Supervisor

            with Supervisor(rehearse_worker) as supervisor:
                if rehearse:
                    rehearse()
                supervisor.serve(_read_settings(from_host), from_host, to_host)
    finally:
        os._exit(0)


@contextmanager
def _reporting_failure(to_host: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            write_all(to_host, pack("failed", f"{type(error).__name__}: {error}"))


def _read_settings(from_host: int) -> dict[str, Any]:
    settings: dict[str, Any] = unpack(LineBuffer().read_line(from_host) or sys.exit())[1]
    startup.make_directories(settings)
    return settings
