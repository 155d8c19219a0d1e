"""An agent's history as the turns that providers accept, whatever their wire format."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.messages import (
    ChatMessage,
    ChatMessageToolCall,
    ChatMessageToolCallFunction,
    MessageRole,
    parse_json_if_needed,
    tool_role_conversions,
)
from ferrule_providers._images import image_url

_SURROGATE = re.compile("[\ud800-\udfff]")
_EMPTY = "(empty)"
_UNSEEN = "[an image, which this model cannot see]"

logger = logging.getLogger("ferrule.providers")


@dataclass
class Turn:
    """`role` is "system", "user", "assistant", "tool" (the result of the call `tool_call_id`) or a converted role.

    `parts` are chat-completions content parts: text, which is never blank, and images as "image_url". The arguments
    of `tool_calls` are dicts.
    """

    role: str
    parts: list[dict[str, Any]]
    tool_calls: list[ChatMessageToolCall] = field(default_factory=list)
    tool_call_id: str | None = None
    provider_data: Mapping[str, Any] = field(default_factory=dict)


def as_turns(
    messages: Iterable[ChatMessage | Mapping[str, Any]],
    role_conversions: Mapping[str, str] | None = None,
    *,
    native_calls: bool = False,
    flatten: bool = False,
) -> list[Turn]:
    """Convert roles, encode images and join neighbours of one role.

    With `native_calls`, calls that are each followed by their result stay calls; all others become text, as they do
    when messages are flattened or the role of results is converted.
    """
    history = _checked(messages)
    if flatten:
        _warn_of_unseen_images(history)
    roles = {**tool_role_conversions, **(role_conversions or {})}
    native_calls = native_calls and not flatten and MessageRole.TOOL_RESPONSE not in (role_conversions or {})
    turns: list[Turn] = []
    position = 0
    while position < len(history):
        message = history[position]
        position += 1
        calls = message.tool_calls or []
        results = history[position : position + len(calls)]
        if native_calls and calls and _answer_each(results, calls):
            position += len(calls)
            sendable = [_with_object_arguments(call) for call in calls]
            turn = Turn("assistant", _parts(message.parts), sendable, provider_data=message.provider_data or {})
            if turns and turns[-1].role == "assistant":
                turn.parts[:0] = turns.pop().parts
            turns.append(turn)
            turns += (Turn("tool", _parts(result.parts), tool_call_id=result.tool_call_id) for result in results)
            continue
        role = str(roles.get(message.role, message.role))
        if turns and turns[-1].role == role:
            turns[-1].provider_data = {}  # it belongs to one message, as the provider wrote it
        else:
            kept = message.provider_data if role == "assistant" and not calls else None
            turns.append(Turn(role, [], provider_data=kept or {}))
        turns[-1].parts += _parts([_text(message.render_as_markdown())] if calls else message.parts, flatten)
    for turn in turns:
        if not turn.parts and not turn.tool_calls:
            turn.parts.append(_text(_EMPTY))
    return turns


def has_observed_images(messages: Iterable[ChatMessage | Mapping[str, Any]]) -> bool:
    return any(_has_image(message, MessageRole.TOOL_RESPONSE) for message in _checked(messages))


def without_observed_images(messages: Iterable[ChatMessage | Mapping[str, Any]]) -> list[ChatMessage]:
    """The messages with a note in place of each image that code or a tool made. Those of the user stay."""
    return [
        replace(message, content=[part if part["type"] == "text" else _text(_UNSEEN) for part in message.parts])
        if _has_image(message, MessageRole.TOOL_RESPONSE)
        else message
        for message in _checked(messages)
    ]


def _warn_of_unseen_images(history: Sequence[ChatMessage]) -> None:
    """Only until the model has replied, so that each later step does not warn again."""
    unanswered = takewhile(lambda message: message.role is not MessageRole.ASSISTANT, reversed(history))
    if any(_has_image(message, MessageRole.USER) for message in unanswered):
        logger.warning("This model gets only text, so it cannot see the image that you gave: use one with vision.")


def _has_image(message: ChatMessage, role: MessageRole) -> bool:
    return message.role is role and any(part["type"] != "text" for part in message.parts)


def _checked(messages: Iterable[ChatMessage | Mapping[str, Any]]) -> list[ChatMessage]:
    try:
        history = [item if isinstance(item, ChatMessage) else ChatMessage.from_dict(item) for item in messages]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ConfigurationError(
            'messages must be a list of ChatMessage objects, or of dicts like {"role": "user", "content": "Hello"} '
            f"with a role among {', '.join(MessageRole.roles())}."
        ) from error
    if not history:
        raise ConfigurationError("messages is empty: give the model at least one.")
    if not all(isinstance(message.parts, list | tuple) and all(map(_is_part, message.parts)) for message in history):
        raise ConfigurationError('content must be a string, or a list of parts like {"type": "text", "text": "Hello"}.')
    return history


def _is_part(part: Any) -> bool:
    return (
        isinstance(part, Mapping) and "type" in part and (part["type"] != "text" or isinstance(part.get("text"), str))
    )


def _answer_each(results: Sequence[ChatMessage], calls: Sequence[ChatMessageToolCall]) -> bool:
    answered = {result.tool_call_id for result in results if result.role is MessageRole.TOOL_RESPONSE}
    return len(answered) == len(calls) and answered == {call.id for call in calls}


def _with_object_arguments(call: ChatMessageToolCall) -> ChatMessageToolCall:
    """Providers refuse a history whose arguments are not an object, even if their own model wrote them."""
    arguments = parse_json_if_needed(call.function.arguments)
    if not isinstance(arguments, dict):
        arguments = {} if arguments in (None, "") else {"value": arguments}
    return ChatMessageToolCall(ChatMessageToolCallFunction(arguments, call.function.name), call.id)


def _parts(parts: Iterable[Any], flatten: bool = False) -> list[dict[str, Any]]:
    converted = []
    for part in parts:
        if part["type"] == "text":
            if part["text"].strip():
                converted.append({**part, "text": encodable(part["text"])})
        elif flatten:
            converted.append(_text(_UNSEEN))
        elif "image" in part:
            converted.append({"type": "image_url", "image_url": {"url": image_url(part["image"])}})
        else:
            converted.append(dict(part))
    return converted


def encodable(text: str) -> str:
    """Text without the lone surrogates that undecodable file names bring, and that UTF-8 cannot carry."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
