"""Asking whether an action may go ahead."""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from ferrule._util.text import text_of

__all__ = ["ActionRequest", "Approver", "Verdict"]


@dataclass(frozen=True)
class ActionRequest:
    """An action that needs review or human approval.

    Its `kind` is a tool call; a code block, whose `tool_name` is "python_interpreter" and whose one argument is `code`;
    a `question`, which is answered with `Verdict.reply`; a `connection` from code to a `host` and `port`; or an
    operation on a `handle`, such as "Connection.execute", with `args` and `kwargs` unless it reads an attribute.

    Attributes:
        path: The sub-agents that lead to the one that asks.
        reason: Why a reviewer wants a person to decide, if it said.
        id: Names the request that a stored run waits at, for `resume(request_id=...)`.
    """

    tool_name: str
    arguments: dict[str, Any]
    kind: Literal["tool", "code", "question", "connection", "handle"] = "tool"
    path: tuple[str, ...] = ()
    run_id: str = ""
    reason: str = ""
    id: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        return self.tool_name

    def __str__(self) -> str:
        if self.kind == "connection":
            return f"a connection to {self.arguments['host']}:{self.arguments['port']}"
        if self.kind in ("code", "question"):
            return str(self.arguments[self.kind])
        shown = (f"{name}={text_of(value, sys.maxsize, repr)}" for name, value in self.arguments.items())
        return f"{self.tool_name}({', '.join(shown)})"


@dataclass(frozen=True)
class Verdict:
    """The decision on an `ActionRequest`. Only a verdict that allows the action is truthy."""

    decision: Literal["allow", "ask", "deny"]
    reason: str = ""
    arguments: dict[str, Any] | None = None
    answer: str | None = field(default=None, kw_only=True)
    always: bool = field(default=False, kw_only=True)

    @classmethod
    def reply(cls, answer: str) -> Self:
        """Answer a question."""
        return cls("allow", answer=answer)

    @classmethod
    def allow(cls, arguments: dict[str, Any] | None = None, *, always: bool = False) -> Self:
        """Go ahead, with these arguments changed if any are given.

        With `always`, a person is not asked about this tool, or this host and port, for the rest of the task.
        """
        return cls("allow", arguments=arguments, always=always)

    @classmethod
    def ask(cls, reason: str = "") -> Self:
        """Pass the decision to the approver. If the approver returns this, the run pauses."""
        return cls("ask", reason)

    @classmethod
    def deny(cls, reason: str = "") -> Self:
        """Refuse. The model is told the reason."""
        return cls("deny", reason)

    @classmethod
    def of(cls, answer: object) -> "Verdict":
        """Read a reviewer's answer. Anything but True or a verdict denies, so that "no" can never mean yes."""
        if isinstance(answer, Verdict):
            return answer
        return cls.allow() if answer is True else cls.deny(answer if isinstance(answer, str) else "")

    def __bool__(self) -> bool:
        return self.decision == "allow"


Approver: TypeAlias = Callable[[ActionRequest], bool | Verdict | Awaitable[bool | Verdict]]
