"""What was said and done, in the JSON forms of the GenAI conventions. It is recorded only on request."""

import json
from collections.abc import Iterable, Mapping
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
from ferrule.utils import is_secret_name, redact, truncate_content
from ferrule_otel._conventions import encodable

MAX_DEPTH = 8
MAX_VALUES = 1000

_SHORT_TEXT = 100
_LARGEST_NUMBER = 1e300  # the comparison also fails for NaN and the infinities, which JSON lacks
_MORE = "..."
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
    return _Allowance(limit).convert(value, depth=0)


class _Allowance:
    """Makes JSON values of anything until its values or characters are spent, and hides credentials.

    `to_jsonable` would go through the whole of a huge result, only for nearly all of it to be dropped.
    """

    def __init__(self, characters: int) -> None:
        self._values_left = MAX_VALUES
        self._characters_left = characters
        self._shortest_cut = min(characters, _SHORT_TEXT)

    def convert(self, value: Any, depth: int) -> Any:
        self._values_left -= 1
        if value is None or (isinstance(value, int | float) and abs(value) < _LARGEST_NUMBER):
            return value
        if not isinstance(value, Mapping | list | tuple):
            text = redact(truncate_content(_as_text(value), max(self._characters_left, self._shortest_cut)))
            self._characters_left -= len(text)
            return text
        if depth == MAX_DEPTH:
            return _MORE
        return self._mapping(value, depth) if isinstance(value, Mapping) else self._list(value, depth)

    @property
    def _is_spent(self) -> bool:
        return self._values_left <= 0 or self._characters_left <= 0

    def _list(self, values: Iterable[Any], depth: int) -> list[Any]:
        kept: list[Any] = []
        for value in values:
            if self._is_spent:
                return [*kept, _MORE]
            kept.append(self.convert(value, depth + 1))
        return kept

    def _mapping(self, entries: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for count, (key, value) in enumerate(entries.items()):
            # The outermost entries are a call's arguments, and a long one must not crowd out the others.
            if self._is_spent and (depth > 0 or count >= MAX_VALUES):
                return kept | {_MORE: _MORE}
            is_credential = is_secret_name(key) and key != "key" and not isinstance(value, bool | None)
            name = truncate_content(_as_text(key), _SHORT_TEXT)
            kept[name] = "[hidden]" if is_credential else self.convert(value, depth + 1)
        return kept


def _as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
