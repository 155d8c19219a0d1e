"""What a run asks of the person: a decision on an action or a plan, which they may edit first."""

import json
import secrets
import threading
from dataclasses import dataclass, field
from typing import Any, Self

from ferrule.approvals import ActionRequest, Verdict
from ferrule.errors import ConfigurationError
from ferrule.utils import printable
from ferrule_cli import editable_arguments
from ferrule_ui_gradio import _markup as markup


@dataclass
class Question:
    """With no `request` it is about a plan. A reply names the `id`, so a second click cannot answer the next one."""

    title: str
    text: str
    request: ActionRequest | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    is_awaited: bool = False  # by a running thread; otherwise the run has paused
    verdict: Verdict | None = None
    settled: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def about_plan(cls, plan: str) -> Self:
        return cls("Follow this plan?", printable(plan))

    @classmethod
    def about_action(cls, request: ActionRequest) -> Self:
        asker = f" for {' / '.join(request.path)}" if request.path else ""
        if request.kind == "code":
            return cls(f"Run this code{asker}?", printable(str(request)), request)
        text = printable(json.dumps(_editable(request), indent=2, ensure_ascii=False))
        return cls(f"Call {request.tool_name}{asker}?", text, request)

    @property
    def heading(self) -> str:
        """Arguments that cannot be edited are shown here, whole: nobody should approve what they cannot see."""
        parts = [markup.tag("strong", markup.text(self.title))]
        if self.request:
            parts.append(markup.tag("div", markup.text(self.request.reason)))
            editable = editable_arguments(self.request.arguments)
            if fixed := {name: value for name, value in self.request.arguments.items() if name not in editable}:
                call = str(ActionRequest(self.request.tool_name, fixed))
                parts.append(markup.tag("pre", markup.text(call), kind="output"))
        return markup.block(*parts, kind="question")

    def approval(self, edited: str) -> Verdict:
        """The verdict for the text as the person left it. An edited plan is the argument "plan"."""
        if edited.strip() == self.text.strip():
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


def _editable(request: ActionRequest) -> dict[str, Any]:
    return editable_arguments(request.arguments)
