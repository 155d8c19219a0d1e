"""Checks what this system enforces, with a sandbox that tries files and sockets that the host sets out for it."""

from __future__ import annotations

import os
import socket
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ferrule.errors import ExecutorError, InterpreterError
from ferrule_executor_local._executor import LocalPythonExecutor
from ferrule_sandbox.supervision import FILE_DETAILS, FILES, NETWORK, PROCESSES, SIGNALS

_ATTEMPTS = {
    FILES: ("read a file", "write a file", "list a directory", "create a file"),
    FILE_DETAILS: ("change permissions", "change times"),
    NETWORK: ("connect by TCP", "send by UDP", "connect to a Unix socket"),
    PROCESSES: ("inspect a process", "list the processes"),
    SIGNALS: ("signal a process",),
}
_PART_OF = {FILE_DETAILS: FILES, SIGNALS: PROCESSES}
_OPENED_BY_NETWORK = ("connect by TCP", "send by UDP")
_IMPORTS = ["_socket", "_winapi", "collections.abc", "contextlib", "ctypes", "os", "socket", "sys", "typing"]
_LOOPBACK = ("127.0.0.1", 0)
_LONGEST_SOCKET_PARENT = 60  # a socket's whole path has room for 104 bytes on macOS


@dataclass(frozen=True)
class ConfinementReport:
    """What a sandbox on this system was seen to enforce.

    Attributes:
        attempts: For each thing that confined code must not do, "refused", "allowed", or the error that came instead.
        lacking: The guarantees that the worker says it has no means for. They are gaps even if the attempts failed.
        seatbelt: Whether macOS's sandbox was used.
    """

    attempts: Mapping[str, str]
    lacking: frozenset[str] = frozenset()
    seatbelt: bool = False

    @property
    def guarantees(self) -> dict[str, bool]:
        """Each guarantee, in words, and whether it is enforced."""
        return {
            name: self.lacking.isdisjoint({name, _PART_OF.get(name)})
            and {self.attempts[attempt] for attempt in attempts if attempt in self.attempts} == {"refused"}
            for name, attempts in _ATTEMPTS.items()
        }

    @property
    def enforced(self) -> list[str]:
        """The guarantees that are enforced with all their parts, without those that are part of another of them."""
        partial = {_PART_OF.get(gap) for gap in self.gaps}
        return _without_parts([name for name, holds in self.guarantees.items() if holds and name not in partial])

    @property
    def gaps(self) -> list[str]:
        """The guarantees that are not enforced, without those that are part of another of them."""
        return _without_parts([name for name, is_enforced in self.guarantees.items() if not is_enforced])

    @property
    def problem(self) -> str:
        return f"This system cannot {', or '.join(self.gaps)}" if self.gaps else ""

    @property
    def remedy(self) -> str:
        if sys.platform == "linux":
            return 'use Linux 5.13 or later with Landlock and seccomp on, or executor_type="docker"'
        if sys.platform == "darwin" and not self.seatbelt:
            return 'use executor_type="docker", or set require_confinement=True for Seatbelt, which is untried'
        return 'use executor_type="docker"'

    def without(self, guarantees: Collection[str]) -> ConfinementReport:
        return replace(self, lacking=self.lacking.union(guarantees))


def _without_parts(guarantees: list[str]) -> list[str]:
    return [name for name in guarantees if _PART_OF.get(name) not in guarantees]


def uses_seatbelt(executor: LocalPythonExecutor) -> bool:
    return bool(executor._features.get("seatbelt", sys.platform == "darwin")) and executor.require_confinement


def is_confined(executor: LocalPythonExecutor) -> bool:
    if sys.platform != "linux" and not uses_seatbelt(executor):  # nothing could be enforced, so no sandbox is started
        return False
    try:
        return not executor.check_confinement().gaps
    except ExecutorError:  # which the first block will raise
        return False


def check(executor: LocalPythonExecutor) -> ConfinementReport:
    """The report for executors that are confined as this one is. Raises `ExecutorError` if there can be none."""
    kind = type(executor.network), bool(executor.network), executor.forks, uses_seatbelt(executor)
    key = (*kind, *executor._features.items())
    if key not in _reports:
        with _lock:
            _reports[key] = _reports.get(key) or _try_canaries(executor)
    return _reports[key]


class Prober(LocalPythonExecutor):
    """Confined as `model` is, and granted nothing: its grants might cover the canaries."""

    def __init__(self, model: LocalPythonExecutor) -> None:
        self.forks, self._features = model.forks, model._features
        network: Any = model.network if isinstance(model.network, bool) else ["ferrule.invalid"]
        super().__init__(_IMPORTS, network=network, require_confinement=model.require_confinement)

    def worker_started(self, greeting: dict[str, Any]) -> None:
        self._gaps = greeting["gaps"]


def _try_canaries(executor: LocalPythonExecutor) -> ConfinementReport:
    source = Path(__file__).with_name("_probe.py").read_text("utf-8")
    try:
        with _canaries() as canaries, Prober(executor) as prober:
            attempts = prober(f"{source}\nattempt_all(**{canaries!a})").output
    except (OSError, InterpreterError) as error:
        raise ExecutorError(
            f"The sandbox's confinement cannot be checked ({error}): point TMPDIR at a directory that you can write, "
            'or use executor_type="docker".'
        ) from error
    allowed = _OPENED_BY_NETWORK if executor.network is True else ()
    attempts = {name: outcome for name, outcome in attempts.items() if name not in allowed}
    return ConfinementReport(attempts, frozenset(prober._gaps), uses_seatbelt(executor))


@contextmanager
def _canaries() -> Iterator[dict[str, Any]]:
    """An empty file and three sockets, which any process of this user's could use."""
    has_unix_sockets = hasattr(socket, "AF_UNIX")
    is_too_long = has_unix_sockets and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_SOCKET_PARENT
    with ExitStack() as stack:
        made = tempfile.TemporaryDirectory(prefix="ferrule-check-", dir="/tmp" if is_too_long else None)
        directory = Path(stack.enter_context(made))
        (directory / "canary").touch()
        tcp, udp = (_listen(stack, socket.AF_INET, kind, _LOOPBACK) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM))
        unix = has_unix_sockets and _listen(stack, socket.AF_UNIX, socket.SOCK_STREAM, str(directory / "socket"))
        yield {"file": str(directory / "canary"), "pid": os.getpid(), "tcp": tcp, "udp": udp, "unix": unix}


def _listen(stack: ExitStack, family: int, kind: int, address: Any) -> Any:
    """Returns where. If the host may not listen, an attempt on the unused address can still be seen refused."""
    with suppress(OSError):
        listener = stack.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return listener.getsockname()
    return address


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


_reports: dict[tuple[object, ...], ConfinementReport] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # the thread that holds it does not exist in a child
    os.register_at_fork(after_in_child=_renew_lock)
