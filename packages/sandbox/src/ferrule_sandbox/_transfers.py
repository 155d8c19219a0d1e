"""The host's side of moving a value's buffers. The worker asks for each chunk, and nothing that it asks is trusted."""

import binascii
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from ferrule_sandbox.guest.codec.attachments import (
    AttachingEncoder,
    allocate,
    attach,
    chunk_bytes,
    chunks,
    fill,
    over_memory_limit,
)
from ferrule_sandbox.guest.interpreter.transfers import window_path
from ferrule_sandbox.guest.wire import Attached, SerializationError

_BUFFER_OVERHEAD = 64
_MAX_UPLOADS = 1000


@dataclass
class _Upload:
    buffers: list[Any]
    unfilled: Iterator[list[memoryview]]
    cost: int
    key: int | None = None


class Transfers:
    """`limit` bounds the buffers of one value, and all that the worker has sent and the host has yet to use."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._settings: dict[str, Any] = {}
        self._numbers = count()
        self._offers: WeakValueDictionary[int, Attached] = WeakValueDictionary()
        self._unread: dict[int, Attached] = {}  # after its first reading, an offer lasts only if it may be sent again
        self._uploads: dict[int, _Upload] = {}

    def connect(self, settings: dict[str, Any]) -> None:
        # Only a worker on this machine is told how to confine itself. A remote one's paths mean nothing here.
        settings["shares_home"] = "confine" in settings and "home" in settings and hasattr(os, "O_NOFOLLOW")
        self._settings, self.limit = settings, settings["memory_mb"] << 20
        self._unread.clear()
        self._uploads.clear()

    def offer(self, tree: Any, encoded: AttachingEncoder) -> Attached:
        """Copies the buffers, since their owner may change them before a worker, or its replacement, asks."""
        number = next(self._numbers)
        offer = self._offers[number] = self._unread[number] = attach(tree, number, encoded.sizes)
        offer.content, position = memoryview(allocate(sum(encoded.sizes))), 0
        for piece in filter(len, encoded.pieces):
            offer.content[position : position + len(piece)] = memoryview(piece).cast("B")
            position += len(piece)
        return offer

    def take(self, key: Any, sizes: Any) -> list[Any]:
        """The buffers that were sent ahead of a tree."""
        for number, upload in reversed(self._uploads.items()):
            if upload.key is not None and (upload.key, list(map(len, upload.buffers))) == (key, sizes):
                return self._uploads.pop(number).buffers
        raise self._dropped()

    def answer(self, question: Any) -> Any:
        try:
            match question:
                case ["read", int(number), int(offset), int() | None as thread]:
                    return self._read(number, offset, thread)
                case ["begin", list(sizes)] if all(type(size) is int and size >= 0 for size in sizes):
                    return self._begin(sizes)
                case ["write", int(number), int() | str() as source]:
                    return self._write(self._upload(number), source)
                case ["end", int(number), int(key)] if next(self._upload(number).unfilled, None) is None:
                    self._uploads[number].key = key
                    return None
        except SerializationError:
            raise
        except (OSError, ValueError, MemoryError) as error:
            raise SerializationError(f"The host could not move the value ({error!r}).") from error
        raise SerializationError("The host was asked for a transfer that it does not know.")

    def _read(self, number: int, offset: int, thread: int | None) -> str | None:
        if (offer := self._offers.get(number)) is None:
            raise SerializationError("The host was asked for data that it does not have.")
        chunk = offer.content[offset:][: chunk_bytes(self._settings)]
        if offset + len(chunk) >= len(offer.content):
            self._unread.pop(number, None)
        if thread is None:
            return binascii.b2a_base64(chunk, newline=False).decode()
        with self._window(thread) as window:
            window.write(chunk)
        return None

    def _begin(self, sizes: list[int]) -> int:
        if sum(sizes) > self.limit:
            raise over_memory_limit(self.limit)
        cost = sum(sizes) + _BUFFER_OVERHEAD * len(sizes)
        # What a killed or a repeated block sent is never taken, so the oldest make room.
        while self._uploads and (
            len(self._uploads) >= _MAX_UPLOADS or cost + sum(each.cost for each in self._uploads.values()) > self.limit
        ):
            del self._uploads[next(iter(self._uploads))]
        number, buffers = next(self._numbers), list(map(allocate, sizes))
        self._uploads[number] = _Upload(buffers, chunks(buffers, chunk_bytes(self._settings)), cost)
        return number

    def _write(self, upload: _Upload, source: int | str) -> None:
        with io.BytesIO(binascii.a2b_base64(source)) if isinstance(source, str) else self._window(source) as chunk:
            fill(next(upload.unfilled, []), chunk)

    def _upload(self, number: int) -> _Upload:
        if number not in self._uploads:
            raise self._dropped()
        return self._uploads[number]

    def _dropped(self) -> SerializationError:
        return SerializationError(
            f"The host holds at most memory_mb, which is {self.limit >> 20}, of values that are on their way to it: "
            "send fewer at a time."
        )

    @contextmanager
    def _window(self, thread: int) -> Iterator[Any]:
        """The code may have put a link or a pipe in its place. It is never mapped, since the code may shorten it."""
        if not self._settings.get("shares_home"):
            raise SerializationError("The host shares no directory with this sandbox.")
        descriptor = os.open(window_path(self._settings, thread), os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, "r+b", buffering=0) as file:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
                raise SerializationError("The file that values pass through was replaced.")
            with io.BufferedRandom(file) as window:
                yield window
