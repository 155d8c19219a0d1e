"""One command's conversation with a worker."""

import builtins
import re
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, TypeAlias

from ferrule.errors import AgentToolExecutionError, ExecutionTimeoutError, InterpreterError, ReplayStopped
from ferrule.executors import CallTooEarly, HostCall, Printed, ReplayEntries, ReplayLog
from ferrule.utils import truncate_content
from ferrule_sandbox._channel import Channel, WorkerLost
from ferrule_sandbox._handles import HostCodec
from ferrule_sandbox._snapshots import Snapshots
from ferrule_sandbox.guest.interpreter.proxies import host_exception
from ferrule_sandbox.guest.replay.recorder import DIVERGED
from ferrule_sandbox.guest.wire import Attached, SerializationError, pack

# Each sandbox has its own, and a path there means the same file in any of them.
SCRATCH_FOLDER = re.compile(r"/ferrule-\w{1,40}/scratch\b")

News: TypeAlias = HostCall | ReplayEntries | Printed

_UNWIND_SECONDS = 2.0
_MAX_TAPE_BYTES = 32 << 20
_FINISH, _LATER = pack("finish"), pack("later")


@dataclass
class Step:
    """A command, and all that is needed to repeat it without the host's help."""

    command: dict[str, Any]
    timeout: float | None
    tape: ReplayLog | None = None
    yields_tape: bool = False
    has_blobs: bool = False
    transfer_seconds: float = 0.0  # for large values, beside `timeout`
    replies: list["Reply"] | None = None  # None if they are not kept
    answer: list[Any] = field(default_factory=list)
    logs: str = ""
    recorded: list[Any] = field(default_factory=list)  # replay entries since, if `replies` are kept
    seconds: float = 0.0  # that the worker has spent on it


@dataclass
class Reply:
    """To the call with this digest. `services` are those that the tool used in the sandbox meanwhile."""

    digest: bytes
    services: list[tuple[list[Any], float]]
    frame: bytes


