"""What a run asks of the person: an answer, or a decision on an action or a plan, which they may edit first."""

import json
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ferrule.approvals import ActionRequest, Verdict
from ferrule.errors import ConfigurationError, InexactResume
from ferrule.utils import printable
from ferrule_cli import editable_arguments
from ferrule_ui_gradio import _markup as markup


@dataclass
class Question:
    """A reply names the `id`, so a second click cannot answer the next one.

    Attributes:
        text: What the person may edit; None if there is nothing.
        request: None for a plan or a loss.
        others: The requests that wait at the same time.
        go_on: For a loss: does the work again, now with leave to be inexact.
    """

    title: str
    text: str | None
    request: ActionRequest | None = None
    others: Sequence[ActionRequest] = ()
    detail: str = ""
    choices: tuple[str, str] = ("Approve", "Deny")
    go_on: Callable[[], object] | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    is_awaited: bool = False  # by a running thread; otherwise the run has paused
    verdict: Verdict | None = None
    settled: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def about_plan(cls, plan: str) -> Self:
        return cls("Follow this plan?", printable(plan))

    @classmethod
    def about_loss(cls, error: InexactResume, go_on: Callable[[], object]) -> Self:
        detail = (
            f"This conversation cannot be brought back exactly, so results may differ. Lost: {', '.join(error.lost)}."
        )
        return cls("Go on anyway?", None, detail=detail, choices=("Go on anyway", "Cancel"), go_on=go_on)

    @classmethod
    def about_action(cls, request: ActionRequest, *others: ActionRequest) -> Self:
        asker = f" for {' / '.join(request.path)}" if request.path else ""
        if request.kind == "question":
            question = cls(f"A question{asker}", "", request, others, str(request), ("Answer", "Decline"))
        elif request.kind == "code":
            question = cls(f"Run this code{asker}?", printable(str(request)), request, others, request.reason)
        elif request.kind == "connection":
            question = cls(f"Allow {request}{asker}?", None, request, others, request.reason)
        else:
            text = printable(json.dumps(_editable(request), indent=2, ensure_ascii=False))
            question = cls(f"Call {request.tool_name}{asker}?", text, request, others, request.reason)
        question.id = " ".join(each.id for each in (request, *others)) or question.id  # the same after a restart
        return question

    @property
    def wants_answer(self) -> bool:
        return self.request is not None and self.request.kind == "question"

    @property
    def decidable_together(self) -> Sequence[ActionRequest]:
        """The others, unless one of all wants an answer."""
        return () if self.wants_answer or any(each.kind == "question" for each in self.others) else self.others

    @property
    def heading(self) -> str:
        """Arguments that cannot be edited are shown here, whole: nobody should approve what they cannot see."""
        parts = [
            markup.tag("strong", markup.text(self.title)),
            markup.tag("div", markup.text(self.detail), kind="said"),
        ]
        if self.request:
            editable = editable_arguments(self.request.arguments)
            if fixed := {name: value for name, value in self.request.arguments.items() if name not in editable}:
                call = str(ActionRequest(self.request.tool_name, fixed))
                parts.append(markup.tag("pre", markup.text(call), kind="output"))
        return markup.block(*parts, kind="question")

    @property
    def list_of_others(self) -> str:
        lines = (": ".join(filter(None, [" / ".join(each.path), each.reason, str(each)])) for each in self.others)
        listed = (markup.tag("pre", markup.text(line), kind="output") for line in lines)
        return markup.block(markup.tag("strong", markup.text("Also waiting")), *listed, kind="others")

    def approval(self, edited: str) -> Verdict:
        """The verdict for the text as the person left it. An edited plan is the argument "plan"."""
        if self.wants_answer:
            if not edited.strip():
                raise ConfigurationError("The answer is empty: write something, or decline.")
            return Verdict.reply(edited.strip())
        if self.text is None or edited.strip() == self.text.strip():
            return Verdict.allow()
        if not edited.strip():
            raise ConfigurationError("The text is empty: write something, or deny.")
        if self.request is None or self.request.kind == "code":
            return Verdict.allow({"code" if self.request else "plan": edited})
        try:
            arguments = json.loads(edited)
        except (ValueError, RecursionError) as error:
            raise ConfigurationError(f"The arguments are not JSON ({error}): correct them, or deny.") from error
        if not isinstance(arguments, dict):
            raise ConfigurationError('The arguments must be a JSON object, such as {"name": "value"}.')
        if missing := [name for name in _editable(self.request) if name not in arguments]:
            raise ConfigurationError(f"An argument can be changed but not removed: put {missing[0]} back, or deny.")
        return Verdict.allow(arguments)


def outcome_of(request: ActionRequest, verdict: Verdict) -> str:
    """A line for the transcript."""
    if request.kind == "question":
        return f"Answered: {verdict.answer}" if verdict else "Declined to answer."
    approved = "Approved with changes" if verdict.arguments else "Approved"
    subject = {"code": "the code", "connection": str(request)}.get(request.kind, request.tool_name)
    return f"{approved if verdict else 'Denied'}{' for the rest of the task' if verdict.always else ''}: {subject}"


def _editable(request: ActionRequest) -> dict[str, Any]:
    return editable_arguments(request.arguments)
