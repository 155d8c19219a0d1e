"""One command's conversation with a worker."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from ferrule.errors import ExecutionTimeoutError, InterpreterError, ReplayStopped, ToolDenied
from ferrule.events import NetworkConnection
from ferrule.executors import CallsPending, ConnectionRequest, HostCall, Printed, ReplayEntries
from ferrule_sandbox._calls import FINISH, Calls, raise_frame
from ferrule_sandbox._channel import Channel, WorkerLost
from ferrule_sandbox._handles import HostCodec
from ferrule_sandbox._snapshots import Snapshots
from ferrule_sandbox._steps import OnConnection, Step, Stopped, invalid_frame
from ferrule_sandbox.guest.replay.recorder import DIVERGED
from ferrule_sandbox.guest.wire import SerializationError, pack

if TYPE_CHECKING:
    from ferrule_sandbox._connections import Connections

News: TypeAlias = HostCall | CallsPending | ReplayEntries | Printed | ConnectionRequest | NetworkConnection

_UNWIND_SECONDS = 2.0
_MAX_LOG_BYTES = 32 << 20


class _Clock:
    """The time that a command has left. While it waits for calls, only its computing counts."""

    def __init__(self, seconds: float) -> None:
        self.remaining = seconds
        self._mark: tuple[float, float, float] | None = None

    def note_calls(self, cpu_seconds: float, were_open: bool) -> None:
        """`cpu_seconds` is on the worker's word, which can gain it time only while the host is at work for it."""
        now = time.monotonic()
        if self._mark:
            remaining, then, cpu_then = self._mark
            computed = min(max(cpu_seconds - cpu_then, 0), now - then)
            self.remaining = remaining - computed if were_open else min(self.remaining, remaining - computed)
        self._mark = self.remaining, now, cpu_seconds


