"""Reads the events of a streamed reply."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from ferrule.messages import (
    ChatMessageStreamDelta,
    ChatMessageToolCallFunction,
    ChatMessageToolCallStreamDelta,
    parse_json_if_needed,
)
from ferrule.usage import TokenUsage
from ferrule_providers import malformed_call, thinking_to_keep

THINKING = "anthropic_thinking"
"""The key, in `provider_data`, of the signed thinking that goes back with a message."""

_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",  # a server tool's turn that is not over, and so no answer
    "refusal": "refusal",
    "tool_use": "tool_calls",
}
_STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")


class EventReader:
    """Give `read` each event of one stream, then call `last`. `price` is the model's method."""

    def __init__(self, model_id: str | None, price: Callable[..., float | None]) -> None:
        self._model_id, self._price = model_id, price
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: dict[str, Any] = {}
        self._ending: Mapping[str, Any] = {}

    def read(self, sdk_event: Any) -> ChatMessageStreamDelta:
        event = sdk_event.to_dict(exclude_none=True, warnings=False)
        match event.get("type"):
            case "message_start":
                self._usage = event["message"].get("usage", {})
                self._model_id = event["message"].get("model", self._model_id)
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return self._add(event["index"], event["content_block"])
            case "content_block_delta":
                return self._add(event["index"], event["delta"])
            case "content_block_stop" if not self._joined(event["index"], "partial_json"):
                # A call without arguments has no pieces, nor has one that a gateway sent whole.
                whole = json.dumps(self._blocks[event["index"]].get("input", {}))
                return self._add(event["index"], {"partial_json": whole})
            case "message_delta":
                self._usage |= event.get("usage", {})  # running totals
                self._ending = event["delta"]
        return ChatMessageStreamDelta()

    def last(self) -> ChatMessageStreamDelta:
        """Usage, the finish reason (None if the stream broke off) and the thinking to send back."""
        if not (reason := self._ending.get("stop_reason")):
            return ChatMessageStreamDelta()
        if reason == "schema_enforcement_failed":
            raise malformed_call(self._model_id, reason)
        kept = thinking_to_keep(list(filter(None, map(self._whole_block, self._blocks))))
        return ChatMessageStreamDelta(
            self._grounds_of_refusal() if reason == "refusal" else None,
            token_usage=self._read_usage(),
            finish_reason=_FINISH_REASONS.get(reason, "stop"),
            provider_data={THINKING: kept} if kept else None,
        )

    def _add(self, index: int, piece: Mapping[str, Any]) -> ChatMessageStreamDelta:
        for name in piece.keys() & _STREAMED_FIELDS:
            self._pieces[index, name].append(piece[name])
        if self._blocks[index]["type"] != "tool_use":
            return ChatMessageStreamDelta(piece.get("text"), reasoning=piece.get("thinking"))
        function = ChatMessageToolCallFunction(piece.get("partial_json", ""), piece.get("name", ""))
        call = ChatMessageToolCallStreamDelta(index, piece.get("id"), "function", function)
        return ChatMessageStreamDelta(tool_calls=[call])

    def _joined(self, index: int, name: str) -> str:
        return "".join(self._pieces[index, name])

    def _whole_block(self, index: int) -> dict[str, Any] | None:
        block = self._blocks[index]
        match block["type"]:
            case "text":
                return {"type": "text", "text": text} if (text := self._joined(index, "text")).strip() else None
            case "thinking":
                return block | {name: self._joined(index, name) for name in ("thinking", "signature")}
            case "tool_use":
                arguments = parse_json_if_needed(self._joined(index, "partial_json"))
                return {"type": "tool_use", "id": block["id"], "name": block["name"], "input": arguments}
        return block

    def _grounds_of_refusal(self) -> str | None:
        details = self._ending.get("stop_details", {})
        grounds = ": ".join(details[name] for name in ("category", "explanation") if details.get(name))
        return f"\n[{grounds}]" if grounds else None

    def _read_usage(self) -> TokenUsage | None:
        counts = self._usage
        if "input_tokens" not in counts:
            return None
        read, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
        usage = TokenUsage(counts["input_tokens"] + read + written, counts.get("output_tokens", 0), cached_tokens=read)
        usage.cost = self._price(
            usage,
            model=self._model_id,
            cache_write_tokens=written,
            cache_write_1h_tokens=counts.get("cache_creation", {}).get("ephemeral_1h_input_tokens", 0),
            speed=counts.get("speed"),
        )
        return usage
