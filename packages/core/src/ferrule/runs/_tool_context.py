"""What a tool can do within the run that calls it: read its call's key, ask a model, and ask the user."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule.errors import (
    BudgetExceeded,
    ConfigurationError,
    ModelAccessError,
    RunPaused,
    StoreError,
)
from ferrule.flow import Call, CancelToken, Flow, _sync, current_stop
from ferrule.messages import ChatMessage
from ferrule.models import ModelRequest
from ferrule.runs._journal import Journal
from ferrule.runs._model_call import call_model
from ferrule.runs._review import ask_question
from ferrule.snapshots import blob_digest
from ferrule.stores._records import CallRecord, DecisionRecord, PauseRecord, ReplyRecord

if TYPE_CHECKING:
    from ferrule.runs._run import Run

T = TypeVar("T")


@dataclass
class ToolContext:
    """`failure` ends the run, even if the tool catches it. `seconds` is the call's time limit."""

    run: Run
    key: str
    identity: CallRecord
    failure: BaseException | None = None
    seconds: float | None = None
    _clock: ExitStack = field(default_factory=ExitStack)
    _numbers: defaultdict[str, count[int]] = field(default_factory=lambda: defaultdict(lambda: count(1)))

    def call(self, making: Call) -> Flow[Any]:
        """Make the call with this context."""
        making.context.run(current_call.set, self)
        try:
            with nullcontext() if self.seconds is None else self._time_limit(making):
                return (yield from making)
        finally:
            if self.failure:
                raise self.failure from None

    @contextmanager
    def waiting_for_the_user(self) -> Iterator[None]:
        """The time limit starts afresh afterwards."""
        self._clock.close()
        try:
            yield
        finally:
            self._start_clock(current_stop.get())

    def next_key(self, kind: str) -> str:
        return f"{self.key}.{kind}{next(self._numbers[kind])}"

    def complete(self, flow: Flow[T]) -> T:
        try:
            return _sync.complete(flow)
        except (BudgetExceeded, ModelAccessError, RunPaused, StoreError) as error:
            self.failure = error
            raise

    @contextmanager
    def _time_limit(self, making: Call) -> Iterator[None]:
        with making.stop.child() as making.stop, self._clock:
            making.context.run(current_stop.set, making.stop)
            self._start_clock(making.stop)
            yield

    def _start_clock(self, stop: CancelToken | None) -> None:
        if stop and self.seconds is not None:
            late = TimeoutError(f"it did not finish within {self.seconds:g} seconds, and may still take effect")
            self._clock.enter_context(stop.deadline(self.seconds, late))


current_call: ContextVar[ToolContext | None] = ContextVar("current_call", default=None)


def idempotency_key() -> str | None:
    """For a tool: a key that is the same on every attempt at this call, and for no other. None outside a run."""
    if (call := current_call.get()) is None:
        return None
    run = call.run
    return blob_digest(f"{run.top.nonce} {run.id} {run.call_id(call.key).partition('#')[0]}".encode())[:32]


def ask_model(request: ModelRequest) -> ChatMessage:
    """For a tool: make a request that the run counts, limits, traces and records like its own. It blocks.

    The request is never shortened: one that is too long raises `ContextOverflowError`.
    """
    call = _current("ask_model")
    run = call.run
    # By content, since a tool's threads may ask in another order when it is called again.
    content = [[message.dict() for message in request.messages], request.response_format]
    key = call.next_key(f"model.{run.journal.digest(content)}.")
    reply = call.complete(call_model(run, request, key, None, stream=False))
    if not run.recorded(key, ReplyRecord):
        run.session.monitor.add(reply.token_usage)
    return reply


def ask_user(question: str) -> str:
    """For a tool: the user's answer, from the approver. It blocks, and raises `ToolDenied` if there is none.

    Without an approver a stored run pauses. On resume the tool is called again from its start, and gets the answers.
    """
    call = _current("ask_user")
    with call.waiting_for_the_user():
        return call.complete(ask_question(call.run, question, call.next_key("question"), call.identity))


def waits_for_an_answer(journal: Journal, key: str) -> bool:
    """Whether the call stopped at `ask_user`, and so expects to be made again."""
    answers = (f"{key}.question{number}.answer" for number in count(1))
    unanswered = next(name for name in answers if not journal.get(DecisionRecord.kind, name))
    return bool(journal.get(PauseRecord.kind, unanswered))


def _current(function: str) -> ToolContext:
    if (call := current_call.get()) is None:
        raise ConfigurationError(
            f"{function} works only in a tool that an agent is calling. On a thread that the tool starts, call it "
            "through contextvars.copy_context().run."
        )
    return call
