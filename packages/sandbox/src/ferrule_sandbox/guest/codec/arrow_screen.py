"""Looks over an Arrow IPC stream before any library does, for what their readers cannot be told to refuse.

A compressed batch may unpack to any size, and each delta copies its whole dictionary. An extension type has its
metadata read by whichever class was registered under its name, and some of those unpickle it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from struct import unpack_from
from typing import Any

from ..wire import SerializationError

MAX_FIELDS = 100_000

_SAFE_EXTENSION = re.compile(r"arrow\.(?!py_extension_type)\w+|pandas\.(period|interval)")
_CONTINUATION = 0xFFFFFFFF
_VERSION_5 = 4  # earlier ones could ask for compression in their custom metadata
_SCHEMA, _DICTIONARY_BATCH, _RECORD_BATCH = 1, 2, 3

# Slots of the tables in Arrow's Message.fbs and Schema.fbs.
_MESSAGE_VERSION, _MESSAGE_KIND, _MESSAGE_HEADER, _MESSAGE_BODY_LENGTH = 0, 1, 2, 3
_SCHEMA_FIELDS = 1
_FIELD_CHILDREN, _FIELD_METADATA = 5, 6
_PAIR_KEY, _PAIR_VALUE = 0, 1
_DICTIONARY_DATA, _DICTIONARY_IS_DELTA = 1, 2
_BATCH_COMPRESSION = 3


def screen(stream: Any) -> None:
    for position, message in enumerate(_messages(memoryview(stream))):
        kind, header = message.number(_MESSAGE_KIND, "<B"), message.table(_MESSAGE_HEADER)
        if message.number(_MESSAGE_VERSION, "<h") != _VERSION_5 or (kind == _SCHEMA) != (position == 0):
            raise ValueError("the stream is not one of Arrow's current format")
        if kind == _SCHEMA:
            _check_fields(header)
        elif kind == _RECORD_BATCH:
            _check_batch(header)
        elif kind == _DICTIONARY_BATCH and not header.number(_DICTIONARY_IS_DELTA, "<B"):
            _check_batch(header.table(_DICTIONARY_DATA))
        else:
            raise ValueError("the stream holds a dictionary's delta, or no table")


def _messages(stream: memoryview) -> Iterator[_Table]:
    while stream:
        marker, size = unpack_from("<II", stream)
        if marker != _CONTINUATION:
            raise ValueError("the stream is not one of Arrow's current format")
        if not size:
            return
        message = _Table(stream[8 : 8 + size], 0)
        yield message
        stream = stream[8 + size + message.number(_MESSAGE_BODY_LENGTH, "<Q") :]


def _check_batch(batch: _Table) -> None:
    if batch.find(_BATCH_COMPRESSION):
        raise ValueError("the stream is compressed")


def _check_fields(schema: _Table) -> None:
    """Tables may be shared, so a short schema can describe endless fields: each visit is counted."""
    pending, visits = schema.tables(_SCHEMA_FIELDS), 0
    while pending:
        field = pending.pop()
        children, metadata = field.tables(_FIELD_CHILDREN), field.tables(_FIELD_METADATA)
        pending += children
        visits += 1 + len(metadata)
        if visits + len(pending) > MAX_FIELDS:
            raise SerializationError(f"The table has more than {MAX_FIELDS:,} fields: send a part of it.")
        for pair in metadata:
            key, name = pair.text(_PAIR_KEY), pair.text(_PAIR_VALUE)
            if key == "ARROW:extension:name" and not _SAFE_EXTENSION.fullmatch(name):
                raise SerializationError(f"The Arrow extension type {name!r} cannot be sent: cast it to its storage.")


class _Table:
    """The FlatBuffers table that the offset at `pointer` leads to. Reading past `data` raises `struct.error`."""

    def __init__(self, data: memoryview, pointer: int) -> None:
        self._data = data
        self._start = self._follow(pointer)
        self._slots = self._start - self._read("<i", self._start)

    def find(self, slot: int) -> int:
        """Where a slot's value is, or 0 if it has none."""
        entry = 4 + 2 * slot
        offset = self._read("<H", self._slots + entry) if entry < self._read("<H", self._slots) else 0
        return offset and self._start + offset

    def number(self, slot: int, layout: str) -> int:
        position = self.find(slot)
        return position and self._read(layout, position)

    def table(self, slot: int) -> _Table:
        if not (position := self.find(slot)):
            raise ValueError("a message of the stream is incomplete")
        return _Table(self._data, position)

    def tables(self, slot: int) -> list[_Table]:
        start, count = self._vector(slot)
        return [_Table(self._data, start + 4 * index) for index in range(min(count, MAX_FIELDS + 1))]

    def text(self, slot: int) -> str:
        """Its beginning."""
        start, count = self._vector(slot)
        return str(self._data[start : start + min(count, 100)], "ascii", "replace")

    def _vector(self, slot: int) -> tuple[int, int]:
        if not (position := self.find(slot)):
            return 0, 0
        start = self._follow(position)
        return start + 4, self._read("<I", start)

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("<I", pointer)

    def _read(self, layout: str, position: int) -> int:
        if position < 0:  # Python would count from the end
            raise ValueError("a message of the stream points outside itself")
        return int(unpack_from(layout, self._data, position)[0])
