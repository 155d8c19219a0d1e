"""Reads replies in the chat-completions format, with the fields that providers have added to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias

from ferrule.errors import TransientModelError
from ferrule.messages import (
    ChatMessage,
    ChatMessageStreamDelta,
    ChatMessageToolCallFunction,
    ChatMessageToolCallStreamDelta,
    agglomerate_stream_deltas,
)
from ferrule.usage import TokenUsage

Pricer: TypeAlias = Callable[[Any], float | None]

_REASONING_TEXT = ("reasoning_content", "reasoning")
_REASONING_BLOCKS = ("reasoning_details", "thinking_blocks")
REASONING_FIELDS = _REASONING_TEXT + _REASONING_BLOCKS
"""Fields of a message that go back to the provider with its calls, under the name that they came with."""
CALL_EXTRAS = "call_extras"
"""The key, in `provider_data`, of the signatures that came with each call, by its position."""

_FINISH_REASONS = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
    "tool_calls": "tool_calls",
}


@dataclass
class ErrorInReply(Exception):
    """The provider reported a failure after it had sent the status 200."""

    body: Any


def read_chat_completion(completion: Any, cost_of: Pricer | None = None) -> ChatMessage:
    """Read a whole reply: a mapping, or an SDK's object."""
    data = _plain(completion)
    choices = data.get("choices") or [{}]
    if not data.get("error") and not choices[0].get("message"):
        raise TransientModelError("The server's reply holds no message: check that the address is that of its API.")
    message = choices[0].get("message") or {}
    calls = [{**call, "index": index} for index, call in enumerate(message.get("tool_calls") or ())]
    reader = ChatStreamReader(cost_of and (lambda _: cost_of(completion)))
    delta = reader.read({**data, "choices": [{**choices[0], "delta": {**message, "tool_calls": calls}}]})
    reply = agglomerate_stream_deltas([delta, reader.last()])
    reply.raw = completion
    return reply


class ChatStreamReader:
    """Give `read` each chunk of one stream, then call `last`."""

    def __init__(self, cost_of: Pricer | None = None) -> None:
        self._cost_of = cost_of
        self._usage: TokenUsage | None = None
        self._finish_reason: str | None = None
        self._refused = False
        self._reasoning: dict[str, list[Any]] = {}
        self._calls = 0
        self._call_extras: dict[str, Any] = {}

    def read(self, chunk: Any) -> ChatMessageStreamDelta:
        data = _plain(chunk)
        choice: Mapping[str, Any] = next(
            (choice for choice in data.get("choices") or () if not choice.get("index")), {}
        )
        if data.get("error") or choice.get("finish_reason") == "error":
            raise ErrorInReply(data.get("error") or choice.get("error") or "the reply ended in an error")
        # Some servers repeat a running total in every chunk, so only the last count is passed on.
        if usage := _read_usage(data.get("usage") or {}):
            self._usage = usage
            if usage.cost is None and self._cost_of:
                usage.cost = self._cost_of(chunk)
        if reason := choice.get("finish_reason"):
            self._finish_reason = _FINISH_REASONS.get(reason, "stop")
        delta = choice.get("delta") or {}
        self._refused |= bool(delta.get("refusal"))
        text, thought = _read_content(delta.get("content"))
        return ChatMessageStreamDelta(
            text or delta.get("refusal"),
            [self._read_call(call) for call in delta.get("tool_calls") or ()] or None,
            reasoning=self._read_reasoning(delta) or thought or None,
        )

    def last(self) -> ChatMessageStreamDelta:
        """Usage, the finish reason (None if the stream broke off) and what the provider will need back."""
        kept: dict[str, Any] = {
            name: "".join(pieces) if name in _REASONING_TEXT else _joined_blocks(pieces)
            for name, pieces in self._reasoning.items()
        }
        if self._call_extras:
            kept[CALL_EXTRAS] = self._call_extras
        return ChatMessageStreamDelta(
            token_usage=self._usage,
            finish_reason="refusal" if self._refused and self._finish_reason else self._finish_reason,
            provider_data=kept if kept and self._calls else None,
        )

    def _read_reasoning(self, delta: Mapping[str, Any]) -> str | None:
        for name in _REASONING_BLOCKS:
            if blocks := delta.get(name):
                self._reasoning.setdefault(name, []).extend(blocks)
        for name in _REASONING_TEXT:
            if isinstance(text := delta.get(name), str) and text:
                self._reasoning.setdefault(name, []).append(text)
                return text
        return None

    def _read_call(self, call: Mapping[str, Any]) -> ChatMessageToolCallStreamDelta:
        function = call.get("function") or {}
        self._calls += bool(function.get("name"))
        if extra := call.get("extra_content"):
            self._call_extras[str(self._calls - 1)] = {"extra_content": extra}
        piece = ChatMessageToolCallFunction(function.get("arguments") or "", function.get("name") or "")
        return ChatMessageToolCallStreamDelta(call.get("index"), call.get("id"), call.get("type"), piece)


def _plain(reply: Any) -> Mapping[str, Any]:
    data = reply.model_dump(warnings=False) if hasattr(reply, "model_dump") else _from_attributes(reply)
    return data if isinstance(data, Mapping) else {}


def _from_attributes(value: Any) -> Any:
    """Unlike `asdict`, this keeps the fields that an SDK's dataclasses do not declare."""
    if isinstance(value, list):
        return [_from_attributes(item) for item in value]
    if is_dataclass(value) or isinstance(value, SimpleNamespace):
        return {name: _from_attributes(item) for name, item in vars(value).items()}
    return value


def _read_content(content: Any) -> tuple[str, str]:
    """The text and the thinking of content that is a string or a list of parts."""
    if not isinstance(content, list):
        return content or "", ""
    thoughts = (_read_content(part.get("thinking"))[0] for part in content)
    return "".join(part.get("text") or "" for part in content), "".join(thoughts)


def _read_usage(usage: Mapping[str, Any]) -> TokenUsage | None:
    if usage.get("prompt_tokens") is None:
        return None
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    cost = usage.get("cost")
    return TokenUsage(
        usage["prompt_tokens"],
        usage.get("completion_tokens") or 0,
        cached_tokens=cached or 0,
        cost=cost if isinstance(cost, int | float) else None,
    )


def _joined_blocks(fragments: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Blocks of reasoning stream as fragments of text. A signature, or another kind or index, ends a block."""
    groups: list[list[dict[str, Any]]] = []
    for fragment in fragments:
        previous = groups[-1][-1] if groups else None
        if (
            previous is None
            or previous.get("signature")
            or previous.get("data")
            or any(previous.get(key) != fragment.get(key) for key in ("type", "index"))
        ):
            groups.append([])
        groups[-1].append(fragment)
    return [_joined_block(group) for group in groups]


def _joined_block(fragments: list[dict[str, Any]]) -> dict[str, Any]:
    block = {key: value for fragment in fragments for key, value in fragment.items() if value is not None}
    for key in block.keys() & {"thinking", "text", "summary"}:
        block[key] = "".join(fragment.get(key) or "" for fragment in fragments)
    return block
