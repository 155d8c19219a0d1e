"""The worker's side of moving a value's buffers. The host's is `_transfers`."""

from __future__ import annotations

import binascii
import io
import os
from _thread import get_ident
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Callable

from ..codec.attachments import AttachingEncoder, allocate, chunk_bytes, chunks, fill, over_memory_limit

# Bound now, since a stored run replaces these to record what the code does.
_open, _unlink = io.open, os.unlink


class Transfers:
    """Holds no lock, so that any thread may be in a transfer when the worker is forked."""

    def __init__(self, ask: Callable[[Any], Any], settings: dict[str, Any]) -> None:
        self._ask, self._settings = ask, settings
        self.limit: int = settings.get("memory_mb", 0) << 20

    def send(self, encoded: AttachingEncoder) -> int:
        """Returns the key by which the host finds the buffers.

        A remote worker may be replaced, and its calls compared with the earlier ones. There the key is a checksum, so
        that the calls are the same just if their data is.
        """
        number: int = self._ask(["begin", encoded.sizes])
        key = number if self._settings.get("shares_home") else 0
        with self._window() as window:
            for views in chunks(encoded.pieces, chunk_bytes(self._settings)):
                if window:
                    window.seek(0)
                    window.writelines(views)
                    window.flush()
                    self._ask(["write", number, get_ident()])
                else:
                    chunk = b"".join(views)
                    key = binascii.crc32(chunk, key)
                    self._ask(["write", number, binascii.b2a_base64(chunk, newline=False).decode()])
        self._ask(["end", number, key])
        return key

    def fetch(self, key: Any, sizes: list[int]) -> list[Any]:
        if sum(sizes) > self.limit:
            raise over_memory_limit(self.limit)
        buffers, size = list(map(allocate, sizes)), chunk_bytes(self._settings)
        with self._window() as window:
            for position, views in enumerate(chunks(buffers, size)):
                text = self._ask(["read", key, position * size, get_ident() if window else None])
                if window:
                    window.raw.seek(0)
                fill(views, window.raw if window else io.BytesIO(binascii.a2b_base64(text)))
        return buffers

    @contextmanager
    def _window(self) -> Iterator[Any]:
        """This thread's window, if the host can reach it."""
        if not self._settings.get("shares_home"):
            yield None
            return
        path = window_path(self._settings, get_ident())
        try:
            with _open(path, "w+b") as window:
                yield window
        finally:
            with suppress(OSError):
                _unlink(path)


def window_path(settings: dict[str, Any], thread: int) -> str:
    return os.path.join(settings["home"], f".window-{thread}")
