"""What an agent remembers: a list of steps that you may edit, and the messages that they become."""

from __future__ import annotations

import builtins
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from ferrule._util.objects import Fallback, call_with_accepted, is_overridden, overridable
from ferrule._util.values import to_jsonable
from ferrule.errors import AgentError
from ferrule.events import Event, ToolCall
from ferrule.memory._list_view import ListView
from ferrule.messages import ChatMessage, ChatMessageToolCall, ChatMessageToolCallFunction, MessageRole
from ferrule.usage import Timing, TokenUsage

if TYPE_CHECKING:
    from ferrule.monitoring import AgentLogger

__all__ = [
    "ActionStep",
    "AgentMemory",
    "CallbackRegistry",
    "FinalAnswerStep",
    "MemoryStep",
    "NoteStep",
    "PlanningStep",
    "SystemPromptStep",
    "TaskStep",
    "Timing",
    "TokenUsage",
    "ToolCall",
]


@dataclass
class MemoryStep(Event):
    """The base class of the steps in an agent's memory.

    Its messages are cached until a field is assigned to. An overridden `to_messages` is called each time.
    """

    messages = Fallback[list[ChatMessage]]("_rendered")  # a subclass may have a field of this name
    _revision: ClassVar[object] = object()  # replaced whenever any step that was rendered is edited

    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        """What the model sees of this step. A summary leaves out the model's own plans and thoughts."""
        raise NotImplementedError(f"{type(self).__name__} must implement to_messages.")

    @overridable
    def dict(self) -> builtins.dict[str, Any]:
        return _with_json_output(_as_dict(self, {}))

    def _details(self) -> builtins.dict[str, Any]:
        return _as_dict(self, {}, without="model_input_messages")

    @cached_property
    def _rendered(self) -> list[ChatMessage]:
        return self.to_messages()

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        state[name] = value
        if "_rendered" in state:
            self._forget_rendering()

    def _forget_rendering(self) -> None:
        vars(self).pop("_rendered", None)
        MemoryStep._revision = object()


@dataclass
class SystemPromptStep(MemoryStep):
    """The system prompt."""

    system_prompt: str

    @overridable
    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        return [] if summary_mode else [ChatMessage.of(MessageRole.SYSTEM, self.system_prompt)]


@dataclass
class TaskStep(MemoryStep):
    """A task from the user, with its images."""

    task: str
    task_images: list[Any] | None = None

    @overridable
    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        return [ChatMessage.of(MessageRole.USER, f"Task: {self.task}", self.task_images)]


@dataclass
class NoteStep(MemoryStep):
    """Something that Ferrule tells the model between steps, such as that a restart changed its variables."""

    note: str

    @overridable
    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        return [ChatMessage.of(MessageRole.USER, f"Note: {self.note}")]


@dataclass
class PlanningStep(MemoryStep):
    """A plan that the model wrote."""

    model_input_messages: Sequence[ChatMessage]
    model_output_message: ChatMessage
    plan: str
    timing: Timing
    token_usage: TokenUsage | None = None

    @overridable
    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        if summary_mode:
            return []
        return [ChatMessage.of(MessageRole.ASSISTANT, self.plan), ChatMessage.of(MessageRole.USER, "Follow that plan.")]


