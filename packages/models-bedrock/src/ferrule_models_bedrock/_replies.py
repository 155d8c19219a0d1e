"""Reads Converse replies. A whole one is read as the events that would have streamed it."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ferrule.messages import ChatMessageStreamDelta, ChatMessageToolCallFunction, ChatMessageToolCallStreamDelta
from ferrule.usage import TokenUsage

REASONING = "bedrock_reasoning"
"""The key, in `provider_data`, of the signed reasoning that must go back with a message's calls."""

_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
    "refusal": "refusal",
}


def read_events(events: Iterable[Mapping[str, Any]]) -> Iterator[ChatMessageStreamDelta]:
    thoughts: dict[int, list[Mapping[str, Any]]] = {}
    for event in events:
        if block := event.get("contentBlockStart"):
            if call := block["start"].get("toolUse"):
                yield _call_delta(block["contentBlockIndex"], call["toolUseId"], call["name"], "")
        elif block := event.get("contentBlockDelta"):
            index, delta = block.get("contentBlockIndex", 0), block["delta"]
            if "toolUse" in delta:
                yield _call_delta(index, None, "", delta["toolUse"]["input"])
            elif "reasoningContent" in delta:
                thoughts.setdefault(index, []).append(delta["reasoningContent"])
                yield ChatMessageStreamDelta(reasoning=delta["reasoningContent"].get("text"))
            else:
                yield ChatMessageStreamDelta(delta.get("text"))
        elif stop := event.get("messageStop"):
            kept = {REASONING: [_joined(pieces) for pieces in thoughts.values()]} if thoughts else None
            reason = _FINISH_REASONS.get(stop["stopReason"], "stop")
            yield ChatMessageStreamDelta(finish_reason=reason, provider_data=kept)
        elif usage := event.get("metadata", {}).get("usage"):
            cached = usage.get("cacheReadInputTokens", 0)
            sent = usage["inputTokens"] + cached + usage.get("cacheWriteInputTokens", 0)
            yield ChatMessageStreamDelta(token_usage=TokenUsage(sent, usage["outputTokens"], cached_tokens=cached))


def as_events(response: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for index, block in enumerate(response["output"]["message"]["content"]):
        delta = block
        if call := block.get("toolUse"):
            yield {"contentBlockStart": {"contentBlockIndex": index, "start": block}}
            delta = {"toolUse": {"input": json.dumps(call["input"])}}
        elif thought := block.get("reasoningContent"):
            delta = {"reasoningContent": thought.get("reasoningText", thought)}
        yield {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}
    yield {"messageStop": {"stopReason": response.get("stopReason")}}
    yield {"metadata": response}


def _call_delta(index: int, call_id: str | None, name: str, arguments: str) -> ChatMessageStreamDelta:
    function = ChatMessageToolCallFunction(arguments, name)
    return ChatMessageStreamDelta(tool_calls=[ChatMessageToolCallStreamDelta(index, call_id, "function", function)])


def _joined(pieces: list[Mapping[str, Any]]) -> dict[str, Any]:
    if redacted := b"".join(piece.get("redactedContent", b"") for piece in pieces):
        return {"redacted": b64encode(redacted).decode()}
    text, signature = ("".join(piece.get(name, "") for piece in pieces) for name in ("text", "signature"))
    return {"reasoningText": {"text": text, **({"signature": signature} if signature else {})}}
