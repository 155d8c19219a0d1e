"""What is sent to a model and what comes back."""

from __future__ import annotations

import builtins
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from ferrule._util.values import encode_image_base64
from ferrule.events import Event
from ferrule.usage import TokenUsage

__all__ = [
    "ChatMessage",
    "ChatMessageStreamDelta",
    "ChatMessageToolCall",
    "ChatMessageToolCallFunction",
    "ChatMessageToolCallStreamDelta",
    "MessageRole",
    "agglomerate_stream_deltas",
    "get_clean_message_list",
    "parse_json_if_needed",
    "tool_role_conversions",
]


class MessageRole(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    SYSTEM = "system"
    TOOL_CALL = "tool-call"
    TOOL_RESPONSE = "tool-response"

    @classmethod
    def roles(cls) -> list[str]:
        return [role.value for role in cls]


tool_role_conversions: dict[str, str] = {
    MessageRole.TOOL_CALL: MessageRole.ASSISTANT,
    MessageRole.TOOL_RESPONSE: MessageRole.USER,
}


@dataclass
class ChatMessageToolCallFunction:
    """The name and arguments of a tool call."""

    arguments: Any
    name: str
    description: str | None = None


@dataclass
class ChatMessageToolCall:
    """A tool call in a model's reply."""

    function: ChatMessageToolCallFunction
    id: str
    type: str = "function"

    @classmethod
    def coerce(cls, call: Any) -> ChatMessageToolCall:
        """Accept a call as a mapping or as an SDK's object."""
        if isinstance(call, cls):
            return call
        if isinstance(call, Mapping):
            name, arguments, call_id = call["function"]["name"], call["function"].get("arguments"), call.get("id")
        else:
            name, arguments, call_id = call.function.name, call.function.arguments, call.id
        return cls(ChatMessageToolCallFunction(arguments, name), call_id or "")

    def dict(self) -> builtins.dict[str, Any]:
        function = {"name": self.function.name, "arguments": self.function.arguments}
        return {"id": self.id, "type": self.type, "function": function}


@dataclass
class ChatMessage:
    """A message to or from a model.

    `content` is text, or a list of `{"type": "text", "text": ...}` and `{"type": "image", "image": ...}` parts.

    Attributes:
        tool_call_id: On a tool response, the native call that it answers.
        reasoning: The model's thinking, which is never read for actions.
        finish_reason: "stop", "tool_calls", "length" (cut off at the token limit) or "refusal".
        provider_data: JSON values that the provider needs back with this message, such as signed thinking blocks.
        tool_choice: "auto" on a reply that was offered tools and was free to call none, so its text is an answer.
    """

    role: MessageRole
    content: str | list[builtins.dict[str, Any]] | None = None
    tool_calls: list[ChatMessageToolCall] | None = None
    raw: Any = field(default=None, repr=False, compare=False)
    token_usage: TokenUsage | None = None
    tool_call_id: str | None = field(default=None, kw_only=True)
    reasoning: str | None = field(default=None, kw_only=True)
    finish_reason: str | None = field(default=None, kw_only=True)
    provider_data: builtins.dict[str, Any] | None = field(default=None, kw_only=True)
    tool_choice: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if type(self.role) is not MessageRole:
            self.role = MessageRole.TOOL_RESPONSE if str(self.role) == "tool" else MessageRole(self.role)
        if self.tool_calls:
            self.tool_calls = [ChatMessageToolCall.coerce(call) for call in self.tool_calls]

    @classmethod
    def of(cls, role: MessageRole, text: str, images: Iterable[Any] | None = None, **fields: Any) -> ChatMessage:
        """A message with text and images, in parts."""
        parts = [{"type": "text", "text": text}, *({"type": "image", "image": image} for image in images or ())]
        return cls(role, parts, **fields)

    @property
    def parts(self) -> list[builtins.dict[str, Any]]:
        return [{"type": "text", "text": self.content}] if isinstance(self.content, str) else self.content or []

    @property
    def text(self) -> str:
        """The content without its images."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part["text"] for part in self.parts if part["type"] == "text")

    def dict(self) -> builtins.dict[str, Any]:
        """The message as plain values, without `raw`."""
        return {
            "role": self.role.value,
            "content": self.content,
            "tool_calls": self.tool_calls and [call.dict() for call in self.tool_calls],
            "token_usage": self.token_usage and self.token_usage.dict(),
            **{name: value for name in _OPTIONAL_FIELDS if (value := getattr(self, name)) is not None},
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], raw: Any = None, token_usage: TokenUsage | None = None) -> ChatMessage:
        if token_usage is None and data.get("token_usage"):
            # `make_json_serializable` adds "_type"
            token_usage = TokenUsage.from_dict(
                {key: each for key, each in data["token_usage"].items() if key != "_type"}
            )
        optional = {name: data.get(name) for name in _OPTIONAL_FIELDS}
        return cls(data["role"], data.get("content"), data.get("tool_calls"), raw, token_usage, **optional)

    def model_dump_json(self) -> str:
        return json.dumps(self.dict(), default=str)

    def render_as_markdown(self) -> str:
        """The text, then each native call as the JSON that a model without native calls would write."""
        calls = [
            json.dumps(
                {"name": call.function.name, "arguments": parse_json_if_needed(call.function.arguments)},
                ensure_ascii=False,
                default=str,
            )
            for call in self.tool_calls or ()
        ]
        return "\n".join(filter(None, [self.text, *calls]))


_OPTIONAL_FIELDS = ("tool_call_id", "reasoning", "finish_reason", "provider_data", "tool_choice")


@dataclass
class ChatMessageToolCallStreamDelta:
    """A streamed piece of a tool call."""

    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: ChatMessageToolCallFunction | None = None


@dataclass
class ChatMessageStreamDelta(Event):
    """A piece of a reply. Text, reasoning, arguments and usage add up; the other fields replace earlier ones.

    `prompt_progress` is the share of the prompt, from 0 to 1, that a slow model has read before it replies.
    """

    content: str | None = None
    tool_calls: list[ChatMessageToolCallStreamDelta] | None = None
    token_usage: TokenUsage | None = None
    reasoning: str | None = field(default=None, kw_only=True)
    finish_reason: str | None = field(default=None, kw_only=True)
    provider_data: dict[str, Any] | None = field(default=None, kw_only=True)
    tool_choice: str | None = field(default=None, kw_only=True)
    prompt_progress: float | None = field(default=None, kw_only=True)


def agglomerate_stream_deltas(
    stream_deltas: Sequence[ChatMessageStreamDelta], role: MessageRole = MessageRole.ASSISTANT
) -> ChatMessage:
    """Join the pieces of a streamed reply."""
    message = ChatMessage(role, "".join(delta.content or "" for delta in stream_deltas))
    message.reasoning = "".join(delta.reasoning or "" for delta in stream_deltas) or None
    calls: list[tuple[ChatMessageToolCall, list[str]]] = []
    at_index: dict[int | None, tuple[ChatMessageToolCall, list[str]]] = {}
    for delta in stream_deltas:
        message.finish_reason = delta.finish_reason or message.finish_reason
        message.provider_data = delta.provider_data or message.provider_data
        message.tool_choice = delta.tool_choice or message.tool_choice
        if delta.token_usage:
            message.token_usage = (message.token_usage or TokenUsage(0, 0)) + delta.token_usage
        for piece in delta.tool_calls or ():
            known = at_index.get(piece.index)
            # Some providers give every call the same index, or none: a new id is a new call.
            if known is None or (piece.id and known[0].id and piece.id != known[0].id):
                known = at_index[piece.index] = ChatMessageToolCall(ChatMessageToolCallFunction("", ""), ""), []
                calls.append(known)
            call, fragments = known
            call.id = piece.id or call.id
            if piece.function:
                call.function.name = piece.function.name or call.function.name
                fragments.append(_as_json_text(piece.function.arguments or ""))
    for call, fragments in calls:
        call.function.arguments = "".join(fragments)
    message.tool_calls = [call for call, _ in calls] or None
    return message


def parse_json_if_needed(arguments: Any) -> Any:
    """Decode a JSON string; return anything else as it is."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        return arguments


def get_clean_message_list(
    message_list: Iterable[ChatMessage | Mapping[str, Any]],
    role_conversions: Mapping[str, str] | None = None,
    convert_images_to_image_urls: bool = False,
    flatten_messages_as_text: bool = False,
) -> list[dict[str, Any]]:
    """Messages as plain `role` and `content` mappings, for a model that has no native tool calls.

    Neighbours with one role are joined, calls become text, and images become base64 PNG.
    """
    cleaned: list[dict[str, Any]] = []
    for item in message_list:
        message = item if isinstance(item, ChatMessage) else ChatMessage.from_dict(item)
        role = str((role_conversions or {}).get(message.role, message.role))
        if not cleaned or cleaned[-1]["role"] != role:
            cleaned.append({"role": role, "content": []})
        parts = cleaned[-1]["content"]
        for part in [{"type": "text", "text": message.render_as_markdown()}] if message.tool_calls else message.parts:
            if part["type"] != "text" and flatten_messages_as_text:
                part = {"type": "text", "text": "[an image, which this model cannot see]"}
            parts.append(_encode_image(part["image"], convert_images_to_image_urls) if "image" in part else dict(part))
    if flatten_messages_as_text:
        for entry in cleaned:
            entry["content"] = "\n".join(part["text"] for part in entry["content"])
    return cleaned


def _encode_image(image: Any, as_url: bool) -> dict[str, Any]:
    encoded = encode_image_base64(image)
    if as_url:
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded}"}}
    return {"type": "image", "image": encoded}


def _as_json_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
