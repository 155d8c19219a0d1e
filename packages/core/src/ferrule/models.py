"""The contract between an agent and a language model."""

from __future__ import annotations

import builtins
import os
import random
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from ferrule._smolagents.overrides import warn_of_ignored_overrides
from ferrule._smolagents.utils import parse_json_blob, remove_content_after_stop_sequences
from ferrule._util.objects import overridable
from ferrule._util.secrets import without_secrets
from ferrule.errors import TransientModelError
from ferrule.messages import (
    ChatMessage,
    ChatMessageStreamDelta,
    ChatMessageToolCall,
    ChatMessageToolCallFunction,
    ChatMessageToolCallStreamDelta,
    MessageRole,
    agglomerate_stream_deltas,
    get_clean_message_list,
    parse_json_if_needed,
    tool_role_conversions,
)
from ferrule.registry import Registry
from ferrule.registry._catalog import lazy_attributes
from ferrule.usage import TokenUsage

if TYPE_CHECKING:
    from ferrule.tools import Tool

__all__ = [
    "CODEAGENT_RESPONSE_FORMAT",
    "MODEL_REGISTRY",
    "REMOVE_PARAMETER",
    "ChatMessage",
    "ChatMessageStreamDelta",
    "ChatMessageToolCall",
    "ChatMessageToolCallFunction",
    "ChatMessageToolCallStreamDelta",
    "MessageRole",
    "Model",
    "ModelRequest",
    "RetryPolicy",
    "TokenUsage",
    "agglomerate_stream_deltas",
    "caller_retries",
    "get_clean_message_list",
    "get_tool_call_from_text",
    "get_tool_json_schema",
    "load_model",
    "parse_json_if_needed",
    "remove_content_after_stop_sequences",
    "tool_role_conversions",
]
__getattr__ = lazy_attributes(__name__)


class _RemoveParameter:
    def __repr__(self) -> str:
        return "REMOVE_PARAMETER"

    def __reduce__(self) -> str:
        return "REMOVE_PARAMETER"


REMOVE_PARAMETER = _RemoveParameter()
"""As a keyword's value, keeps that parameter out of every request."""

MODEL_REGISTRY = Registry("model")

CODEAGENT_RESPONSE_FORMAT: dict[str, Any] = {
    "type": "json_schema",
    "json_schema": {
        "name": "code_step",
        "strict": True,
        "schema": {
            "type": "object",
            "properties": {
                "thought": {"type": "string", "description": "What to do next, and why."},
                "code": {"type": "string", "description": "The Python that does it."},
            },
            "required": ["thought", "code"],
            "additionalProperties": False,
        },
    },
}

caller_retries: ContextVar[bool] = ContextVar("caller_retries", default=False)
"""True during a request from an agent, which retries by itself: an adapter must then try only once."""


@dataclass(frozen=True)
class RetryPolicy:
    """Exponential backoff with jitter. A provider that asks for more than `longest_wait` seconds is not waited for.

    After a rate limit there are `rate_limit_attempts`, if that is given. The class only works out the waits, which the
    drivers then take: a retry library would have to sleep or await itself.
    """

    attempts: int = 5
    first_wait: float = 0.5
    longest_wait: float = 120.0
    rate_limit_attempts: int | None = None

    def wait_after(self, error: BaseException, attempt: int) -> float | None:
        """Seconds to wait after the failure of attempt number `attempt` (from 1), or None to give up."""
        if not isinstance(error, TransientModelError):
            return None
        if attempt >= ((self.rate_limit_attempts if error.rate_limited else None) or self.attempts):
            return None
        ceiling = min(self.first_wait * 2.0 ** (attempt - 1), self.longest_wait)
        backoff = random.SystemRandom().uniform(ceiling / 2, ceiling)
        if error.retry_after is None:
            return backoff
        if error.retry_after > self.longest_wait:
            return None
        # A provider may keep asking for a second while its limit lasts a minute.
        return max(error.retry_after, backoff) if error.rate_limited and attempt > 2 else error.retry_after


DEFAULT_RETRY_POLICY = RetryPolicy(rate_limit_attempts=9)  # at least 63 s of waiting, which outlasts a limit per minute


@dataclass
class ModelRequest:
    """One request, as hooks see it. `options` are passed to the model as further keywords."""

    model: Model
    messages: list[ChatMessage]
    stop_sequences: list[str] | None = None
    response_format: dict[str, Any] | None = None
    tools_to_call_from: list[Tool] | None = None
    options: dict[str, Any] = field(default_factory=dict)


