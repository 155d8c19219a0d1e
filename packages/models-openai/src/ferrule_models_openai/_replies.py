"""Reads replies of the Responses API."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ferrule.errors import ModelError, TransientModelError
from ferrule.messages import (
    ChatMessage,
    ChatMessageStreamDelta,
    ChatMessageToolCallFunction,
    ChatMessageToolCallStreamDelta,
    agglomerate_stream_deltas,
)
from ferrule.usage import TokenUsage
from ferrule_models_openai._items import OUTPUT, Item, text_of

_KIND_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed")


@dataclass
class FailedResponse(Exception):
    """The server reported a failure after it had sent the status 200."""

    body: Any


@dataclass
class _Output:
    """One item of the output, and the pieces of its text or arguments that have been passed on."""

    item: Item = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    done: bool = False


class ResponseReader:
    """Reads one reply: give `whole` the response, or give `read` each event of its stream and then call `last`.

    Args:
        request: What was asked.
        origin: Stored with the items that go back, to tell who can read them.
        price: A model's `price`.
    """

    def __init__(self, request: Mapping[str, Any], origin: str, price: Callable[..., float | None]) -> None:
        self._origin, self._price = origin, price
        self._has_tools = bool(request.get("tools"))
        self._wants_json = request.get("text", {}).get("format", {}).get("type", "text") != "text"
        self._outputs: defaultdict[int, _Output] = defaultdict(_Output)
        self._latest: dict[str, tuple[int, int]] = {}
        self._response: Mapping[str, Any] | None = None

    def whole(self, response: Any) -> ChatMessage:
        data = _plain(response)
        if not data.get("error") and "output" not in data:
            raise TransientModelError("The server's reply holds no output: check that the address is that of its API.")
        message = agglomerate_stream_deltas([self._end(data), self.last()])
        message.raw = response
        return message

    def read(self, event: Any) -> ChatMessageStreamDelta:
        data = _plain(event)
        name, index = data.get("type", ""), data.get("output_index", 0)
        if name == "error":
            raise FailedResponse(data)
        if name in _ENDS:
            return self._end({"status": name.removeprefix("response."), **data["response"]})
        if name == "response.output_item.added":
            self._outputs[index].item = data["item"]
        elif name == "response.output_item.done":
            return self._finish(index, data["item"])
        elif name in _KIND_OF_DELTA:
            self._outputs[index].item.setdefault("type", _KIND_OF_DELTA[name])
            return self._piece(index, data.get("delta", ""), data.get("summary_index", 0))
        return ChatMessageStreamDelta()

    def last(self) -> ChatMessageStreamDelta:
        """Usage, the finish reason (None if the stream broke off) and what the server will need back."""
        if self._response is None:
            return ChatMessageStreamDelta()
        items = [self._outputs[index].item for index in sorted(self._outputs)]
        reason = _finish_reason(self._response, items)
        kept = {OUTPUT: {"origin": self._origin, "items": items}} if reason == "stop" and _can_go_back(items) else None
        if reason == "stop" and self._has_tools and items and items[-1].get("phase") == "commentary":
            reason = "tool_calls"  # it announces a call, and is no answer even if the call never came
        return ChatMessageStreamDelta(token_usage=self._usage(self._response), finish_reason=reason, provider_data=kept)

    def _end(self, response: Mapping[str, Any]) -> ChatMessageStreamDelta:
        """Whatever the events have not yet told."""
        status = response.get("status", "completed")
        if response.get("error") or status == "failed":
            raise FailedResponse(response.get("error") or {"message": "the response failed"})
        if status not in ("completed", "incomplete"):
            raise ModelError(f"The response is {status!r}, not complete: background responses are not supported.")
        self._response = response
        told = [output for output in self._outputs.values() if output.done]
        items = response.get("output", [])
        if len(told) >= len(items):
            return ChatMessageStreamDelta()
        rest = [self._finish(index, item) for index, item in enumerate(items) if not self._outputs[index].done]
        return ChatMessageStreamDelta(
            "".join(delta.content or "" for delta in rest) or None,
            [call for delta in rest for call in delta.tool_calls or ()] or None,
            reasoning="".join(delta.reasoning or "" for delta in rest) or None,
        )

    def _finish(self, index: int, item: Item) -> ChatMessageStreamDelta:
        """The rest of an item, of which a server may have streamed all, some or nothing."""
        output = self._outputs[index]
        output.item, output.done, streamed = item, True, "".join(output.pieces)
        if item["type"] == "reasoning":
            parts = [] if streamed else item.get("summary") or item.get("content") or []
            return self._piece(index, "\n\n".join(part["text"] for part in parts))
        if item["type"] not in ("message", "function_call"):
            return ChatMessageStreamDelta()
        whole = text_of(item) if item["type"] == "message" else item.setdefault("arguments", "")
        if not whole.startswith(streamed):
            raise TransientModelError(
                "The server's stream differs from its finished reply: try again, or do not stream."
            )
        return self._piece(index, whole.removeprefix(streamed))

    def _piece(self, index: int, text: str, part: int = 0) -> ChatMessageStreamDelta:
        self._outputs[index].pieces.append(text)
        item = self._outputs[index].item
        if item["type"] == "function_call":
            function = ChatMessageToolCallFunction(text, item.get("name", ""))
            call = ChatMessageToolCallStreamDelta(index, item.get("call_id"), "function", function)
            return ChatMessageStreamDelta(tool_calls=[call])
        if not text:
            return ChatMessageStreamDelta()
        aside = item["type"] == "reasoning" or (self._wants_json and item.get("phase") == "commentary")
        channel, place = "reasoning" if aside else "content", (index, part)
        if self._latest.get(channel, place) != place:
            text = f"\n\n{text}"
        self._latest[channel] = place
        return ChatMessageStreamDelta(reasoning=text) if aside else ChatMessageStreamDelta(text)

    def _usage(self, response: Mapping[str, Any]) -> TokenUsage | None:
        counts = response.get("usage", {})
        if "input_tokens" not in counts:
            return None
        cache = counts.get("input_tokens_details", {})
        # OpenAI counts reasoning as output. Other servers may count it only in the total.
        output = max(counts.get("output_tokens", 0), counts.get("total_tokens", 0) - counts["input_tokens"])
        usage = TokenUsage(counts["input_tokens"], output, cached_tokens=cache.get("cached_tokens", 0))
        usage.cost = counts["cost"] if isinstance(counts.get("cost"), int | float) else None  # a gateway's own word
        usage.cost = self._price(
            usage,
            model=response.get("model"),
            cache_write_tokens=cache.get("cache_write_tokens", 0),
            service_tier=response.get("service_tier"),
        )
        return usage


def _plain(reply: Any) -> Mapping[str, Any]:
    """The fields that the server sent, less those that are null, which it does not always take back."""
    if not hasattr(reply, "to_dict"):
        return {}
    data: Mapping[str, Any] = reply.to_dict(exclude_none=True, warnings=False)
    return data


def _finish_reason(response: Mapping[str, Any], items: list[Item]) -> str:
    parts = (part for item in items if item["type"] == "message" for part in item.get("content", ()))
    cause = response.get("incomplete_details", {}).get("reason")
    if cause == "content_filter" or any(part["type"] == "refusal" for part in parts):
        return "refusal"
    return "length" if response.get("status") == "incomplete" else "stop"


def _can_go_back(items: list[Item]) -> bool:
    """Reasoning must hold its content, as the server stores none, and lead to something. Only functions get results."""
    reasoning = (item for item in items if item["type"] == "reasoning")
    return (
        bool(items)
        and items[-1]["type"] != "reasoning"
        and all(item.get("encrypted_content") or item.get("content") for item in reasoning)
        and all(item["type"] == "function_call" for item in items if "call_id" in item)
    )
