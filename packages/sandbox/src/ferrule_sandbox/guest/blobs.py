"""Bytes that the host keeps for a worker, by their digests."""

from __future__ import annotations

import binascii
from _thread import RLock
from collections.abc import Iterator, Sequence
from typing import Any, Callable

CHUNK_BYTES = 4 << 20  # as in `ferrule.snapshots`


def chunks_of(data: Any) -> list[memoryview]:
    view = memoryview(data)
    return [view[start : start + CHUNK_BYTES] for start in range(0, len(view), CHUNK_BYTES)]


def digest_of(chunk: Any) -> str:
    from hashlib import sha256

    return sha256(chunk).hexdigest()


class HostBlobs:
    """Works in batches, since a round trip to a cloud takes far longer than a small blob.

    Args:
        request: Sends the host ["missing", digests], ["put", contents] or ["get", digests], and gives its answer.
    """

    def __init__(self, request: Callable[[list[Any]], Any]) -> None:
        self._request = request
        self._lock = RLock()
        self._pending: dict[str, memoryview] = {}
        self._pending_bytes = 0

    def put(self, data: Any) -> list[str]:
        """The digests of its chunks, which the host has after `flush`."""
        digests = []
        with self._lock:
            for chunk in chunks_of(data):
                digests.append(digest := digest_of(chunk))
                self._pending[digest] = chunk
                self._pending_bytes += len(chunk)
                if self._pending_bytes >= CHUNK_BYTES:
                    self.flush()
        return digests

    def flush(self) -> None:
        with self._lock:
            pending, self._pending, self._pending_bytes = self._pending, {}, 0
            if missing := pending and self._request(["missing", list(pending)]):
                self._request(["put", [binascii.b2a_base64(pending[each], newline=False).decode() for each in missing]])

    def get(self, digests: Sequence[str]) -> Iterator[bytes]:
        done = 0
        while done < len(digests):
            batch = self._request(["get", digests[done : done + 1000]])  # the host sends as many as fit a frame
            done += len(batch)
            yield from map(binascii.a2b_base64, batch)

    def read(self, digests: Sequence[str]) -> bytearray:
        data = bytearray()
        for chunk in self.get(digests):
            data += chunk
        return data