class Model:
    """The base class of language models. Subclass it and implement `generate`.

    An agent also uses these methods, with the same parameters, where they exist: `generate_stream` (an iterator of
    `ChatMessageStreamDelta`), `agenerate` and `agenerate_stream`. It retries a `TransientModelError` by
    `retry_policy`, and compacts its history after a `ContextOverflowError`.

    Keywords of the constructor go into every request, and override those of a call.

    Attributes:
        action_format: How a `CodeAgent` asks it for code, unless told otherwise: "text", or "native" for a tool call.
        api: Which of the vendor's APIs it speaks, if there are several.
        reports_cost: Whether replies will have a cost; None if that is not known beforehand.
        plugins: Objects with hooks, for the runs of an agent that uses this model.
        generate_in_thread: Under `run`, call your own `generate` on another thread, so that an interrupt need not
            wait for it. Otherwise it runs on the caller's.
    """

    model_id: str | None = None
    registered_as: str | None = None
    retry_policy = DEFAULT_RETRY_POLICY
    supports_stop_parameter = True
    flatten_messages_as_text = False
    tool_name_key = "name"
    tool_arguments_key = "arguments"
    kwargs: Mapping[str, Any] = {}
    action_format: str = "text"
    api: str | None = None
    reports_cost: bool | None = None
    plugins: Sequence[object] = ()
    generate_in_thread = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        warn_of_ignored_overrides(cls)

    def __init__(
        self,
        flatten_messages_as_text: bool = False,
        tool_name_key: str = "name",
        tool_arguments_key: str = "arguments",
        model_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.flatten_messages_as_text = flatten_messages_as_text
        self.tool_name_key = tool_name_key
        self.tool_arguments_key = tool_arguments_key
        self.model_id = model_id
        self.kwargs = kwargs

    def generate(
        self,
        messages: list[ChatMessage],
        stop_sequences: list[str] | None = None,
        response_format: builtins.dict[str, Any] | None = None,
        tools_to_call_from: list[Tool] | None = None,
        **kwargs: Any,
    ) -> ChatMessage:
        """Return the model's next message. `messages` are shared with the agent's memory: do not change them."""
        raise NotImplementedError(f"{type(self).__name__} must implement generate.")

    def __call__(self, *args: Any, **kwargs: Any) -> ChatMessage:
        return self.generate(*args, **kwargs)

    def with_api(self, api: str | None) -> Self:
        """Return this model set to the API that a stored run began with. None means its oldest API."""
        return self

    def merge_parameters(self, defaults: Mapping[str, Any], call: Mapping[str, Any]) -> dict[str, Any]:
        """Merge a request's parameters: the constructor's override the call's, which override the adapter's."""
        merged = {**defaults, **call, **self.kwargs}
        return {name: value for name, value in merged.items() if value is not REMOVE_PARAMETER}

    @overridable
    def _prepare_completion_kwargs(
        self,
        messages: Sequence[ChatMessage | Mapping[str, Any]],
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Tool] | None = None,
        custom_role_conversions: Mapping[str, str] | None = None,
        convert_images_to_image_urls: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """A chat-completions request. Subclasses written for smolagents call this by name."""
        roles = {**tool_role_conversions, **(custom_role_conversions or {})}
        flatten = kwargs.pop("flatten_messages_as_text", self.flatten_messages_as_text)
        tool_choice = kwargs.pop("tool_choice", "required")
        defaults = {
            "messages": get_clean_message_list(messages, roles, convert_images_to_image_urls, flatten),
            "stop": stop_sequences if self.supports_stop_parameter else None,
            "response_format": response_format,
            "tools": [get_tool_json_schema(tool) for tool in tools_to_call_from or ()],
            "tool_choice": tool_choice if tools_to_call_from else None,
        }
        return self.merge_parameters({name: value for name, value in defaults.items() if value}, kwargs)

    @overridable
    def parse_tool_calls(self, message: ChatMessage) -> ChatMessage:
        """Fill `message.tool_calls` from its text, unless the provider already has. Raises `AgentParsingError`."""
        from ferrule._parsing.calls import read_calls

        if not message.tool_calls:
            message.tool_calls = read_calls(message.text, self.tool_name_key, self.tool_arguments_key).calls
        for call in message.tool_calls:
            call.function.arguments = parse_json_if_needed(call.function.arguments)
        return message

    def to_dict(self) -> dict[str, Any]:
        """Constructor keywords that rebuild this model, without any credential."""
        settings: dict[str, Any] = without_secrets({"model_id": self.model_id, **self.kwargs})
        return settings

    @classmethod
    def from_dict(cls, model_dictionary: Mapping[str, Any]) -> Self:
        return cls(**model_dictionary)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model_id={self.model_id!r})"


def get_tool_json_schema(tool: Tool) -> dict[str, Any]:
    """A tool as chat-completions APIs take it."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def get_tool_call_from_text(text: str, tool_name_key: str, tool_arguments_key: str) -> ChatMessageToolCall:
    """The call in a text's first JSON object. Raises `ValueError` if there is none."""
    written, _ = parse_json_blob(text)
    if tool_name_key not in written:
        raise ValueError(f"The call has no key {tool_name_key!r} for the tool's name, only {', '.join(written)}.")
    arguments = parse_json_if_needed(written.get(tool_arguments_key))
    return ChatMessageToolCall(ChatMessageToolCallFunction(arguments, written[tool_name_key]), os.urandom(8).hex())


def load_model(spec: str, **options: Any) -> Model:
    """Build the registered model "name" or "name:id"; the id, which may hold colons, is passed as `model_id`."""
    name, _, model_id = spec.partition(":")
    model: Model = MODEL_REGISTRY.create(name, **({"model_id": model_id} if model_id else {}), **options)
    model.registered_as = name
    return model
