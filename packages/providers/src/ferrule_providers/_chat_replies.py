"""Reads replies in the chat-completions format, with the fields that providers have added to it."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias

from ferrule.errors import TransientModelError
from ferrule.messages import (
    ChatMessage,
    ChatMessageStreamDelta,
    agglomerate_stream_deltas,
)
from ferrule.usage import TokenUsage
from ferrule_providers._chat_endings import ErrorInReply, finish_reason, first_choice, raise_errors
from ferrule_providers._chat_usage import cache_writes, read_usage
from ferrule_providers._fragments import CallFragments, TextFragments
from ferrule_providers._stream_body import DONE

Pricer: TypeAlias = Callable[[Any], float | None]

_REASONING_TEXT = ("reasoning_content", "reasoning")
REASONING_FIELDS = (*_REASONING_TEXT, "reasoning_details", "thinking_blocks", "reasoning_items")
"""Fields of a message that go back to the provider with its calls, under the name that they came with."""
CALL_EXTRAS = "call_extras"
"""The key, in `provider_data`, of the signatures that came with each call, by its position."""


def read_chat_completion(
    completion: Any, cost_of: Pricer | None = None, price: Callable[..., float | None] | None = None
) -> ChatMessage:
    """Read a whole reply: a mapping, or an SDK's object. The other arguments are those of `ChatStreamReader`."""
    data = _plain(completion)
    raise_errors(data)
    if not first_choice(data).get("message"):
        raise TransientModelError("The server's reply holds no message: check that the address is that of its API.")
    reader = ChatStreamReader(cost_of and (lambda _: cost_of(completion)), price)
    reply = agglomerate_stream_deltas([reader.read(data), reader.last()])
    reply.raw = completion
    return reply


class ChatStreamReader:
    """Give `read` each chunk of one stream, then call `last`.

    `cost_of` prices the SDK's chunk with the usage. `price` has the last word, and is called as `ApiModel.price` is.
    """

    def __init__(self, cost_of: Pricer | None = None, price: Callable[..., float | None] | None = None) -> None:
        self._cost_of, self._price = cost_of, price
        self._usage: TokenUsage | None = None
        self._price_details: dict[str, Any] = {}
        self._finish_reason: str | None = None
        self._refused = self._has_text = self._done = False
        self._reasoning: dict[str, list[Any]] = {}
        self._text, self._calls = TextFragments(), CallFragments()

    def read(self, chunk: Any) -> ChatMessageStreamDelta:
        self._done |= chunk is DONE
        data = _plain(chunk)
        raise_errors(data)
        choice = first_choice(data)
        self._read_usage(chunk, data, choice)
        delta = choice.get("delta") or self._whole_message(choice)
        self._refused |= bool(delta.get("refusal"))
        text, thought = _read_content(delta.get("content"))
        text = text or delta.get("refusal") or ""
        self._has_text |= bool(text.strip())
        calls = list(filter(None, map(self._calls.feed, delta.get("tool_calls") or ())))
        reason = finish_reason(choice)
        # Some servers give a reason in every chunk. One that is followed by more of the reply was not the end.
        if (reason or text.strip() or calls) and self._finish_reason not in ("length", "refusal"):
            self._finish_reason = reason
        reasoning = self._read_reasoning(delta) or thought
        return ChatMessageStreamDelta(self._text.feed(text) or None, calls or None, reasoning=reasoning or None)

    def last(self) -> ChatMessageStreamDelta:
        """Usage, the finish reason (None if the stream broke off) and what the provider will need back."""
        reason = self._finish_reason or ("stop" if self.ended_without_reason else None)
        if reason == "tool_calls" and not (self._calls or self._has_text):
            raise ErrorInReply({"code": "tool_use_failed", "message": "it announced a call and sent none"})
        kept: dict[str, Any] = {name: _joined_reasoning(name, pieces) for name, pieces in self._reasoning.items()}
        if extras := self._calls.extras:
            kept[CALL_EXTRAS] = extras
        if self._usage and self._price:
            self._usage.cost = self._price(self._usage, **self._price_details)
        return ChatMessageStreamDelta(
            self._text.flush() or None,
            self._calls.flush() or None,
            self._usage,
            finish_reason="refusal" if self._refused and reason else reason,
            provider_data=kept or None,
        )

    @property
    def ended_without_reason(self) -> bool:
        """Whether only the end marker says that the reply is whole, and nothing in the reply says otherwise."""
        return self._done and not self._finish_reason and (self._calls.are_whole if self._calls else self._has_text)

    def _whole_message(self, choice: Mapping[str, Any]) -> Mapping[str, Any]:
        """A `message` in place of a delta. After deltas, it only repeats them."""
        message = {} if self._has_text or self._calls else choice.get("message") or {}
        calls = [{**call, "index": index} for index, call in enumerate(message.get("tool_calls") or ())]
        return {**message, "tool_calls": calls}

    def _read_usage(self, chunk: Any, data: Mapping[str, Any], choice: Mapping[str, Any]) -> None:
        self._price_details |= {name: data[name] for name in ("model", "service_tier") if data.get(name)}
        counts = data.get("usage") or choice.get("usage") or (data.get("x_groq") or {}).get("usage") or {}
        # Some servers repeat a running total in every chunk, so only the last count is passed on. Some send zeros.
        usage = read_usage(counts)
        if usage and (usage.total_tokens or not self._usage):
            self._usage = usage
            self._price_details["cache_write_tokens"] = cache_writes(counts)
            if usage.cost is None and self._cost_of:
                usage.cost = self._cost_of(chunk)

    def _read_reasoning(self, delta: Mapping[str, Any]) -> str | None:
        for name in REASONING_FIELDS:
            if isinstance(blocks := delta.get(name), list) and blocks:
                self._reasoning.setdefault(name, []).extend(blocks)
        if delta.get("reasoning_content") == "":  # DeepSeek wants the field back even so
            self._reasoning.setdefault("reasoning_content", [])
        for name in _REASONING_TEXT:
            if isinstance(text := delta.get(name), str) and text:
                self._reasoning.setdefault(name, []).append(text)
                return text
        return None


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


def _joined_reasoning(name: str, pieces: list[Any]) -> Any:
    if name == "reasoning_items":  # each comes whole, and perhaps again at the end
        return list({item.get("id") or position: item for position, item in enumerate(pieces)}.values())
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else _joined_blocks(pieces)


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
