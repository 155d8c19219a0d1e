"""Reads Converse replies. A whole one is read as the events that would have streamed it."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ferrule.messages import (
    ChatMessageStreamDelta,
    ChatMessageToolCallFunction,
    ChatMessageToolCallStreamDelta,
    parse_json_if_needed,
)
from ferrule.usage import TokenUsage
from ferrule_providers import malformed_call, thinking_to_keep

REASONING = "bedrock_reasoning"
"""The key, in `provider_data`, of the reasoning that goes back with a message. Its bytes are in base64."""

_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
    "refusal": "refusal",
    "tool_use": "tool_calls",
}
_MALFORMED = ("malformed_tool_use", "malformed_model_output")


def read_events(
    events: Iterable[Mapping[str, Any]], model_id: str | None, price: Callable[..., float | None]
) -> Iterator[ChatMessageStreamDelta]:
    blocks: dict[int, list[Mapping[str, Any]]] = {}
    for event in events:
        if block := event.get("contentBlockStart") or event.get("contentBlockDelta"):
            index, piece = block.get("contentBlockIndex", 0), block.get("start") or block.get("delta") or {}
            blocks.setdefault(index, []).append(piece)
            yield _delta(index, piece)
        elif stop := event.get("messageStop"):
            if stop["stopReason"] in _MALFORMED:
                raise malformed_call(model_id, stop["stopReason"])
            kept = thinking_to_keep(list(filter(None, map(_joined, blocks.values()))))
            reason = _FINISH_REASONS.get(stop["stopReason"], "stop")
            yield ChatMessageStreamDelta(finish_reason=reason, provider_data={REASONING: kept} if kept else None)
        elif event.get("metadata", {}).get("usage"):
            yield ChatMessageStreamDelta(token_usage=_read_usage(event["metadata"], price))


def as_events(response: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for index, block in enumerate(response["output"].get("message", {}).get("content", ())):
        delta = block
        if call := block.get("toolUse"):
            delta = {"toolUse": {**call, "input": json.dumps(call.get("input", {}))}}
        elif thought := block.get("reasoningContent"):
            delta = {"reasoningContent": thought.get("reasoningText", thought)}
        yield {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}
    yield {"messageStop": {"stopReason": response.get("stopReason")}}
    yield {"metadata": response}


def _delta(index: int, piece: Mapping[str, Any]) -> ChatMessageStreamDelta:
    if (call := piece.get("toolUse")) is None:
        return ChatMessageStreamDelta(piece.get("text"), reasoning=piece.get("reasoningContent", {}).get("text"))
    function = ChatMessageToolCallFunction(call.get("input", ""), call.get("name", ""))
    part = ChatMessageToolCallStreamDelta(index, call.get("toolUseId"), "function", function)
    return ChatMessageStreamDelta(tool_calls=[part])


def _joined(pieces: list[Mapping[str, Any]]) -> dict[str, Any] | None:
    if calls := [piece["toolUse"] for piece in pieces if "toolUse" in piece]:
        arguments = parse_json_if_needed("".join(call.get("input", "") for call in calls) or "{}")
        return {"toolUse": {"toolUseId": calls[0].get("toolUseId"), "name": calls[0].get("name"), "input": arguments}}
    if not (thoughts := [piece["reasoningContent"] for piece in pieces if "reasoningContent" in piece]):
        text = "".join(piece.get("text", "") for piece in pieces)
        return {"text": text} if text.strip() else None
    if redacted := b"".join(thought.get("redactedContent", b"") for thought in thoughts):
        return {"reasoningContent": {"redactedContent": b64encode(redacted).decode()}}
    text, signature = ("".join(thought.get(name, "") for thought in thoughts) for name in ("text", "signature"))
    return {"reasoningContent": {"reasoningText": {"text": text, **({"signature": signature} if signature else {})}}}


def _read_usage(metadata: Mapping[str, Any], price: Callable[..., float | None]) -> TokenUsage:
    counts = metadata["usage"]
    read, written = counts.get("cacheReadInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
    usage = TokenUsage(counts["inputTokens"] + read + written, counts["outputTokens"], cached_tokens=read)
    usage.cost = price(
        usage,
        cache_write_tokens=written,
        cache_write_1h_tokens=sum(
            each["inputTokens"] for each in counts.get("cacheDetails", ()) if each["ttl"] == "1h"
        ),
        service_tier=metadata.get("serviceTier", {}).get("type"),
    )
    return usage
