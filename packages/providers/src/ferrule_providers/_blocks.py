"""Arranges turns for the formats whose messages are lists of blocks: Anthropic's Messages and Bedrock's Converse."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from ferrule_providers._turns import Turn

_LONGEST_ID = 56  # of 64, with room for a number


def block_messages(turns: Iterable[Turn], blocks_of: Callable[[Turn], list[dict[str, Any]]]) -> dict[str, Any]:
    """`system`, if there is one, and `messages`, whose roles alternate. Results are blocks of the user's."""
    system: list[dict[str, Any]] = []
    messages: list[dict[str, Any]] = []
    for turn in turns:
        if turn.role == "system" and not messages:
            system += blocks_of(turn)
            continue
        role = "assistant" if turn.role == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += blocks_of(turn)
    if not messages:
        return {"messages": [{"role": "user", "content": system}]}
    return {"system": system, "messages": messages} if system else {"messages": messages}


def with_plain_call_ids(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Claude refuses ids that repeat or hold punctuation, as those in a run that another model began may."""
    used: set[str] = set()
    renamed: dict[str | None, str] = {}
    for turn in turns:
        for call in turn.tool_calls:
            name = re.sub(r"[^\w-]", "_", call.id[:_LONGEST_ID], flags=re.ASCII)
            while not name or name in used:
                name += f"_{len(used)}"
            used.add(name)
            renamed[call.id] = name
        calls = [replace(call, id=renamed[call.id]) for call in turn.tool_calls]
        yield replace(turn, tool_calls=calls, tool_call_id=renamed.get(turn.tool_call_id))
