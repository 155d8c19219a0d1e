"""Goes through a sandbox's motions before there is one.

A fork pays for each page that it first touches. So the fork server does once what every sandbox would do, and a spare
sandbox touches its pages while nobody waits for it.
"""

from __future__ import annotations

import gc
import linecache
import os
import reprlib  # noqa: F401
import resource  # noqa: F401
import socket
import sys
from contextlib import suppress
from importlib import import_module

from ..confinement import rehearse_confinement
from ..confinement.syscalls import call_names
from ..prints import Prints
from ..wire import CHUNK_BYTES, LineBuffer, pack, unpack
from . import supervisor  # noqa: F401
from .limits import Limits
from .snapshots import all_descriptors
from .tree import ProcessTree
from .worker import Worker

_SETTINGS = {"imports": [], "scratch": "", "home": "", "disk_mb": 1, "memory_mb": 1}  # no file has an empty name
_OUTCOMES = pack("outcomes", [[0, ["return", 1]]])
_CONVERSATION = pack("command", {"tools": {"f": {}}, "code": "n = f(1) + 1\nn"}) + _OUTCOMES


def preload(path: str, *modules: str) -> None:
    sys.path[:] = path.split(os.pathsep)
    for module in modules:
        with suppress(Exception):  # the code's own import will report it
            import_module(module)


def warm_up() -> None:
    call_names()
    all_descriptors().poll(0)
    for _ in range(10):  # until the interpreter has stopped adapting this code
        rehearse_supervisor()
        rehearse_worker()
    gc.collect()
    gc.freeze()  # or a collection would touch every page


def rehearse_supervisor() -> None:
    settings = unpack(_pass_on(pack("settings", _SETTINGS)))[1]
    Limits(settings, ProcessTree()).quota.excess()
    Prints(10).feed(b"text")


def rehearse_worker() -> None:
    settings = unpack(_pass_on(pack("settings", _SETTINGS)))[1]
    os.environ.update(os.environ)
    rehearse_confinement()
    host, worker = socket.socketpair()
    with host, worker:
        host.sendall(_CONVERSATION)
        Worker(settings, worker.fileno(), worker.fileno()).serve_one()
    linecache.clearcache()


def _pass_on(frame: bytes) -> bytes:
    lines = LineBuffer()
    sender, receiver = socket.socketpair()
    with sender, receiver:
        sender.sendmsg([frame])
        lines.feed(socket.recv_fds(receiver, CHUNK_BYTES, 1)[0])
    return lines.lines.popleft()