class Stopped(Exception):
    """The command did not reach its end. `report` is the supervisor's, if it has already undone the command."""

    def __init__(
        self, reason: str, kind: type[InterpreterError] = InterpreterError, report: dict[str, Any] | None = None
    ) -> None:
        super().__init__(reason)
        self.kind = kind
        self.report = report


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
    _calls: int = 0
    _tape_bytes: int = 0
    _services: list[tuple[list[Any], float]] = field(default_factory=list)
    _serving: threading.Lock = field(default_factory=threading.Lock)
    _failure: BaseException | None = None

    def run(self) -> Generator[News, Any, dict[str, Any]]:
        """Returns the result frame's body. Raises `Stopped` or `WorkerLost`."""
        step = self.step
        log = step.tape and [[*step.tape.entries, *step.recorded], step.tape.finished, step.has_blobs]
        try:
            frame = pack("command", step.command | ({"tape": log} if log else {}))
        except SerializationError as error:
            raise Stopped(f"The block and its variables cannot be sent. {error}", report={"kept": True}) from error
        self.snapshots.note_command()
        remaining, allowance = step.timeout or float("inf"), step.transfer_seconds
        while True:
            started = time.monotonic()
            if frame:
                self.channel.send(frame)
            verb, body = self._receive(started + remaining, step.timeout)
            remaining -= (spent := time.monotonic() - started)
            step.seconds += spent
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
                        remaining, allowance = remaining + refund, allowance - refund
                    frame = self._answer(topic, question)
                case "call", [target, arguments, entries, has_threads]:
                    yield from self.store(entries)
                    frame = yield from self._reply(target, arguments, bool(has_threads))
                    if frame == _FINISH:
                        remaining = min(remaining, _UNWIND_SECONDS)
                case _:
                    raise _rubbish()

    def serve(self, service: list[Any], seconds: float, repeat: bool) -> dict[str, Any]:
        """Call a service in the middle of the block. If that has to be stopped, so is the block, once it goes on."""
        with self._serving:
            try:
                if self.is_waiting and not self._failure:
                    self._services += [(service, seconds)] if repeat else []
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
                    raise _rubbish()

    def store(self, entries: Any) -> Generator[ReplayEntries, Any, None]:
        if not (isinstance(entries, list) and all(isinstance(entry, list) and entry for entry in entries)):
            raise _rubbish()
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
            raise _rubbish() from error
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
            raise _rubbish()
        try:
            return pack("return", (self.codec if topic == "bulk" else self.snapshots).answer(question))
        except SerializationError as error:
            return _raise_frame(error)

    def _reply(self, target: Any, arguments: Any, has_threads: bool) -> Generator[HostCall, Any, bytes]:
        replies = self.step.replies
        if replies is None:
            return (yield from self._call(target, arguments, has_threads))
        call = SCRATCH_FOLDER.sub("/scratch", repr((target, arguments)))
        digest = blake2b(call.encode(errors="replace"), digest_size=16).digest()
        if self._calls == len(replies) and not self.step.command.get("replayed"):
            frame = yield from self._call(target, arguments, has_threads)
            if frame != _LATER:
                replies.append(Reply(digest, self._services, frame))
                self._calls += 1
            return frame
        if self._calls == len(replies) or (reply := replies[self._calls]).digest != digest:
            raise Stopped("When the code was run again in a new sandbox, it made a different call than before.")
        for service, seconds in reply.services:
            self._converse(service, seconds)
        self._calls += 1
        return reply.frame

    def _call(self, target: Any, arguments: Any, has_threads: bool) -> Generator[HostCall, Any, bytes]:
        self._services = []
        if self.step.answer:
            return _FINISH
        try:
            call = self._host_call(target, arguments)
        except (SerializationError, AttributeError) as error:
            return _raise_frame(error)
        call.has_threads, self.is_waiting = has_threads, True
        try:
            frame = self._returned(call, (yield call))
        except CallTooEarly:
            frame = _LATER
        except Exception as error:
            frame = _raise_frame(error)
        finally:
            with self._serving:
                self.is_waiting = False
        if self._failure:
            raise self._failure
        return frame

    def _returned(self, call: HostCall, result: Any) -> bytes:
        if call.is_tool and call.name == "final_answer":
            self.step.answer.append(result)
            return _FINISH
        if isinstance(tree := self.codec.encode(result), Attached):  # perhaps too large for a record
            self.snapshots.require_checkpoint()
        return pack("return", tree)

    def _host_call(self, target: Any, arguments: Any) -> HostCall:
        match target, self.codec.decode(arguments):
            case ["tool", str(name)], [list(args), dict(kwargs)] if name in self.tools:
                return HostCall(name, self.tools[name], tuple(args), kwargs)
            case ["call" | "get" | "set" as kind, int(number), str(name)], [list(args), dict(kwargs)]:
                return self.codec.operation(kind, number, name, tuple(args), kwargs)
        raise _rubbish()


def _begins_transfer(question: Any) -> bool:
    return isinstance(question, list) and question[:1] == ["begin"]


def _rubbish() -> Stopped:
    return Stopped("The code wrote something to the sandbox's wire that is not a valid frame.")


def exception_for_code(error: BaseException) -> BaseException:
    """What a tool's failure looks like inside code: the gate's message, under the name and base of its cause."""
    return host_exception(*_describe(error))


def _raise_frame(error: BaseException) -> bytes:
    return pack("raise", _describe(error))


def _describe(error: BaseException) -> tuple[str, str, str]:
    original = error.__cause__ if isinstance(error, AgentToolExecutionError) and error.__cause__ else error
    kinds = type(original).__mro__
    base = next(kind for kind in kinds if getattr(builtins, kind.__name__, None) is kind)
    name = base.__name__ if issubclass(base, Exception) and not issubclass(base, BaseExceptionGroup) else "Exception"
    message = str(error).replace(f" failed with {kinds[0].__name__}:", " failed:", 1)  # a traceback names the type
    return kinds[0].__name__, name, truncate_content(message)
