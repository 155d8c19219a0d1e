"""The buffers of a value's large arrays, which travel beside its tree instead of inside it.

The tree refers to them by position, and is wrapped with their sizes and a key. They cross as one run of bytes, a chunk
at a time. On one machine a chunk passes through a file in the worker's home folder, the window; otherwise through the
wire, in base64.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..wire import Attached, SerializationError
from . import Codec, EncodeOther, Encoder

MAX_INLINE_BYTES = 256 << 10
CHUNK_BYTES = 3 << 20  # in base64, too short for a frame's items to need counting

_MAPPED_BYTES = 2 << 20


class AttachingEncoder(Encoder):
    """Collects the `pieces` of the buffers, without copying them, and the `sizes` of the buffers that they make up."""

    attaches = True

    def __init__(self, codec: Codec, limit: int, other: EncodeOther | None = None) -> None:
        super().__init__(codec, other)
        self.pieces: list[Any] = []
        self.sizes: list[int] = []
        self._limit = limit
        self._total = 0

    def check_room(self, size: int) -> None:
        if self._total + size > self._limit:
            raise over_memory_limit(self._limit)

    def buffer(self, *pieces: Any) -> str | int:
        size = sum(map(len, pieces))
        self.check_room(size)
        if self._total + size <= MAX_INLINE_BYTES:
            reference = super().buffer(*pieces)
        else:
            reference = len(self.sizes)
            self.pieces += pieces
            self.sizes.append(size)
        self._total += size
        return reference


def attach(tree: Any, key: Any, sizes: list[int]) -> Attached:
    return Attached({"$": "attached", "v": [tree, key, sizes]})


def detach(tree: Any) -> tuple[Any, Any, list[int]]:
    """The tree itself, its key, and its buffers' sizes, which are none for most."""
    if isinstance(tree, dict) and tree.get("$") == "attached":
        tree, key, sizes = tree["v"]
        return tree, key, sizes
    return tree, None, []


def allocate(size: int) -> Any:
    """A writable buffer. A large one takes no memory until it is filled, and then in huge pages, which is faster."""
    if size < _MAPPED_BYTES:
        return bytearray(size)
    import mmap

    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError from error
    with suppress(AttributeError, OSError):  # only Linux has them
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def chunks(buffers: Iterable[Any], size: int) -> Iterator[list[memoryview]]:
    """Views of the buffers, in groups of `size` bytes but for the last."""
    group: list[memoryview] = []
    room = size
    for buffer in buffers:
        rest = memoryview(buffer)
        while rest:
            group.append(rest[:room].cast("B"))
            rest, room = rest[room:], room - len(group[-1])
            if not room:
                yield group
                group, room = [], size
    if group:
        yield group


def fill(views: list[memoryview], source: Any) -> None:
    """Read a chunk from a binary file."""
    for view in views:
        if source.readinto(view) != len(view):
            raise SerializationError("A part of the value was lost on its way into or out of the sandbox.")


def chunk_bytes(settings: dict[str, Any]) -> int:
    """A window counts against `disk_mb`."""
    return min(CHUNK_BYTES, int(settings["disk_mb"]) << 16) if settings.get("shares_home") else CHUNK_BYTES


def over_memory_limit(limit: int) -> SerializationError:
    return SerializationError(
        f"The value is too large for the sandbox, whose memory_mb is {limit >> 20}: raise that, or send a part of it."
    )
