"""What SDKs do not report about a stream's body: how it ended, and whether it was a stream at all."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ferrule.messages import parse_json_if_needed
from ferrule_providers._chat_endings import ErrorInReply, finish_reason, first_choice, raise_errors

DONE = "[DONE]"
"""The chunk that stands for the end marker of a chat-completions stream."""

# Only these events are decoded a second time.
_TELLING = re.compile(rb'"(error|message|detail)"|finish_reason": ?"')


class StreamBody:
    """Watches an httpx response while an SDK reads a chat-completions stream from it.

    SDKs end alike at `[DONE]` and where a body is cut short, and some pass over errors or call them "stop".
    """

    def __init__(self) -> None:
        self._is_json: bool | None = None
        self._unread: list[bytes] = []
        self._done = self._has_reason = False
        self._failure: Any = None
        self._message: Any = None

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
        """For `ChatStreamReader`, once the SDK has no more: an error, a reply in one piece, the end marker."""
        if self._is_json:
            return [json.loads(b"".join(self._unread)), DONE]
        self._note(b"\n")
        return list(filter(None, [self._failure, self._message, self._done and DONE]))

    @property
    def is_cut(self) -> bool:
        """Whether events came, but neither a finish reason nor the end marker."""
        return self._is_json is False and not (self._done or self._has_reason)

    def _note(self, data: bytes) -> bytes:
        if self._is_json is None and data.strip():
            self._is_json = data.lstrip().startswith(b"{")
        self._unread.append(data)
        if not self._is_json and b"\n" in data:
            *lines, rest = b"".join(self._unread).split(b"\n")
            self._unread = [rest]
            for line in lines:
                if line.startswith(b"data:"):
                    self._note_event(line.removeprefix(b"data:").strip())
        return data

    def _note_event(self, event: bytes) -> None:
        self._done |= event == DONE.encode()
        chunk = parse_json_if_needed(event.decode(errors="replace")) if _TELLING.search(event) else None
        if not isinstance(chunk, dict):
            return
        try:
            raise_errors(chunk)
        except ErrorInReply:
            self._failure = chunk
        choice = first_choice(chunk)
        self._has_reason |= finish_reason(choice) is not None
        if choice.get("message") and not choice.get("delta"):
            self._message = {"choices": [choice]}
