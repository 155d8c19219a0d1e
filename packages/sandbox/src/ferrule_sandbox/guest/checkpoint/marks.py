"""Digests of values that a checkpoint cannot hold, by which to tell whether a replay has made them again."""

from __future__ import annotations

from types import GeneratorType
from typing import Any

from ..blobs import digest_of
from .sets import sets_in

_PLAIN = (str, bytes, int, float, bool, type(None))
_MAX_DEPTH = 4


def mark_of(value: Any) -> str:
    """Of as much as can be seen without changing the value."""
    try:
        seen = [_outline(value, _MAX_DEPTH), [_outline(list(each), _MAX_DEPTH) for each in sets_in(value)]]
    except Exception as error:  # such as a connection that is closed
        seen = [type(error).__name__]
    return digest_of(repr(seen).encode(errors="replace"))


def _outline(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if depth and kind in (list, tuple):
        return [_outline(each, depth - 1) for each in value]
    if depth and kind is dict:
        return _outline(list(value.values()), depth)
    if depth and kind.__module__ == "__main__" and not isinstance(value, type):
        return _outline(getattr(value, "__dict__", None), depth - 1)
    if depth and kind is GeneratorType and value.gi_frame:
        return value.gi_frame.f_lineno, _outline(dict(value.gi_frame.f_locals), depth - 1)
    if f"{kind.__module__}.{kind.__name__}" == "sqlite3.Connection":
        return _content_of(value)
    return kind.__name__


def _content_of(connection: Any) -> str | None:
    """None for one whose content is all in a file, which is restored by itself."""
    factories = connection.row_factory, connection.text_factory
    connection.row_factory, connection.text_factory = None, str
    try:
        if not connection.in_transaction and connection.execute("pragma database_list").fetchall()[0][2]:
            return None
        return digest_of("".join(connection.iterdump()).encode(errors="replace"))
    finally:
        connection.row_factory, connection.text_factory = factories
