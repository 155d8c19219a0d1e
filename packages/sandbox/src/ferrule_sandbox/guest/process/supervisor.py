"""Stands between the host and the worker, outside the confinement and out of the code's reach.

It passes frames on, collects prints, watches the limits that the kernel cannot keep, and replaces a worker that must
die with its snapshot. Host and worker speak in turns, so neither can fill a pipe that the other is not reading.
Only the frames of connections come at any time, and for those the host always reads.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import Any, Callable

from ..confinement.kernel import adopt_orphans
from ..prints import LivePrints, Prints
from ..wire import CHUNK_BYTES, LineBuffer, SerializationError, pack, unpack, verb_of, write_all
from . import redo
from .broker import OWN_PROCESSES, Broker
from .limits import Limits
from .redo import RestorePoint
from .scratch import remove_tree
from .sockets import Sockets
from .spawning import NewWorker, Pipes
from .tree import ProcessTree, death_report, exit_code, is_alive
from .tunnel import Tunnel

_RUBBISH = "The code wrote something to the sandbox's wire that is not a valid frame, or is too large."
_NO_ALLOW_LIST = (
    "this system cannot enforce a network allow-list, which needs Linux with Landlock, and seccomp that no container "
    'runtime is supervising. Pass network=False or network=True, or use executor_type="docker"'
)
_FRESH = RestorePoint(redo.NO_FORK)
_FORK_SECONDS = 5


class Supervisor:
    """Forks its worker at once, which calls `meanwhile`. Leaving the `with` block kills and reaps all its processes."""

    def __init__(self, meanwhile: Callable[[], object] | None) -> None:
        adopt_orphans()
        self._signals, signalled = os.pipe()
        for end in (self._signals, signalled):
            os.set_blocking(end, False)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        self._pipes = Pipes()
        self._first = NewWorker(self._pipes, meanwhile)

        self._host_lines, self._worker_lines = LineBuffer(), LineBuffer()
        self._family = ProcessTree()
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._broker: Broker | None = None
        self._tunnel = Tunnel(lambda frame: write_all(self._to_host, frame), self._watch_socket)
        self._sockets = Sockets(self._tunnel)
        self._worker = 0
        self._snapshot = _FRESH  # the state before the current command
        self._next_snapshot: RestorePoint | None = _FRESH  # the state after it; None until it is announced
        self._frames = bytearray()  # of that command, as far as they may be needed again
        self._unsent = memoryview(b"")
        self._held: bytes | None = None  # a command that waits for the snapshot before it
        self._busy = False  # a command is under way
        self._host_waits = False
        self._report: bytes | None = None  # of a stop that happened in the host's turn
        self._logs = ""

    def __enter__(self) -> Supervisor:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._family.kill()

    def serve(self, settings: dict[str, Any], from_host: int, to_host: int) -> None:
        """Run until the host says "quit" or goes away."""
        self._settings, self._from_host, self._to_host = settings, from_host, to_host
        self._first.configure(settings)
        owner = _owner_of(settings["root"])
        self._prints = Prints(settings["max_prints"])
        self._live_prints = LivePrints(settings["max_prints"])
        self._limits = Limits(settings, self._family)
        self._watch(from_host, self._read_host)
        self._watch(self._pipes.from_worker, self._read_worker)
        self._watch(self._pipes.printed, self._read_prints)
        self._watch(self._signals, self._notice_deaths)
        if "allowed_hosts" in settings and "confine" not in settings:
            self._sockets.listen()
        try:
            self._tell_host(pack("started", {"scratch": settings["scratch"], "gaps": self._take_on(self._first)}))
            while True:
                self._handle_events(self._limits.due)
                if time.monotonic() >= self._limits.due:
                    self._check_limits()
        except (EOFError, ConnectionError):
            self._family.kill()
            _remove_root(settings["root"], owner)

    def _handle_events(self, deadline: float) -> None:
        for descriptor, _ in self._poll.poll(max(0.0, deadline - time.monotonic()) * 1000):
            if handler := self._handlers.get(descriptor):
                handler()

    def _watch(self, descriptor: int, handler: Callable[[], object], events: int = select.POLLIN) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, events)

    def _unwatch(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def _watch_socket(self, descriptor: int, read: Callable[[], None] | None, write: Callable[[], None] | None) -> None:
        def handle() -> None:
            if write:
                write()
            if read and descriptor in self._handlers:
                read()

        if read or write:
            self._watch(descriptor, handle, (select.POLLIN if read else 0) | (select.POLLOUT if write else 0))
        else:
            self._unwatch(descriptor)

    def _tell_host(self, frames: bytes) -> None:
        self._host_waits = False
        write_all(self._to_host, frames)

    def _take_on(self, worker: NewWorker) -> list[str]:
        """Returns what its confinement lacks."""
        self._worker = self._family.group = worker.pid
        gaps, listener = worker.confined()
        if "allowed_hosts" in self._settings and "confine" in self._settings and (gaps or listener is None):
            raise RuntimeError(_NO_ALLOW_LIST)
        if self._broker:
            self._unwatch(self._broker.listener)
            os.close(self._broker.listener)
        if listener is not None:
            self._broker = Broker(listener, self._family, self._sockets, self._settings)
            self._watch(listener, self._answer_kernel)
        return gaps

    def _read_host(self) -> None:
        chunk = os.read(self._from_host, CHUNK_BYTES)
        if not chunk:
            raise EOFError
        self._host_lines.feed(chunk)
        while self._host_lines.lines:
            line = self._host_lines.lines.popleft()
            if (verb := verb_of(line)) == b"net":
                self._tunnel.receive(*unpack(line)[1])
                continue
            self._host_waits = True
            if verb == b"quit":
                sys.exit()
            elif verb == b"abort":
                self._abort()
            elif verb == b"restart":
                self._restart()
            elif verb == b"command":
                self._held, self._logs, self._report = line, "", None
                self._begin_command()
            elif self._report:
                self._tell_host(self._report)
            else:
                self._frames += line[: redo.MAX_BYTES + 1 - len(self._frames)]
                self._send_to_worker(line)

    def _begin_command(self) -> None:
        if self._held is None or self._next_snapshot is None:
            return
        self._snapshot, self._next_snapshot, self._busy = self._next_snapshot, None, True
        command, self._held = self._held, None
        self._frames[:] = command[: redo.MAX_BYTES + 1]
        if self._broker:
            self._broker.notice(command)
        self._send_to_worker(command)
        self._limits.quota.accept()
        self._limits.code_runs()
        self._live_prints.begin()

    def _send_to_worker(self, line: bytes) -> None:
        self._unsent = memoryview(line)
        self._write_worker()

    def _write_worker(self) -> None:
        with suppress(BlockingIOError):
            self._unsent = self._unsent[os.write(self._pipes.to_worker, self._unsent) :]
        if self._unsent:
            self._watch(self._pipes.to_worker, self._write_worker, select.POLLOUT)
        else:
            self._unwatch(self._pipes.to_worker)

    def _read_worker(self) -> None:
        try:
            self._worker_lines.feed(os.read(self._pipes.from_worker, CHUNK_BYTES))
            while self._worker_lines.lines:
                self._handle_worker(self._worker_lines.lines.popleft())
        except BlockingIOError:
            pass
        except SerializationError:
            self._stop(_RUBBISH)

    def _handle_worker(self, line: bytes) -> None:
        verb, its_turn = verb_of(line), self._busy and self._host_waits
        if its_turn and verb in (b"calls", b"tape", b"ask", b"served"):
            self._tell_host(line)
        elif its_turn and verb == b"result":
            self._end_command(line)
        elif verb == b"stop":
            self._stop(str(unpack(line)[1])[:20_000])
        elif verb == b"ready" and not self._busy and self._next_snapshot is None:
            pid = unpack(line)[1]
            forked = RestorePoint(pid if type(pid) is int and pid > 0 else 0)
            self._next_snapshot = self._snapshot.followed_by(self._frames) if pid == redo.NO_FORK else forked
            self._begin_command()
        else:
            self._stop(_RUBBISH)

    def _end_command(self, result: bytes) -> None:
        if self._limits.quota.is_quick and (excess := self._limits.quota.excess()):
            self._stop(excess)
            return
        self._limits.code_rests()
        self._busy = False
        logs = self._collect_logs()
        self._tell_host(pack("logs", logs) + result if logs else result)

    def _read_prints(self) -> int:
        try:
            data = os.read(self._pipes.printed, CHUNK_BYTES)
        except BlockingIOError:
            return 0
        self._prints.feed(data)
        self._live_prints.feed(data)
        return len(data)

    def _collect_logs(self) -> str:
        for _ in range(16):  # enough to empty the largest pipe, without waiting for a thread that never stops
            if self._read_prints() < CHUNK_BYTES:
                break
        self._logs += self._prints.text()
        self._prints.clear()
        return self._logs

    def _answer_kernel(self) -> None:
        is_due = not self._busy and self._next_snapshot is None
        snapshots = 1 + OWN_PROCESSES if is_due else int((self._next_snapshot or self._snapshot).pid > 0)
        if self._broker and not self._broker.answer(snapshots):
            self._unwatch(self._broker.listener)

    def _notice_deaths(self) -> None:
        with suppress(BlockingIOError):  # `_withdraw` has read it since the poll
            os.read(self._signals, CHUNK_BYTES)
        if self._worker in (codes := self._family.reap()):
            self._replace_dead_worker(codes[self._worker])

    def _replace_dead_worker(self, code: int | None) -> None:
        worker = self._worker
        self._read_worker()  # its last words may give a better reason
        if worker == self._worker:
            self._stop(death_report(code))

    def _check_limits(self) -> None:
        snapshots = self._snapshot.pid, self._next_snapshot.pid if self._next_snapshot else None
        excess = self._limits.excess(snapshots, self._busy and self._host_waits)
        if not is_alive(self._worker):  # it may be no child of this process, where orphans cannot be adopted
            self._replace_dead_worker(exit_code(self._worker))
        elif excess:
            self._stop(excess)
        elif self._busy and self._host_waits and (text := self._live_prints.take()):
            write_all(self._to_host, pack("printed", text))

    def _restart(self) -> None:
        """Replace the worker with one that is no forked copy, and has no variables."""
        self._snapshot = _FRESH
        self._tell_host(pack("aborted", {"kept": self._restore()}))

    def _abort(self) -> None:
        """The host gives up the current command, even if its result is already on the way."""
        kept = self._withdraw() if self._held is not None else self._report is not None or self._restore()
        self._tell_host(pack("aborted", {"logs": self._collect_logs(), "kept": kept}))
        if not kept:
            sys.exit()

    def _withdraw(self) -> bool:
        """Drop a command that never began. A large worker may be slow to fork; one that is stuck there is lost."""
        self._held, deadline = None, time.monotonic() + _FORK_SECONDS
        while self._next_snapshot is None and time.monotonic() < deadline:
            self._handle_events(deadline)
        return self._next_snapshot is not None

    def _stop(self, reason: str) -> None:
        was_busy = self._busy
        if not was_busy:  # the last command has been accepted, so only the snapshot after it will do
            self._snapshot = self._next_snapshot or RestorePoint(0)
        kept = self._restore()
        if was_busy:
            self._report = pack("stopped", {"reason": reason, "logs": self._collect_logs(), "kept": kept})
            if self._host_waits:
                self._tell_host(self._report)
        else:
            self._prints.write(f"[Background work was stopped between blocks. {reason}]\n")
        if not kept:
            sys.exit()
        self._begin_command()

    def _restore(self) -> bool:
        """Replace the worker with its snapshot. Returns False if there is none."""
        alive = self._family.kill(spare=self._snapshot.pid)
        self._tunnel.reset()  # the snapshot holds copies of sockets whose streams have moved on
        self._limits.restart()
        self._limits.quota.prune_if_exceeded()
        for descriptor in (self._pipes.worker_in, self._pipes.from_worker):
            while select.select([descriptor], [], [], 0)[0]:
                os.read(descriptor, CHUNK_BYTES)
        self._worker_lines, self._busy = LineBuffer(), False
        (pid, frames), takes_over = self._snapshot, self._snapshot != _FRESH
        self._snapshot, self._next_snapshot = (RestorePoint(0), None) if takes_over else (_FRESH, _FRESH)
        self._send_to_worker(frames + redo.END if takes_over else b"")
        if pid == redo.NO_FORK:
            self._sockets.forget_unconnected()
            fresh = NewWorker(self._pipes)
            fresh.configure({**self._settings, "takes_over": takes_over})
            self._take_on(fresh)
            return True
        self._worker = pid
        if alive:
            os.write(self._pipes.waker, b"!")
        return alive


def _owner_of(root: str) -> bytes | None:
    with suppress(OSError), open(os.path.join(root, "owner"), "rb") as file:
        return file.read()
    return None


def _remove_root(root: str, owner: bytes | None) -> None:
    """A process that resumes the run takes the same name, perhaps already has, and must not lose its files."""
    if os.path.exists(os.path.join(root, "keep")) or _owner_of(root) != owner:
        return
    with suppress(OSError):
        os.rename(root, aside := f"{root}-{os.getpid()}")
        root = aside
    remove_tree(root)
