"""Writes requests in the chat-completions format."""

import json
from collections.abc import Container, Iterable
from typing import Any

from ferrule_providers._chat_replies import CALL_EXTRAS, REASONING_FIELDS
from ferrule_providers._turns import Turn, encodable


def chat_messages(turns: Iterable[Turn], *, all_reasoning: bool = False) -> list[dict[str, Any]]:
    """Turns as chat-completions messages. Content that is only text is one string, which every server takes.

    Reasoning goes back with calls. With `all_reasoning`, for a request that offers tools, it goes with any reply.
    """
    messages: list[dict[str, Any]] = []
    for turn in _with_images_after_results(turns):
        message: dict[str, Any] = {"role": turn.role, "content": _content(turn.parts)}
        if turn.tool_call_id:
            message["tool_call_id"] = turn.tool_call_id
        if turn.tool_calls:
            message["tool_calls"] = _calls(turn)
        if turn.tool_calls or all_reasoning:
            message |= {name: turn.provider_data[name] for name in REASONING_FIELDS if name in turn.provider_data}
        messages.append(message)
    return messages


def _with_images_after_results(turns: Iterable[Turn]) -> list[Turn]:
    """A result can hold only text, and nothing may come between results: their images follow as the user's."""
    arranged: list[Turn] = []
    images: list[dict[str, Any]] = []
    for turn in turns:
        if turn.role == "tool":
            images += [part for part in turn.parts if part["type"] != "text"]
            texts = [part for part in turn.parts if part["type"] == "text"] or [{"type": "text", "text": "(an image)"}]
            arranged.append(Turn("tool", texts, tool_call_id=turn.tool_call_id))
            continue
        if images and turn.role == "user":
            turn = Turn("user", images + turn.parts)
        elif images:
            arranged.append(Turn("user", images))
        images = []
        arranged.append(turn)
    return [*arranged, Turn("user", images)] if images else arranged


def _content(parts: list[dict[str, Any]]) -> str | list[dict[str, Any]] | None:
    if any(part.keys() != {"type", "text"} for part in parts):
        return parts
    return "\n".join(part["text"] for part in parts) or None


def _calls(turn: Turn) -> list[dict[str, Any]]:
    calls = []
    for index, call in enumerate(turn.tool_calls):
        arguments = encodable(json.dumps(call.function.arguments, ensure_ascii=False, default=str))
        function = {"name": call.function.name, "arguments": arguments}
        extras = turn.provider_data.get(CALL_EXTRAS, {}).get(str(index), {})
        calls.append({"id": call.id, "type": "function", "function": function, **extras})
    return calls


def with_extra_body(payload: dict[str, Any], known: Container[str]) -> dict[str, Any]:
    """Move the parameters that an SDK does not know, such as a server's own `top_k`, into its `extra_body`."""
    others = {name: value for name, value in payload.items() if name not in known}
    kept = {name: value for name, value in payload.items() if name in known}
    if others:
        kept["extra_body"] = others | (kept.get("extra_body") or {})
    return kept
