"""The host's side of the calls that a block makes. Several may be open at once, and each has a number."""

import builtins
import re
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from ferrule.errors import AgentToolExecutionError
from ferrule.executors import CallsPending, HostCall, PendingResult, describe_exception
from ferrule.utils import truncate_content
from ferrule_sandbox._handles import HostCodec
from ferrule_sandbox._snapshots import Snapshots
from ferrule_sandbox._steps import Reply, Service, Step, Stopped, invalid_frame
from ferrule_sandbox.guest.interpreter.proxies import host_exception
from ferrule_sandbox.guest.wire import BATCH_BYTES, Attached, pack

# Each sandbox has its own, and a path there means the same file in any of them.
SCRATCH_DIRECTORY = re.compile(r"/ferrule-\w{1,40}/scratch\b")

FINISH = pack("finish")
MAX_OPEN_CALLS = 10_000

# The worker cannot send a new call while the host waits, so the waits start short and grow while nothing happens.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.002, 0.25

_Repeat = Callable[[list[Any], float], object]


@dataclass
class Calls:
    """`services` are those that tools have used in the sandbox since the last reply."""

    step: Step
    codec: HostCodec
    tools: dict[str, Callable[..., Any]]
    snapshots: Snapshots
    services: list[Service] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.open: dict[int, Reply] = {}
        self._earlier = deque(self.step.replies or ())  # of a worker that was lost
        self._latest_news = time.monotonic()

    def note_news(self) -> None:
        self._latest_news = time.monotonic()

    def answer(self, new: Any, has_threads: bool, repeat: _Repeat) -> Generator[HostCall | CallsPending, Any, bytes]:
        """The frame with the outcomes that there are, after a short wait if there are none. `repeat` uses a service."""
        for call in new:
            match call:
                case [int(number), target, arguments] if number not in self.open and len(self.open) < MAX_OPEN_CALLS:
                    self.open[number] = yield from self._begin(target, arguments, has_threads, repeat)
                    self.note_news()
                case _:
                    raise invalid_frame()
        if not self.open:
            raise invalid_frame()
        is_live = not (self.step.answer or self.step.command.get("replayed"))
        if is_live and any(each.frame is None for each in self.open.values()):
            wait = min(max((time.monotonic() - self._latest_news) / 8, _SHORTEST_WAIT), _LONGEST_WAIT)
            yield CallsPending(0 if any(each.frame for each in self.open.values()) else wait)
            for reply in self.open.values():
                self._settle(reply)
        return self._outcomes()

    def _begin(
        self, target: Any, arguments: Any, has_threads: bool, repeat: _Repeat
    ) -> Generator[HostCall, Any, Reply]:
        if self.step.answer:
            return Reply(frame=FINISH)
        reply = Reply()
        if self.step.replies is not None:
            text = SCRATCH_DIRECTORY.sub("/scratch", repr((target, arguments)))
            reply.digest = blake2b(text.encode(errors="replace"), digest_size=16).digest()
            if self._earlier or self.step.command.get("replayed"):
                reply = self._recorded(reply.digest, has_threads)
                for service, seconds in reply.services:
                    repeat(service, seconds)
                return reply
            self.step.replies.append(reply)
        try:
            call = self._host_call(target, arguments)
            call.has_threads, reply.is_answer = has_threads, call.is_tool and call.name == "final_answer"
            result = yield call
            reply.result = result if isinstance(result, PendingResult) else PendingResult(True, result)
        except Stopped:
            raise
        except Exception as error:
            reply.result = PendingResult(True, error=error)
        self._settle(reply)
        return reply

    def _recorded(self, digest: bytes, has_threads: bool) -> Reply:
        index = next((index for index, each in enumerate(self._earlier) if each.digest == digest), None)
        if index is None or (index and not has_threads):
            raise Stopped("When the code was run again in a new sandbox, it made a different call than before.")
        reply = self._earlier[index]
        del self._earlier[index]
        return reply

    def _settle(self, reply: Reply) -> None:
        """Make its frame, once the host has an outcome."""
        if not (result := reply.result) or not result.is_done:
            return
        reply.result, reply.services, self.services = None, self.services, []
        try:
            reply.frame = raise_frame(result.error) if result.error else self._returned(result.value, reply.is_answer)
        except Exception as error:
            reply.frame = raise_frame(error)

    def _returned(self, value: Any, is_answer: bool) -> bytes:
        if is_answer:
            self.step.answer.append(value)
            return FINISH
        if isinstance(tree := self.codec.encode(value), Attached):  # perhaps too large for a record
            self.snapshots.require_checkpoint()
        return pack("return", tree)

    def _outcomes(self) -> bytes:
        if self.step.answer or any(reply.frame == FINISH for reply in self.open.values()):
            self.open.clear()
            return FINISH
        parts: list[bytes] = []
        size = 0
        for number, frame in [(number, reply.frame) for number, reply in self.open.items() if reply.frame]:
            size += len(frame)
            if parts and size > BATCH_BYTES:
                break
            parts.append(b"[%d,%b]" % (number, frame[:-1]))
            del self.open[number]
            self.note_news()
        return b'["outcomes",[%b]]\n' % b",".join(parts)

    def _host_call(self, target: Any, arguments: Any) -> HostCall:
        match target, self.codec.decode(arguments):
            case ["tool", str(name)], [list(args), dict(kwargs)] if name in self.tools:
                return HostCall(name, self.tools[name], tuple(args), kwargs)
            case ["call" | "get" | "set" as kind, int(number), str(name)], [list(args), dict(kwargs)]:
                return self.codec.operation(kind, number, name, tuple(args), kwargs)
        raise invalid_frame()


def exception_for_code(error: BaseException) -> BaseException:
    """What a tool's failure looks like inside code: the gate's message, under the name and base of its cause."""
    return host_exception(*_describe(error))


def raise_frame(error: BaseException) -> bytes:
    return pack("raise", _describe(error))


def _describe(error: BaseException) -> tuple[str, str, str, dict[str, Any]]:
    original = error.__cause__ if isinstance(error, AgentToolExecutionError) and error.__cause__ else error
    kinds = type(original).__mro__
    base = next(kind for kind in kinds if getattr(builtins, kind.__name__, None) is kind)
    name = base.__name__ if issubclass(base, Exception) and not issubclass(base, BaseExceptionGroup) else "Exception"
    message = str(error).replace(f" failed with {kinds[0].__name__}:", " failed:", 1)  # a traceback names the type
    return kinds[0].__name__, name, truncate_content(message), describe_exception(original)
