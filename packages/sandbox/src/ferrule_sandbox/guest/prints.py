"""What a block prints, kept in bounded memory."""

from __future__ import annotations

import codecs
import time

_LIVE_SECONDS = 0.3


class Prints:
    """Keeps the two ends of a text, `limit` characters in all."""

    def __init__(self, limit: int) -> None:
        self._head_size = limit // 2
        self._tail_size = limit - self._head_size
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self.clear()

    def clear(self) -> None:
        self._head = ""
        self._tail: list[str] = []
        self._tail_length = self._total = 0

    def feed(self, data: bytes) -> None:
        self.write(self._decode(data))

    def write(self, text: str) -> None:
        self._total += len(text)
        room = self._head_size - len(self._head)
        if room:
            self._head += text[:room]
        self._tail.append(text[room:])
        self._tail_length += len(text) + 1
        if self._tail_length > 2 * self._tail_size:
            self._tail, self._tail_length = [self._end()], self._tail_size

    def text(self) -> str:
        end = self._end()
        missing = self._total - len(self._head) - len(end)
        return f"{self._head}\n[... {missing:,} characters truncated ...]\n{end}" if missing else self._head + end

    def _end(self) -> str:
        return "".join(self._tail)[-self._tail_size :] if self._tail_size else ""


class LivePrints:
    """What a block has printed since it was last asked, a few times a second. A quick block gives nothing."""

    def __init__(self, limit: int) -> None:
        self._waiting = Prints(limit)
        self._due = 0.0

    def begin(self) -> None:
        self._waiting.clear()
        self._due = time.monotonic() + _LIVE_SECONDS

    def feed(self, data: bytes) -> None:
        self._waiting.feed(data)

    def take(self) -> str:
        text = self._waiting.text() if time.monotonic() >= self._due else ""
        if text:
            self.begin()
        return text


def shorten(text: str, limit: int) -> str:
    prints = Prints(limit)
    prints.write(text)
    return prints.text()
