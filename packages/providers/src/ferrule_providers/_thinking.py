"""Sends Claude's signed thinking back only where it is still valid.

A signature binds a block to the system prompt, the tools and the messages before it, and to the thinking that it
followed. Blocks may be left out at the start or the end, but not between others
(https://platform.claude.com/docs/en/build-with-claude/preserved-thinking).

Each reply keeps a digest of those things as they were sent. It is taken from the payload, in the Messages, Converse or
chat-completions format, so it needs no knowledge of what edited the history, and holds in another process.
"""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import takewhile
from typing import Any, TypeAlias

from ferrule.messages import ChatMessage
from ferrule_providers._fallbacks import Fallback

Block: TypeAlias = dict[str, Any]

BINDING = "thinking_binding"
"""The key, in `provider_data`, of the digests of a reply's thinking and of the thinking that it followed."""
REFUSED_THINKING = r"invalid\W+(signature|data)\W+in\W+(redacted_)?thinking|thinking\W+blocks.{0,60}cannot be modified"
"""What the vendor says of a block that it does not accept."""

_CHAT_BLOCKS = ("thinking_blocks", "reasoning_details")
_CHAT_FIELDS = (*_CHAT_BLOCKS, "reasoning_content", "reasoning")


def with_binding(provider_data: dict[str, Any] | None, payload: Mapping[str, Any]) -> dict[str, Any] | None:
    """The `provider_data` of the reply to `payload`, with what its signed thinking is bound to, if it has any."""
    if not provider_data or "messages" not in payload or not (signatures := _signatures(provider_data.values())):
        return provider_data
    *earlier, (_, digest) = _digests(payload, signatures)
    return {**provider_data, BINDING: {"digest": digest, "follows": earlier[-1][1] if earlier else None}}


def without_stale_thinking(
    payload: dict[str, Any], history: Iterable[ChatMessage | Mapping[str, Any]]
) -> dict[str, Any]:
    """`payload`, which was built from `history`, with only the latest thinking that is valid and all that it follows.

    Thinking with no binding, as in runs that version 0.1 stored, cannot be checked and is left out.
    """
    if not any(map(_signatures_of, payload.get("messages", ()))):
        return payload
    follows = {binding["digest"]: binding["follows"] for binding in filter(None, map(_binding, history))}
    valid = {digest: position for position, digest in _digests(payload) if digest in follows}
    kept = set()
    link = next(reversed(valid), None)
    while link in valid:
        kept.add(valid.pop(link))
        link = follows[link]
    messages = [each if position in kept else _unsigned(each) for position, each in enumerate(payload["messages"])]
    return {**payload, "messages": messages}


def without_thinking(payload: dict[str, Any]) -> dict[str, Any]:
    """`payload` with no signed thinking. The reply then follows none, so later requests leave the same blocks out."""
    return without_stale_thinking(payload, ())


def _without_budget(payload: dict[str, Any]) -> dict[str, Any]:
    for path in (["thinking"], ["reasoning_effort"], ["additionalModelRequestFields", "thinking"]):
        payload = Fallback.drop(*path).change(payload)
    return payload


THINKING_FALLBACKS = (
    Fallback("earlier thinking", REFUSED_THINKING, without_thinking, lasting=False),
    # With a budget for thinking, older models cannot go on with a turn that has lost its blocks.
    Fallback("thinking", r"expected\W+thinking\W+or\W+redacted_thinking", _without_budget, lasting=False),
)


def thinking_to_keep(content: Sequence[Block]) -> list[Block]:
    """Of a reply's blocks, what `with_thinking` needs: the thinking, and the rest only if some thinking follows it."""
    leading = list(takewhile(_is_thinking, content))
    return list(content) if any(map(_is_thinking, content[len(leading) :])) else leading


def with_thinking(content: Sequence[Block], kept: Sequence[Block]) -> list[Block]:
    """A message's text and calls with its thinking in place. Thinking that came after an edited part is stale."""
    if all(map(_is_thinking, kept)):
        return [*kept, *content]
    return list(kept if _said(kept) == _said(content) else content)


def _said(content: Sequence[Block]) -> tuple[str, list[Block]]:
    calls = [block for block in content if "text" not in block and not _is_thinking(block)]
    return "".join(block.get("text", "") for block in content).strip(), calls


def _digests(payload: Mapping[str, Any], reply: Sequence[str] = ()) -> Iterator[tuple[int, str]]:
    """For each message with signed thinking, and last for the `reply`'s signatures: its position and its digest."""
    tools = payload.get("tools") or payload.get("toolConfig", {}).get("tools")
    model = payload.get("model") or payload.get("modelId")
    prefix = sha256(_encoded([model, _unmarked(payload.get("system")), _unmarked(tools)]))
    for position, message in enumerate(payload["messages"]):
        if signatures := _signatures_of(message):
            yield position, sha256(prefix.digest() + _encoded(signatures)).hexdigest()
        message = _unsigned(message)
        prefix.update(_encoded({**message, "content": _unmarked(message.get("content"))}))
    if reply:
        yield len(payload["messages"]), sha256(prefix.digest() + _encoded(reply)).hexdigest()


def _binding(message: ChatMessage | Mapping[str, Any]) -> Any:
    data = message.provider_data if isinstance(message, ChatMessage) else message.get("provider_data")
    return (data or {}).get(BINDING)


def _is_thinking(block: Mapping[str, Any]) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking") or "reasoningContent" in block


def _signatures_of(message: Any) -> list[str]:
    if not isinstance(message, Mapping) or message.get("role") != "assistant":
        return []
    return _signatures(message.get(name) for name in ("content", *_CHAT_BLOCKS))


def _signatures(fields: Iterable[Any]) -> list[str]:
    blocks = (block for field in fields if isinstance(field, list) for block in field if isinstance(block, Mapping))
    return sorted(filter(None, map(_signature, blocks)))


def _signature(block: Mapping[str, Any]) -> Any:
    """Other vendors' reasoning is not bound to the history, and some of them insist on having it back."""
    if thought := block.get("reasoningContent"):
        sealed = thought.get("redactedContent") or thought.get("reasoningText", {}).get("signature")
        return b64encode(sealed).decode() if isinstance(sealed, bytes) else sealed
    if _is_thinking(block) or str(block.get("format")).startswith("anthropic"):
        return block.get("signature") or block.get("data")
    return None if block.get("format") else block.get("signature")


def _unsigned(message: Block) -> Block:
    if not _signatures_of(message):
        return message
    kept = {name: value for name, value in message.items() if name not in _CHAT_FIELDS}
    if isinstance(kept.get("content"), list):
        kept["content"] = [block for block in kept["content"] if not _is_thinking(block)]
    return kept


def _unmarked(blocks: Any) -> Any:
    """Without cache markers, which move at each step and bind nothing."""
    if not isinstance(blocks, list):
        return blocks
    return [
        {name: value for name, value in block.items() if name != "cache_control"}
        for block in blocks
        if "cachePoint" not in block
    ]


def _encoded(value: Any) -> bytes:
    return json.dumps(value, default=_stand_in).encode()


def _stand_in(value: Any) -> str:
    return sha256(value).hexdigest() if isinstance(value, bytes) else repr(value)
