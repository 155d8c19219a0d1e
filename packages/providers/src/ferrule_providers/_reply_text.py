"""Separates a reply's reasoning from its text and cuts the text at a stop sequence, however it is streamed."""

from collections.abc import Iterable
from dataclasses import replace

from ferrule.messages import ChatMessage, ChatMessageStreamDelta

# The tag that servers leave in a stream. The core's parser, which has the whole reply, also skips rarer ones.
_OPEN, _CLOSE = "<think>", "</think>"


class StopCutter:
    """Passes text on up to the first stop sequence, holding back what may be the start of one.

    Attributes:
        stopped: Whether a stop sequence has been seen.
        rest: The text after it, in the piece that completed it.
    """

    def __init__(self, stop_sequences: Iterable[str] | None) -> None:
        self._stops = [stop for stop in stop_sequences or () if stop]
        self._held = ""
        self.stopped = False
        self.rest = ""

    def feed(self, piece: str) -> str:
        """The text that is now safe to show."""
        if self.stopped:
            return ""
        text = self._held + piece
        # The sequence that ends first wins, so that the result does not depend on where pieces end.
        found = [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]
        if found:
            end, start = min(found)
            self.stopped, self._held, self.rest = True, "", text[end:]
            return text[:start]
        held = max((size for stop in self._stops for size in range(len(stop)) if text.endswith(stop[:size])), default=0)
        self._held = text[len(text) - held :]
        return text[: len(text) - held]

    def flush(self) -> str:
        """What was held back, once the text has ended."""
        held, self._held = self._held, ""
        return held


class ThinkingSplitter:
    """Reads a leading <think> block, which servers without a reasoning parser leave in the text."""

    def __init__(self) -> None:
        self._start: str | None = ""
        self._thinking: StopCutter | None = None
        self._just_closed = False

    def feed(self, piece: str) -> tuple[str, str]:
        """The thinking and the text in this piece."""
        if self._start is not None:
            piece = self._start + piece
            opening = piece.lstrip()
            if opening.startswith(_OPEN):
                piece, self._thinking = opening.removeprefix(_OPEN), StopCutter([_CLOSE])
            elif _OPEN.startswith(opening):
                self._start = piece
                return "", ""
            self._start = None
        thought = ""
        if self._thinking:
            thought, piece = self._thinking.feed(piece), self._thinking.rest
            if self._thinking.stopped:
                self._thinking, self._just_closed = None, True
        if self._just_closed:
            piece = piece.lstrip()
            self._just_closed = not piece
        return thought, piece

    def flush(self) -> tuple[str, str]:
        """The thinking and the text that were held back, once the reply has ended."""
        return self._thinking.flush() if self._thinking else "", self._start or ""


class ReplyFilter:
    """Cleans one reply, whole or as a stream.

    Attributes:
        finish_reason: The provider's, once it has sent one.
        has_calls: Whether the reply has native calls.
    """

    def __init__(self, stop_sequences: Iterable[str] | None) -> None:
        self._splitter = ThinkingSplitter()
        self._cutter = StopCutter(stop_sequences)
        self.has_calls = self._has_text = self._has_reasoning = False
        self.finish_reason: str | None = None

    def feed(self, delta: ChatMessageStreamDelta) -> ChatMessageStreamDelta | None:
        """The piece to pass on, if anything is left of it. The finish reason is kept for the last one."""
        self.finish_reason = delta.finish_reason or self.finish_reason
        self.has_calls |= bool(delta.tool_calls)
        thought, text = self._splitter.feed(delta.content or "")
        reasoning = (delta.reasoning or "") + thought
        self._has_text |= bool(text.strip())
        self._has_reasoning |= bool(reasoning.strip())
        text = self._cutter.feed(text)
        if not (text or reasoning or delta.tool_calls or delta.token_usage or delta.provider_data):
            return None
        return replace(delta, content=text or None, reasoning=reasoning or None, finish_reason=None)

    def last(self) -> ChatMessageStreamDelta:
        thought, text = self._splitter.flush()
        text = self._cutter.feed(text) + self._cutter.flush()
        reason = self.finish_reason or "stop"
        if self.has_calls and reason == "stop":
            reason = "tool_calls"
        elif self._cutter.stopped and not self.has_calls and reason == "length":
            reason = "stop"  # the limit cut off only what came after the stop sequence
        return ChatMessageStreamDelta(text or None, reasoning=thought or None, finish_reason=reason)

    def whole(self, message: ChatMessage) -> ChatMessage:
        self.has_calls = bool(message.tool_calls)
        fed = ChatMessageStreamDelta(message.text, reasoning=message.reasoning, finish_reason=message.finish_reason)
        first, last = self.feed(fed) or ChatMessageStreamDelta(), self.last()
        return replace(
            message,
            content=(first.content or "") + (last.content or ""),
            reasoning=(first.reasoning or "") + (last.reasoning or "") or None,
            finish_reason=last.finish_reason,
        )

    @property
    def stopped_while_thinking(self) -> bool:
        return self._has_reasoning and not (self._has_text or self.has_calls) and self.finish_reason == "stop"
