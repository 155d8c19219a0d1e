"""What a run reports. Steps and token deltas are events too.

A plugin's `on_event` hook sees them all. A stream leaves out the `Lifecycle` events.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ferrule._util.secrets import without_secrets
from ferrule._util.values import encode_image_base64, is_image, to_jsonable

if TYPE_CHECKING:
    import builtins

    from ferrule.executors import CodeOutput
    from ferrule.messages import ChatMessage
    from ferrule.models import ModelRequest
    from ferrule.usage import TokenUsage

__all__ = [
    "ActionOutput",
    "CodeFinished",
    "CodePrinted",
    "CodeStarted",
    "Event",
    "Lifecycle",
    "ModelFinished",
    "ModelStarted",
    "NetworkConnection",
    "Notice",
    "RunFinished",
    "RunStarted",
    "StepStarted",
    "ToolCall",
    "ToolFinished",
    "ToolOutput",
    "ToolStarted",
]


class Event:
    """The base class of events. Each is stamped with its origin when it is emitted.

    Attributes:
        path: The names of the sub-agents that lead to the one that made it; empty for the agent that was run.
        run_id: The same for a run and all its sub-agents.
    """

    path: tuple[str, ...] = ()
    run_id: str = ""

    def to_dict(self) -> builtins.dict[str, Any]:
        """The event as JSON values, with its `type`, `run_id` and `path`.

        An agent, a model or a tool is given by its name, an error by its type and message, and an image as a data URL.
        A table is its `columns`, `index` and `data`. A step's input messages and a provider's raw reply are left out.
        """
        origin = {"type": type(self).__name__, "run_id": self.run_id, "path": self.path}
        return dict(to_jsonable(self._details() | origin, _for_json))

    def _details(self) -> builtins.dict[str, Any]:
        return vars(self)


@dataclass
class ToolCall(Event):
    """An action that the model chose. A block of code is a call of "python_interpreter"."""

    name: str
    arguments: Any
    id: str

    def dict(self) -> builtins.dict[str, Any]:
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}


@dataclass
class ToolOutput(Event):
    """The result of a tool call or a code block."""

    id: str
    output: Any
    is_final_answer: bool
    observation: str
    tool_call: ToolCall


@dataclass
class ActionOutput(Event):
    """The output of a step, and whether it is the final answer."""

    output: Any
    is_final_answer: bool


@dataclass
class CodePrinted(Event):
    """Output that a running code block has just printed. The step's `observations` repeat it."""

    text: str


@dataclass
class NetworkConnection(Event):
    """Code has connected to `address` through the allow-list, or `error` says why not."""

    host: str
    port: int
    address: str | None = None
    error: str | None = None


@dataclass
class Notice(Event):
    """Something that the person running the agent should know.

    `kind` is "retry" (deltas of the failed reply are void), "compaction", "divergence", "unknown_outcome", "budget",
    "files", "tools", or a graph's "join" or "edit".
    """

    kind: str
    message: str


@dataclass
class Lifecycle(Event):
    """The start or the end of a piece of work; the two share a `span`, which is unique within the run."""

    span: str


@dataclass
class RunStarted(Lifecycle):
    """A run has started. For a sub-agent, `parent` is the span of the tool call that started it."""

    parent: str | None
    agent: Any
    task: str

    def _details(self) -> dict[str, Any]:
        return vars(self) | {"agent": self.agent.name or self.agent.agent_name}


@dataclass
class RunFinished(Lifecycle):
    """A run has ended. `state` is as in `RunResult`, or "paused", "interrupted" or "failed"."""

    state: str
    output: Any
    token_usage: TokenUsage
    error: BaseException | None


@dataclass
class StepStarted(Lifecycle):
    """A step has started. It ends with its `ActionStep`, or with `RunFinished` if the run stops first."""

    parent: str
    step_number: int


@dataclass
class ModelStarted(Lifecycle):
    """An attempt at a model request has started."""

    parent: str
    request: ModelRequest

    def _details(self) -> dict[str, Any]:
        request = vars(self.request) | {
            "model": getattr(self.request.model, "model_id", None),
            "messages": [message.dict() for message in self.request.messages],
            "tools_to_call_from": [tool.name for tool in self.request.tools_to_call_from or ()],
            "options": without_secrets(self.request.options),
        }
        return vars(self) | {"request": request}


@dataclass
class ModelFinished(Lifecycle):
    """An attempt at a model request has ended with a reply or an error."""

    reply: ChatMessage | None
    error: BaseException | None

    def _details(self) -> dict[str, Any]:
        return vars(self) | {"reply": self.reply and self.reply.dict()}


@dataclass
class CodeStarted(Lifecycle):
    """A code block has started."""

    parent: str
    code: str


@dataclass
class CodeFinished(Lifecycle):
    """A code block has ended with an output or an error."""

    output: CodeOutput | None
    error: BaseException | None


@dataclass
class ToolStarted(Lifecycle):
    """A call of a tool or sub-agent has started, by tool calling or from code."""

    parent: str
    name: str
    arguments: dict[str, Any]


@dataclass
class ToolFinished(Lifecycle):
    """A call of a tool or sub-agent has ended with an output or an error."""

    output: Any
    error: BaseException | None


def _for_json(value: Any) -> Any:
    if isinstance(value, BaseException):
        return {"type": type(value).__name__, "message": str(value)}
    if is_image(value):
        return f"data:image/png;base64,{encode_image_base64(value)}"
    match type(value).__module__.partition(".")[0], type(value).__name__:  # their text leaves rows out
        case "pandas", "DataFrame":
            return value.to_dict("split")
        case "pandas", "Series":
            return {"name": value.name, "index": value.index.tolist(), "data": value.tolist()}
        case "polars", "DataFrame":
            return {"columns": value.columns, "data": value.rows()}
        case "polars", "Series":
            return {"name": value.name, "data": value.to_list()}
        case "pandas", "NAType" | "NaTType":
            return None
    return value
