"""The ways in: one sandbox on the standard streams, or a server that forks one for each socket that it is sent."""

from __future__ import annotations

import os
import sys
from typing import Any, NoReturn

from . import startup
from .wire import LineBuffer, pack, unpack, write_all


def serve_stdio() -> NoReturn:
    from_host, to_host = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    _serve(from_host, to_host)


def serve_forks() -> NoReturn:
    """Standard input is a socket. The server never reads a sandbox's stream, so no run's data can reach another."""
    import gc
    import signal
    import socket

    from . import supervisor  # noqa: F401  (loaded once, for every fork)
    from .processes import libc

    libc()
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # or a collection would touch, and so copy, every page in every fork
    while streams := socket.recv_fds(requests, 1, 1)[1]:
        try:
            if not os.fork():
                requests.close()
                _serve(streams[0], streams[0])
        except OSError as error:
            write_all(streams[0], pack("failed", str(error)))
        os.close(streams[0])
    os._exit(0)


def _serve(from_host: int, to_host: int) -> NoReturn:
    try:
        if line := LineBuffer().read_line(from_host):
            _supervisor(unpack(line)[1], from_host, to_host).serve()
    except Exception as error:
        write_all(to_host, pack("failed", f"{type(error).__name__}: {error}"))
    finally:
        os._exit(0)


def _supervisor(settings: dict[str, Any], from_host: int, to_host: int) -> Any:
    startup.make_folders(settings)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", write_through=True)  # type: ignore[union-attr]
    from .supervisor import Supervisor

    return Supervisor(settings, from_host, to_host)
