"""A history as the input items of the Responses API.

The vendor ties a reasoning item to the items that came with it, by their ids. So a reply goes back either whole, as it
came, or written anew from its text and calls, with no reasoning and no ids.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from ferrule.messages import parse_json_if_needed
from ferrule_providers import Turn, encodable

Item: TypeAlias = dict[str, Any]

OUTPUT = "responses_output"
"""The key, in `provider_data`, of a reply's `items` and of their `origin`: the model and account that can read them."""

_LONGEST_NAME = 64
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")


def input_items(turns: Iterable[Turn], origin: str) -> list[Item]:
    items: list[Item] = []
    used: set[str] = set()
    sent_as: dict[str | None, str] = {}
    for turn in turns:
        if turn.role == "tool":
            output = _content(turn.parts)
            items.append({"type": "function_call_output", "call_id": sent_as[turn.tool_call_id], "output": output})
        elif turn.role == "assistant":
            sent_as = {call.id: _claim(call.id, used) for call in turn.tool_calls}
            original = _original(turn, origin)
            ids = {item["id"] for item in original if "id" in item}
            if original and used.isdisjoint(ids):
                used |= ids
                items += (_renamed(item, sent_as) for item in original)
            else:
                items += (_renamed(item, sent_as) for item in _written_anew(turn))
        else:
            items.append({"type": "message", "role": turn.role, "content": _content(turn.parts)})
    return items


def without_reasoning(payload: dict[str, Any]) -> dict[str, Any]:
    """The request without its reasoning items, and without the ids that refer to them."""
    items = [
        {"type": "message", "role": "assistant", "content": text_of(item)}
        if item.get("role") == "assistant" and "id" in item
        else {name: value for name, value in item.items() if name != "id"}
        for item in payload["input"]
        if item["type"] in ("message", "function_call", "function_call_output")
    ]
    return {**payload, "input": items}


def has_chat_audio(items: Iterable[Item]) -> bool:
    """Whether a message holds audio in the form that only Chat Completions takes."""
    return any(
        "input_audio" in part for item in items if isinstance(item.get("content"), list) for part in item["content"]
    )


def text_of(message: Mapping[str, Any]) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in message.get("content") or ())


def _original(turn: Turn, origin: str) -> list[Item]:
    """The items of the reply that this turn was, if they can be read here and the turn still says what they say."""
    kept = turn.provider_data.get(OUTPUT) or {}
    items: list[Item] = kept["items"] if kept.get("origin") == origin else []
    said = "\n\n".join(filter(None, (text_of(item) for item in items if item["type"] == "message")))
    calls = [
        (item["call_id"], item["name"], parse_json_if_needed(item["arguments"]))
        for item in items
        if item["type"] == "function_call"
    ]
    now = [(call.id, call.function.name, call.function.arguments) for call in turn.tool_calls]
    return items if (said.strip(), calls) == (_text(turn.parts).strip(), now) else []


def _written_anew(turn: Turn) -> Iterator[Item]:
    if text := _text(turn.parts):
        yield {"type": "message", "role": "assistant", "content": text}
    for call in turn.tool_calls:
        arguments = encodable(json.dumps(call.function.arguments, ensure_ascii=False, default=str))
        yield {"type": "function_call", "call_id": call.id, "name": call.function.name, "arguments": arguments}


def _claim(call_id: str, used: set[str]) -> str:
    """Other providers repeat ids, or make longer ones. For caches, a substitute depends only on earlier items."""
    number = len(used)
    while call_id in used or not 0 < len(call_id) <= _LONGEST_NAME:
        call_id, number = f"call_{number}", number + 1
    used.add(call_id)
    return call_id


def _renamed(item: Item, sent_as: Mapping[str | None, str]) -> Item:
    if item["type"] != "function_call":
        return item
    # A model may make up a name that the API does not take back.
    name = _NOT_IN_NAMES.sub("_", item["name"])[:_LONGEST_NAME] or "_"
    return {**item, "call_id": sent_as[item["call_id"]], "name": name}


def _text(parts: list[Item]) -> str:
    return "\n".join(part["text"] for part in parts if part["type"] == "text")


def _content(parts: list[Item]) -> str | list[Item]:
    plain = all(part.keys() == {"type", "text"} for part in parts)
    return "\n".join(part["text"] for part in parts) if plain else [_part(part) for part in parts]


def _part(part: Item) -> Item:
    """A part of Chat Completions as its counterpart. Any other is taken to be one of the Responses API."""
    marker = {name: value for name, value in part.items() if name == "prompt_cache_breakpoint"}
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text, **marker}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto"), **marker}
        case {"type": "file", "file": file}:
            return {"type": "input_file", **file, **marker}
    return part
