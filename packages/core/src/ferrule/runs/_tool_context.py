"""What a tool can do within the run that calls it: read its call's key, ask a model, and ask the user."""

from __future__ import annotations

from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, TypeVar

from ferrule.errors import (
    BudgetExceeded,
    ConfigurationError,
    ModelAccessError,
    RunPaused,
    StoreError,
)
from ferrule.flow import Flow, _sync
from ferrule.messages import ChatMessage
from ferrule.models import ModelRequest
from ferrule.runs._journal import Journal
from ferrule.runs._review import ask_question
from ferrule.snapshots import blob_digest
from ferrule.stores._records import CallRecord, DecisionRecord, PauseRecord, ReplyRecord
from ferrule.tools import Tool

if TYPE_CHECKING:
    from ferrule.runs._run import Run

T = TypeVar("T")


@dataclass
class ToolContext:
    """`failure` ends the run, even if the tool catches it."""

    run: Run
    tool: Tool
    key: str
    identity: CallRecord
    failure: BaseException | None = None
    _numbers: defaultdict[str, count[int]] = field(default_factory=lambda: defaultdict(lambda: count(1)))

    def next_key(self, kind: str) -> str:
        return f"{self.key}.{kind}{next(self._numbers[kind])}"

    def complete(self, flow: Flow[T]) -> T:
        try:
            return _sync.complete(flow)
        except (BudgetExceeded, ModelAccessError, RunPaused, StoreError) as error:
            self.failure = error
            raise


current_call: ContextVar[ToolContext | None] = ContextVar("current_call", default=None)


def idempotency_key() -> str | None:
    """For a tool: a key that is the same on every attempt at this call, and for no other. None outside a run."""
    if (call := current_call.get()) is None:
        return None
    run = call.run
    return blob_digest(f"{run.top.nonce} {run.id} {run.call_id(call.key).partition('#')[0]}".encode())[:32]


def ask_model(request: ModelRequest) -> ChatMessage:
    """For a tool: make a request that the run counts, limits, traces and records like its own. It blocks."""
    call = _current("ask_model")
    run = call.run
    # By content, since a tool's threads may ask in another order when it is called again.
    content = [[message.dict() for message in request.messages], request.response_format]
    key = call.next_key(f"model.{run.journal.digest(content)}.")
    reply = call.complete(run.ask(request, key))
    if not run.recorded(key, ReplyRecord):
        run.session.monitor.add(reply.token_usage)
    return reply


def ask_user(question: str) -> str:
    """For a tool: the user's answer, from the approver. It blocks, and raises `ToolDenied` if there is none.

    Without an approver a stored run pauses. On resume the tool is called again from its start, and gets the answers.
    """
    call = _current("ask_user")
    return call.complete(ask_question(call.run, call.tool, question, call.next_key("question"), call.identity))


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