@dataclass
class ActionStep(MemoryStep):
    """One reply of the model, and what came of it.

    `call_results` holds the text that answers each native call. Assigning `observations` or `error` clears it, so that
    the model sees the edit.
    """

    step_number: int
    timing: Timing = field(default_factory=lambda: Timing(time.time()))
    model_input_messages: Sequence[ChatMessage] | None = field(default=None, repr=False)
    tool_calls: list[ToolCall] | None = None
    error: AgentError | None = None
    model_output_message: ChatMessage | None = None
    model_output: str | None = None
    code_action: str | None = None
    observations: str | None = None
    observations_images: list[Any] | None = None
    action_output: Any = None
    token_usage: TokenUsage | None = None
    is_final_answer: bool = False
    call_results: list[str] | None = field(default=None, kw_only=True, repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        MemoryStep.__setattr__(self, name, value)
        if name in ("observations", "error"):
            self.__dict__["call_results"] = None
        elif name == "model_input_messages":  # programs that save `vars(step)` expect a list or None under this name
            is_shared = isinstance(value, ListView)
            self.__dict__.update(_shared_input=value if is_shared else None, **{name: None if is_shared else value})

    @overridable
    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        reply = self.model_output_message
        observed = f"Observation:\n{self.observations}" if self.observations else ""
        feedback = "\n".join(filter(None, [observed, f"Error:\n{self.error}" if self.error else ""]))
        if summary_mode:
            action = self.code_action or "\n".join(f"{call.name}: {call.arguments}" for call in self.tool_calls or ())
            said = [ChatMessage.of(MessageRole.ASSISTANT, action)] if action else []
        elif reply and (calls := self._native_calls(reply)):
            return self._native_messages(reply, calls, feedback)
        else:
            is_as_it_came = reply and not (reply.tool_calls or self.code_action) and self.model_output == reply.text
            data = reply.provider_data if reply and is_as_it_came else None
            said = (
                [ChatMessage.of(MessageRole.ASSISTANT, self.model_output, provider_data=data)]
                if self.model_output
                else []
            )
        if not feedback and not self.observations_images:
            return said
        return [*said, ChatMessage.of(MessageRole.TOOL_RESPONSE, feedback or "Observation:", self.observations_images)]

    def _native_calls(self, reply: ChatMessage) -> list[ToolCall]:
        if not (reply.tool_calls and self.tool_calls):
            return []
        if self.code_action is None:
            return self.tool_calls
        if self.tool_calls[0].id != reply.tool_calls[0].id:  # the block was read from the reply's text
            return []
        return [ToolCall(call.function.name, call.function.arguments, call.id) for call in reply.tool_calls]

    def _native_messages(self, reply: ChatMessage, calls: list[ToolCall], feedback: str) -> list[ChatMessage]:
        """Providers insist on one result for each call, straight after the calls."""
        content = [{"type": "text", "text": self.model_output}] if self.model_output else []
        made = [ChatMessageToolCall(ChatMessageToolCallFunction(call.arguments, call.name), call.id) for call in calls]
        said = ChatMessage(reply.role, content, made, reasoning=reply.reasoning, provider_data=reply.provider_data)
        results = self.call_results or [feedback or "Done.", *["See the first result."] * (len(calls) - 1)]
        messages = [said]
        for call, result in zip(calls, results, strict=False):
            messages.append(ChatMessage.of(MessageRole.TOOL_RESPONSE, result, tool_call_id=call.id))
        if self.observations_images:
            messages.append(ChatMessage.of(MessageRole.TOOL_RESPONSE, "Observation:", self.observations_images))
        return messages


def _input_messages(step: ActionStep) -> list[ChatMessage] | None:
    shared = vars(step).get("_shared_input")
    return vars(step).get("model_input_messages") if shared is None else list(shared)


# Steps share their storage, and each reader gets a list.
ActionStep.model_input_messages = property(_input_messages)  # type: ignore[assignment]


@dataclass
class FinalAnswerStep(MemoryStep):
    """The run's answer, which is the last event of a stream."""

    output: Any
    final_answer = Fallback[Any]("output")  # its name in early smolagents

    @overridable
    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        return []


class AgentMemory:
    """The conversation history: a system prompt and a list of steps that you may edit."""

    def __init__(self, system_prompt: str) -> None:
        self.system_prompt = SystemPromptStep(system_prompt)
        self.steps: list[MemoryStep] = []
        self._transcript = _Transcript()

    def reset(self) -> None:
        self.steps = []

    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        """The history for a request. Steps that have not changed give the very same messages as last time."""
        if summary_mode:
            return [message for step in self.steps for message in step.to_messages(summary_mode=True)]
        if not self._transcript.catch_up(self.system_prompt, self.steps):
            self._transcript = _Transcript()
            self._transcript.catch_up(self.system_prompt, self.steps)
        return list(self._transcript.messages)

    def get_full_steps(self) -> list[dict[str, Any]]:
        seen: dict[int, Any] = {}
        return [
            step.dict() if is_overridden(step, "dict") else _with_json_output(_as_dict(step, seen))
            for step in self.steps
        ]

    def get_succinct_steps(self) -> list[dict[str, Any]]:
        """The steps without their input messages."""
        steps = (step.dict() if is_overridden(step, "dict") else step._details() for step in self.steps)
        return [
            _with_json_output({name: value for name, value in step.items() if name != "model_input_messages"})
            for step in steps
        ]

    def return_full_code(self) -> str:
        return "\n\n".join(step.code_action for step in self.steps if isinstance(step, ActionStep) and step.code_action)

    def replay(self, logger: AgentLogger, detailed: bool = False) -> None:
        """Show the steps again; with `detailed`, each one's input messages too."""
        logger.replay([self.system_prompt, *self.steps], detailed)


class CallbackRegistry:
    """Callbacks by step class. One is called as `callback(step)`, with `agent=` too if it takes that."""

    def __init__(self) -> None:
        self._callbacks: dict[type, list[Callable[..., Any]]] = {}

    def register(self, step_cls: type[MemoryStep], callback: Callable[..., Any]) -> None:
        self._callbacks.setdefault(step_cls, []).append(callback)

    def append(self, callback: Callable[..., Any]) -> None:
        """Register it for action steps, as when `step_callbacks` was a list in smolagents."""
        self.register(ActionStep, callback)

    def __len__(self) -> int:
        return sum(map(len, self._callbacks.values()))

    def callbacks_for(self, memory_step: MemoryStep) -> list[Callable[..., Any]]:
        return [self.callback] if is_overridden(self, "callback") else self._registered_for(memory_step)

    @overridable
    def callback(self, memory_step: MemoryStep, **kwargs: Any) -> None:
        for callback in self._registered_for(memory_step):
            call_with_accepted(callback, memory_step, **kwargs)

    def _registered_for(self, step: MemoryStep) -> list[Callable[..., Any]]:
        return [callback for kind in type(step).__mro__ for callback in self._callbacks.get(kind, ())]


class _Transcript:
    """The messages of a list of steps, extended as steps are added, so that a step costs the same however late."""

    def __init__(self) -> None:
        self.messages: list[ChatMessage] = []
        self._revision = MemoryStep._revision
        self._system_prompt: MemoryStep | None = None
        self._steps: list[MemoryStep] = []
        self._with_images: list[tuple[MemoryStep, list[int]]] = []
        self._rendered_by_user: list[MemoryStep] = []

    def catch_up(self, system_prompt: MemoryStep, steps: list[MemoryStep]) -> bool:
        """Render the steps that were added, or return False if anything else has changed."""
        for step, images in self._with_images:  # a list of images can change without an assignment
            if images != list(map(id, _images_of(step) or ())):
                step._forget_rendering()
        for step in self._rendered_by_user:  # which may depend on anything
            if step.to_messages() != step._rendered:
                step._forget_rendering()
        added = steps[len(self._steps) :]
        self._steps += added
        if self._system_prompt is None:
            self._system_prompt, added = system_prompt, [system_prompt, *added]
        elif (
            self._revision is not MemoryStep._revision
            or self._system_prompt is not system_prompt
            or self._steps != steps
        ):
            return False
        for new in added:
            self.messages += new._rendered
            if is_overridden(new, "to_messages"):
                self._rendered_by_user.append(new)
            elif (shown := _images_of(new)) is not None:
                self._with_images.append((new, list(map(id, shown))))
        return True


def _images_of(step: MemoryStep) -> list[Any] | None:
    return step.task_images if isinstance(step, TaskStep) else getattr(step, "observations_images", None)


def _with_json_output(step: dict[str, Any]) -> dict[str, Any]:
    return {**step, "action_output": to_jsonable(step["action_output"])} if "action_output" in step else step


def _as_dict(step: MemoryStep, seen: dict[int, Any], without: str = "") -> dict[str, Any]:
    """`seen` lets steps share the dicts of the messages that they share."""

    def plain(value: Any) -> Any:
        if isinstance(value, ChatMessage | ToolCall | Timing | TokenUsage | AgentError):
            return seen.get(id(value)) or seen.setdefault(id(value), value.dict())
        return [plain(item) for item in value] if isinstance(value, list) else value

    return {each.name: plain(getattr(step, each.name)) for each in fields(step) if each.name != without}
