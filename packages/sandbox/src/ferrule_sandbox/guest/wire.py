"""Frames: one line of ASCII JSON each, `["verb", body]`, bounded in size and in the memory that parsing takes."""

from __future__ import annotations

import json
import os
import re
import sys
from collections import deque
from typing import Any

MAX_FRAME_BYTES = 64 << 20
MAX_ITEMS = 5_000_000
CHUNK_BYTES = 1 << 16
BATCH_BYTES = 1 << 20  # a frame takes further calls, or outcomes, up to this size

# Bound now, so that code which patches `json` or `os` does not cut its own wire.
_read, _write = os.read, os.write
_dump = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
_load = json.JSONDecoder().decode
_STRING = re.compile(r'"[^"]*"')


class SerializationError(ValueError):
    """A value cannot be encoded, or data does not describe a value."""


class Attached(dict[str, Any]):
    """A value's tree, whose `content` a worker fetches by itself. That lasts while the tree or a frame of it does."""

    content: Any


class _AttachedFrame(bytes):
    body: Attached


def dump_json(tree: Any) -> str:
    text = _dump(tree)
    _check_size(text)
    return text


def load_json(text: str) -> Any:
    _check_size(text)
    # Python refuses to parse long integers, which takes quadratic time, unless the application has switched that off.
    unguarded = not getattr(sys, "get_int_max_str_digits", lambda: 0)()
    try:
        return _load_guarded(text) if unguarded else _load(text)
    except (ValueError, RecursionError) as error:
        raise SerializationError(f"The data is not valid JSON of a readable depth ({error}).") from None


def pack(verb: str, body: Any = None) -> bytes:
    frame = dump_json([verb, body]).encode("ascii") + b"\n"
    if isinstance(body, Attached):
        frame = _AttachedFrame(frame)
        frame.body = body
    return frame


def unpack(line: bytes) -> tuple[str, Any]:
    frame = load_json(line.decode("ascii")) if line.isascii() else None
    if not (isinstance(frame, list) and len(frame) == 2 and isinstance(frame[0], str)):
        raise SerializationError("The line is not a frame.")
    return frame[0], frame[1]


def verb_of(line: bytes) -> bytes:
    """A frame's verb, without parsing its body; empty if the line does not start as a frame does."""
    return line[2:16].partition(b'",')[0] if line.startswith(b'["') else b""


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[_write(descriptor, rest) :]


class LineBuffer:
    """Turns chunks that are cut anywhere into `lines`, each with its line end."""

    def __init__(self, limit: int = MAX_FRAME_BYTES) -> None:
        self.lines: deque[bytes] = deque()
        self._limit = limit
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> None:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            self._extend(piece)
            self.lines.append(bytes(self._partial) + b"\n")
            self._partial.clear()
        self._extend(rest)

    def read_line(self, descriptor: int) -> bytes:
        """The next line from a blocking descriptor; empty at its end."""
        while not self.lines:
            chunk = _read(descriptor, CHUNK_BYTES)
            if not chunk:
                return b""
            self.feed(chunk)
        return self.lines.popleft()

    def _extend(self, piece: bytes) -> None:
        if len(self._partial) + len(piece) > self._limit:
            self._partial.clear()
            raise SerializationError(f"A frame is longer than {self._limit:,} bytes.")
        self._partial += piece


def too_large() -> SerializationError:
    return SerializationError(
        f"The value is too large to send (limits: {MAX_FRAME_BYTES >> 20} MB encoded, {MAX_ITEMS:,} items): "
        "send a part of it, or write it to a file."
    )


def _check_size(text: str) -> None:
    if len(text) > MAX_FRAME_BYTES:
        raise too_large()
    if len(text) <= MAX_ITEMS or _count_items(text) <= MAX_ITEMS:
        return
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    if unescaped.count('"') > 4 * MAX_ITEMS or _count_items(_STRING.sub("", unescaped)) > MAX_ITEMS:
        raise too_large()


def _count_items(text: str) -> int:
    return text.count(",") + text.count("[") + text.count("{")


def _short_int(digits: str) -> int:
    if len(digits) > 4300:
        raise ValueError("an integer has too many digits")
    return int(digits)


_load_guarded = json.JSONDecoder(parse_int=_short_int).decode
