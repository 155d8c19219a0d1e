"""What SDKs do not report about a stream's body: how it ended, and whether it was a stream at all."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

DONE = "[DONE]"
"""The chunk that stands for the end marker of a chat-completions stream."""

_END_MARKER = re.compile(rb"[\r\n]data: ?\[DONE\]")
_OVERLAP = 16


class StreamBody:
    """Watches an httpx response while an SDK reads it. SDKs end alike at `[DONE]` and where a body is cut short."""

    def __init__(self) -> None:
        self._tail = b"\n"
        self._done = False
        self._is_json: bool | None = None
        self._json: list[bytes] = []

    def watch(self, response: Any) -> None:
        """Call this before the first chunk is read. Anything but a response is ignored."""
        if not hasattr(response, "aiter_bytes"):
            return
        read, aread = response.iter_bytes, response.aiter_bytes

        def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
            return map(self._note, read(*args, **kwargs))

        def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
            return (self._note(data) async for data in aread(*args, **kwargs))

        response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes

    def withheld_chunks(self) -> list[Any]:
        """For `ChatStreamReader`, once the SDK has no more: the end marker, or a reply that came in one piece."""
        if self._is_json:
            return [json.loads(b"".join(self._json)), DONE]
        return [DONE] if self._done else []

    def _note(self, data: bytes) -> bytes:
        if self._is_json is None and data.strip():
            self._is_json = data.lstrip().startswith(b"{")
        if self._is_json:
            self._json.append(data)
        recent = self._tail + data
        self._done |= _END_MARKER.search(recent) is not None
        self._tail = recent[-_OVERLAP:]
        return data
