"""One command's conversation with a worker."""

import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ferrule.errors import ExecutionTimeoutError, InterpreterError, ReplayStopped
from ferrule.executors import CallsPending, HostCall, Printed, ReplayEntries
from ferrule_sandbox._calls import FINISH, Calls, raise_frame
from ferrule_sandbox._channel import Channel, WorkerLost
from ferrule_sandbox._handles import HostCodec
from ferrule_sandbox._snapshots import Snapshots
from ferrule_sandbox._steps import Step, Stopped, rubbish
from ferrule_sandbox.guest.replay.recorder import DIVERGED
from ferrule_sandbox.guest.wire import SerializationError, pack

News: TypeAlias = HostCall | CallsPending | ReplayEntries | Printed

_UNWIND_SECONDS = 2.0
_MAX_TAPE_BYTES = 32 << 20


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
    """`is_waiting` while the code waits for a call: only then can `serve` be used."""

    channel: Channel
    step: Step
    codec: HostCodec
    tools: dict[str, Callable[..., Any]]
    snapshots: Snapshots
    interrupted: Callable[[], bool]
    is_waiting: bool = False
    _tape_bytes: int = 0
    _serving: threading.Lock = field(default_factory=threading.Lock)
    _failure: BaseException | None = None
    _calls: Calls = field(init=False)

    def run(self) -> Generator[News, Any, dict[str, Any]]:
        """Returns the result frame's body. Raises `Stopped` or `WorkerLost`."""
        step = self.step
        log = step.tape and [[*step.tape.entries, *step.recorded], step.tape.finished, step.has_blobs]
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
            verb, body = self._receive(started + clock.remaining, step.timeout)
            clock.remaining -= (spent := time.monotonic() - started)
            step.seconds += spent
            if verb in ("tape", "ask"):
                self._calls.note_news()
            match verb, body:
                case "result", dict():
                    return dict(body)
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
                    raise rubbish()

    def serve(self, service: list[Any], seconds: float, repeat: bool) -> dict[str, Any]:
        """Call a service in the middle of the block. If that has to be stopped, so is the block, once it goes on."""
        with self._serving:
            try:
                if self.is_waiting and not self._failure:
                    self._calls.services += [(service, seconds)] if repeat else []
                    return self._converse(service, seconds)
            except BaseException as error:
                self._failure = error
                if not isinstance(error, Stopped | WorkerLost):
                    raise
            return {"error": str(self._failure or "The block has gone on.")}

    def _converse(self, service: list[Any], seconds: float) -> dict[str, Any]:
        deadline = time.monotonic() + seconds
        self.channel.send(pack("service", service))
        while True:
            match self._receive(deadline, seconds):
                case "served", dict(result):
                    return result
                case "ask", [topic, question]:
                    self.channel.send(self._answer(topic, question))
                case "printed", _:
                    pass
                case _:
                    raise rubbish()

    def store(self, entries: Any) -> Generator[ReplayEntries, Any, None]:
        if not (isinstance(entries, list) and all(isinstance(entry, list) and entry for entry in entries)):
            raise rubbish()
        self._tape_bytes += len(repr(entries)) if entries else 0
        if self._tape_bytes > _MAX_TAPE_BYTES:
            raise Stopped("The code read or changed too many files for one block of a stored run: do less at a time.")
        if entries and self.step.tape:
            if self.step.replies is not None:
                self.step.recorded += entries
            if self.step.yields_tape:
                yield ReplayEntries(entries)

    def _receive(self, deadline: float, seconds: float | None) -> tuple[str, Any]:
        try:
            frame = self.channel.receive(deadline, self.interrupted)
            if frame and frame[0] == "logs":
                self.step.logs = str(frame[1])
                frame = self.channel.receive(deadline + 1, self.interrupted)
        except SerializationError as error:
            raise rubbish() from error
        if self.interrupted():
            raise Stopped("The code was interrupted.")
        if frame is None:
            raise Stopped(f"The code ran past its time limit of {seconds} seconds.", ExecutionTimeoutError)
        if frame[0] == "stopped" and isinstance(frame[1], dict):
            reason = str(frame[1].get("reason"))
            raise Stopped(reason, ReplayStopped if reason.startswith(DIVERGED) else InterpreterError, frame[1])
        return frame

    def _answer(self, topic: Any, question: Any) -> bytes:
        if topic not in ("bulk", "blobs"):
            raise rubbish()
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
        return frame


def _begins_transfer(question: Any) -> bool:
    return isinstance(question, list) and question[:1] == ["begin"]
