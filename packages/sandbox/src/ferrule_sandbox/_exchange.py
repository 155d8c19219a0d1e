"""One command's conversation with a worker."""

import builtins
import re
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from ferrule.errors import AgentToolExecutionError, ExecutionTimeoutError, InterpreterError
from ferrule.executors import HostCall, ReplayEntries, ReplayLog
from ferrule.utils import truncate_content
from ferrule_sandbox._channel import Channel
from ferrule_sandbox._handles import HostCodec
from ferrule_sandbox.guest.interpreter.proxies import host_exception
from ferrule_sandbox.guest.wire import SerializationError, pack

# Each sandbox has its own, and a repeated call that names a file there is still the same call.
SCRATCH_FOLDER = re.compile(r"/ferrule-\w{1,40}/scratch\b")

_UNWIND_SECONDS = 2.0
_MAX_TAPE_BYTES = 32 << 20
_FINISH = pack("finish")


@dataclass
class Step:
    """A command, and all that is needed to repeat it without the host's help."""

    command: dict[str, Any]
    timeout: float | None
    tape: ReplayLog | None = None
    yields_tape: bool = False
    replies: list[tuple[bytes, bytes]] | None = None  # the digest of each call and its reply; None if not kept
    answer: list[Any] = field(default_factory=list)
    logs: str = ""
    recorded: list[Any] = field(default_factory=list)  # replay entries since, if `replies` are kept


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
    channel: Channel
    step: Step
    codec: HostCodec
    tools: dict[str, Callable[..., Any]]
    interrupted: Callable[[], bool]
    _calls: int = 0
    _tape_bytes: int = 0

    def run(self) -> Generator[HostCall | ReplayEntries, Any, dict[str, Any]]:
        """Returns the result frame's body. Raises `Stopped` or `WorkerLost`."""
        step = self.step
        tape = {"tape": [[*step.tape.entries, *step.recorded], step.tape.finished]} if step.tape else {}
        try:
            frame = pack("command", step.command | tape)
        except SerializationError as error:
            raise Stopped(f"The block and its variables cannot be sent. {error}", report={"kept": True}) from error
        remaining = step.timeout or float("inf")
        while True:
            started = time.monotonic()
            self.channel.send(frame)
            verb, body = self._receive(started + remaining)
            remaining -= time.monotonic() - started
            if verb == "result" and isinstance(body, dict):
                return body
            if verb == "tape":
                yield from self.store(body)
                frame = pack("return")
            elif verb == "ask" and isinstance(body, list) and len(body) == 2:
                frame = self._answer(*body)
            elif verb == "call" and isinstance(body, list) and len(body) == 3:
                yield from self.store(body[2])
                frame = yield from self._reply(body[0], body[1])
                if frame == _FINISH:
                    remaining = min(remaining, _UNWIND_SECONDS)
            else:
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

    def _receive(self, deadline: float) -> tuple[str, Any]:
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
            raise Stopped(f"The code ran past its time limit of {self.step.timeout} seconds.", ExecutionTimeoutError)
        if frame[0] == "stopped" and isinstance(frame[1], dict):
            raise Stopped(str(frame[1].get("reason")), report=frame[1])
        return frame

    def _answer(self, topic: Any, question: Any) -> bytes:
        if topic != "bulk":
            raise _rubbish()
        try:
            return pack("return", self.codec.answer(question))
        except SerializationError as error:
            return _raise_frame(error)

    def _reply(self, target: Any, arguments: Any) -> Generator[HostCall, Any, bytes]:
        replies = self.step.replies
        if replies is None:
            return (yield from self._call(target, arguments))
        call = SCRATCH_FOLDER.sub("/scratch", repr((target, arguments)))
        digest = blake2b(call.encode(errors="replace"), digest_size=16).digest()
        if self._calls == len(replies) and not self.step.command.get("replayed"):
            replies.append((digest, (yield from self._call(target, arguments))))
        if self._calls == len(replies) or replies[self._calls][0] != digest:
            raise Stopped("When the code was run again in a new sandbox, it made a different call than before.")
        self._calls += 1
        return replies[self._calls - 1][1]

    def _call(self, target: Any, arguments: Any) -> Generator[HostCall, Any, bytes]:
        if self.step.answer:
            return _FINISH
        try:
            call = self._host_call(target, arguments)
        except (SerializationError, AttributeError) as error:
            return _raise_frame(error)
        try:
            result = yield call
            if call.is_tool and call.name == "final_answer":
                self.step.answer.append(result)
                return _FINISH
            return pack("return", self.codec.encode(result))
        except Exception as error:
            return _raise_frame(error)

    def _host_call(self, target: Any, arguments: Any) -> HostCall:
        match target, self.codec.decode(arguments):
            case ["tool", str(name)], [list(args), dict(kwargs)] if name in self.tools:
                return HostCall(name, self.tools[name], tuple(args), kwargs)
            case ["call" | "get" | "set" as kind, int(number), str(name)], [list(args), dict(kwargs)]:
                return self.codec.operation(kind, number, name, tuple(args), kwargs)
        raise _rubbish()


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
