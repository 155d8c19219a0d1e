"""What was said and done, in the JSON forms of the GenAI conventions. It is recorded only on request."""

import json
from collections.abc import Mapping
from typing import Any

from ferrule.events import (
    CodeFinished,
    CodeStarted,
    Event,
    ModelFinished,
    ModelStarted,
    RunFinished,
    RunStarted,
    ToolFinished,
    ToolStarted,
)
from ferrule.messages import ChatMessage, MessageRole, parse_json_if_needed
from ferrule.utils import is_secret_name, truncate_content
from ferrule_otel._conventions import encodable

MAX_DEPTH = 8
MAX_VALUES = 1000

_ROLES = {MessageRole.TOOL_CALL: "assistant", MessageRole.TOOL_RESPONSE: "tool"}
_FINISH_REASONS = {"tool_calls": "tool_call", "refusal": "content_filter"}


def content_of(event: Event, limit: int) -> dict[str, str]:
    """Attributes in which each text has about `limit` characters at most."""
    match event:
        case RunStarted(task=task):
            return _as_json("input.messages", [_message(ChatMessage(MessageRole.USER, task), limit)])
        case RunFinished(error=None, output=output):
            answer = ChatMessage(MessageRole.ASSISTANT, _as_text(output))
            return _as_json("output.messages", [_reply(answer, limit)])
        case ModelStarted(request=request):
            return _as_json("input.messages", [_message(message, limit) for message in request.messages])
        case ModelFinished(reply=reply) if reply is not None:
            return _as_json("output.messages", [_reply(reply, limit)])
        case ToolStarted(arguments=arguments):
            return _as_json("tool.call.arguments", _bounded(arguments, limit))
        case ToolFinished(error=None, output=output):
            return _as_json("tool.call.result", _bounded(output, limit))
        case CodeStarted(code=code):
            return _as_json("tool.call.arguments", _bounded({"code": code}, limit))
        case CodeFinished(output=output) if output is not None:
            return _as_json("tool.call.result", _bounded({"logs": output.logs, "output": output.output}, limit))
    return {}


def _as_json(name: str, value: Any) -> dict[str, str]:
    return {f"gen_ai.{name}": encodable(json.dumps(value, ensure_ascii=False))}


def _reply(message: ChatMessage, limit: int) -> dict[str, Any]:
    reason = message.finish_reason or "stop"
    return _message(message, limit) | {"finish_reason": _FINISH_REASONS.get(reason, reason)}


def _message(message: ChatMessage, limit: int) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": truncate_content(message.reasoning, limit)})
    text = truncate_content(message.text, limit)
    if message.role == MessageRole.TOOL_RESPONSE:
        parts.append({"type": "tool_call_response", "id": message.tool_call_id, "response": text})
    elif text:
        parts.append({"type": "text", "content": text})
    parts += [{"type": part["type"]} for part in message.parts if part["type"] != "text"]
    for call in message.tool_calls or ():
        arguments = _bounded(parse_json_if_needed(call.function.arguments), limit)
        parts.append({"type": "tool_call", "id": call.id, "name": call.function.name, "arguments": arguments})
    return {"role": _ROLES.get(message.role, message.role.value), "parts": parts}


def _bounded(value: Any, limit: int) -> Any:
    """Any value as JSON values of a bounded size, without the entries whose names suggest a credential."""
    values_left, characters_left = MAX_VALUES, limit

    def is_full() -> bool:
        return values_left <= 0 or characters_left <= 0

    def convert(item: Any, depth: int) -> Any:
        nonlocal values_left, characters_left
        values_left -= 1
        if item is None or (isinstance(item, int | float) and abs(item) < 1e300):
            return item
        if not isinstance(item, Mapping | list | tuple):
            text = truncate_content(_as_text(item), max(characters_left, min(limit, 100)))
            characters_left -= len(text)
            return text
        if depth == MAX_DEPTH:
            return "..."
        kept: list[tuple[str, Any]] = []
        for key, inner in item.items() if isinstance(item, Mapping) else (("", inner) for inner in item):
            if is_full() and (depth or len(kept) >= MAX_VALUES or not isinstance(item, Mapping)):
                kept.append(("...", "..."))
                break
            hidden = is_secret_name(key) and key != "key" and isinstance(inner, str)
            kept.append((truncate_content(_as_text(key), 100), "[hidden]" if hidden else convert(inner, depth + 1)))
        return dict(kept) if isinstance(item, Mapping) else [inner for _, inner in kept]

    return convert(value, 0)


def _as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