@dataclass
class Exchange:
    """`is_waiting` while the code waits for a call: only then can `serve` be used.

    It has `connections` if the command runs code under an allow-list. During any other, new connections wait.
    """

    channel: Channel
    step: Step
    codec: HostCodec
    tools: dict[str, Callable[..., Any]]
    snapshots: Snapshots
    interrupted: Callable[[], bool]
    connections: Connections | None = None
    is_waiting: bool = False
    _tools_entries: list[Any] = field(default_factory=list)
    _log_bytes: int = 0
    _serving: threading.Lock = field(default_factory=threading.Lock)
    _failure: BaseException | None = None
    _calls: Calls = field(init=False)

    def run(self) -> Generator[News, Any, dict[str, Any]]:
        """Returns the result frame's body. Raises `Stopped` or `WorkerLost`."""
        step = self.step
        entries, added = self.connections.begin() if self.connections else (step.entries, [])
        yield from self.store(added)
        log = step.replay_log and [entries, step.replay_log.finished, step.has_blobs]
        try:
            frame = pack("command", step.command | ({"tape": log} if log else {}))
        except SerializationError as error:
            raise Stopped(f"The block and its variables cannot be sent. {error}", report={"kept": True}) from error
        self.snapshots.note_command()
        self._calls = Calls(step, self.codec, self.tools, self.snapshots)
        clock, allowance = _Clock(step.timeout or float("inf")), step.transfer_seconds
        while True:
            started = time.monotonic()
            if frame:
                self.channel.send(frame)
            verb, body = self._receive(started + clock.remaining, step.timeout, self.connections)
            clock.remaining -= (spent := time.monotonic() - started)
            step.seconds += spent
            if verb in ("tape", "ask"):
                self._calls.note_news()
            match verb, body:
                case "result", dict():
                    return dict(body)
                case "connections", _ if self.connections:
                    frame = b""
                    yield from self._settle_connections(self.connections)
                case "printed", str():
                    frame = b""
                    if self.snapshots.is_attached and "watch" in step.command and not step.command.get("replayed"):
                        yield Printed(body)
                case "tape", _:
                    yield from self.store(body)
                    frame = pack("return")
                case "ask", [topic, question]:
                    if topic == "bulk" and not _begins_transfer(question):  # so no code ran since the last frame
                        refund = min(spent, allowance)
                        clock.remaining, allowance = clock.remaining + refund, allowance - refund
                    frame = self._answer(topic, question)
                case "calls", [list(new), entries, bool(has_threads), int() | float() as cpu_seconds]:
                    if has_threads:
                        clock.note_calls(cpu_seconds, bool(self._calls.open))
                    yield from self.store(entries)
                    if (frame := (yield from self._serve_calls(new, has_threads))) == FINISH:
                        clock = _Clock(min(clock.remaining, _UNWIND_SECONDS))
                case _:
                    raise invalid_frame()

    def serve(
        self, service: list[Any], seconds: float, repeat: bool, on_connection: OnConnection | None
    ) -> dict[str, Any]:
        """Call a service in the middle of the block. If that has to be stopped, so is the block, once it goes on."""
        with self._serving:
            try:
                if self.is_waiting and not self._failure:
                    self._calls.services += [(service, seconds)] if repeat else []
                    return self._converse(service, seconds, on_connection)
            except BaseException as error:
                self._failure = error
                if not isinstance(error, Stopped | WorkerLost):
                    raise
            return {"error": str(self._failure or "The block has gone on.")}

    def _converse(
        self, service: list[Any], seconds: float, on_connection: OnConnection | None = None
    ) -> dict[str, Any]:
        deadline = time.monotonic() + seconds
        connections = self.connections if service[0] == "call_function" else None
        self.channel.send(pack("service", service))
        while True:
            match self._receive(deadline, seconds, connections):
                case "served", dict(result):
                    return result
                case "connections", _ if connections:
                    started = time.monotonic()
                    self._tools_entries += connections.settle_for_tool(on_connection or deny_connection)
                    deadline += time.monotonic() - started
                case "ask", [topic, question]:
                    self.channel.send(self._answer(topic, question))
                case "printed", _:
                    pass
                case _:
                    raise invalid_frame()

    def with_notes(self, logs: str) -> str:
        """The prints, and then why connections failed: a program or a library may keep that to itself."""
        notes = [f"[Network: {note}]\n" for note in self.connections.notes] if self.connections else []
        return "".join([logs, "\n" if notes and logs and not logs.endswith("\n") else "", *notes])

    def store(self, entries: Any) -> Generator[ReplayEntries, Any, None]:
        if not (isinstance(entries, list) and all(isinstance(entry, list) and entry for entry in entries)):
            raise invalid_frame()
        self._log_bytes += len(repr(entries)) if entries else 0
        if self._log_bytes > _MAX_LOG_BYTES:
            raise Stopped("The code read or changed too many files for one block of a stored run: do less at a time.")
        if entries and self.step.replay_log:
            if self.step.replies is not None:
                self.step.recorded += entries
            if self.step.yields_entries:
                yield ReplayEntries(entries)

    def _settle_connections(self, connections: Connections) -> Generator[News, Any, None]:
        self.snapshots.require_checkpoint()  # a replay would get no connection
        if self.step.on_connection:
            connections.settle_for_tool(self.step.on_connection)
        else:
            yield from connections.settle(self.store)

    def _receive(self, deadline: float, seconds: float | None, connections: Connections | None) -> tuple[str, Any]:
        """A frame, or "connections" if those have news."""

        def have_news() -> bool:
            return bool(connections and connections.have_news)

        try:
            frame = self.channel.receive(deadline, lambda: self.interrupted() or have_news())
            if frame and frame[0] == "logs":
                self.step.logs = str(frame[1])
                frame = self.channel.receive(deadline + 1, self.interrupted)
        except SerializationError as error:
            raise invalid_frame() from error
        if self.interrupted():
            raise Stopped("The code was interrupted.")
        if frame is None and have_news() and time.monotonic() < deadline:
            return "connections", None
        if frame is None:
            raise Stopped(f"The code ran past its time limit of {seconds} seconds.", ExecutionTimeoutError)
        if frame[0] == "stopped" and isinstance(frame[1], dict):
            reason = str(frame[1].get("reason"))
            raise Stopped(reason, ReplayStopped if reason.startswith(DIVERGED) else InterpreterError, frame[1])
        return frame

    def _answer(self, topic: Any, question: Any) -> bytes:
        if topic not in ("bulk", "blobs"):
            raise invalid_frame()
        try:
            return pack("return", (self.codec if topic == "bulk" else self.snapshots).answer(question))
        except SerializationError as error:
            return raise_frame(error)

    def _serve_calls(self, new: list[Any], has_threads: bool) -> Generator[News, Any, bytes]:
        self.is_waiting = True
        try:
            frame = yield from self._calls.answer(new, has_threads, self._converse)
        finally:
            with self._serving:
                self.is_waiting = False
        if self._failure:
            raise self._failure
        entries, self._tools_entries = self._tools_entries, []
        yield from self.store(entries)
        return frame


def deny_connection(news: ConnectionRequest | NetworkConnection) -> None:
    if isinstance(news, ConnectionRequest):
        raise ToolDenied("A tool's work that is being repeated cannot use the network.")


def _begins_transfer(question: Any) -> bool:
    return isinstance(question, list) and question[:1] == ["begin"]
