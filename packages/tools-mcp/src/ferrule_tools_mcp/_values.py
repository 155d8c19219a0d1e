"""The value of a server's result, from its blocks and its structured content."""

import json
from typing import Any

from mcp import types

from ferrule_tools_mcp._content import from_block


def as_text(result: types.CallToolResult) -> str:
    """The text blocks, and after them the structured content if they only summarize it."""
    texts = [value for value in map(from_block, result.content) if isinstance(value, str)]
    text, data = "\n".join(texts), result.structured_content
    if data is None or (texts and _spells_out(texts, data)):
        return text
    shown = _parsed(text)
    if isinstance(shown, dict | list):  # programs parse this text, so it has to stay JSON
        has_more = isinstance(shown, dict) and isinstance(data, dict) and not data.keys() <= shown.keys()
        return _dumped(shown | data | shown) if has_more else text
    return "\n".join([*texts, _dumped(data)])


def as_value(result: types.CallToolResult, is_wrapped: bool | None) -> Any:
    """`is_wrapped` says whether the value is inside `{"result": ...}`, or is None if the tool has no output schema."""
    values, data = [_parsed(from_block(block)) for block in result.content], result.structured_content
    if data is None:
        return values[0] if len(values) == 1 else values or None
    if is_wrapped is None:  # the text decides: it spells out the value, and not a wrapper around it
        is_wrapped = isinstance(data, dict) and list(data) == ["result"] and values != [data]
    return data.get("result") if is_wrapped else data


def with_media(result: types.CallToolResult, values: list[Any], structured_output: bool) -> Any:
    """The `values` of its blocks in order, and last the structured content if it is not a copy of them."""
    data = result.structured_content
    if data is not None and not _spells_out([value for value in values if isinstance(value, str)], data):
        text = _dumped(data)
        encoded = (
            getattr(block, "data", getattr(getattr(block, "resource", None), "blob", "")) for block in result.content
        )
        if not any(each and each in text for each in encoded):
            values = [*values, data if structured_output else text]
    return values[0] if len(values) == 1 else values


def _spells_out(texts: list[str], data: Any) -> bool:
    """Servers write a value as JSON, or as its only member: text as it is, and a list as a block for each item."""

    def says(text: str, value: Any) -> bool:
        return value in (text, _parsed(text))

    member = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    if isinstance(member, list) and len(member) == len(texts):
        items = [
            each.get("text", each) if isinstance(each, dict) and each.get("type") == "text" else each for each in member
        ]
        if all(map(says, texts, items)):
            return True
    return data == {} or any(says(text, data) or says(text, member) for text in texts)


def _dumped(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
