"""Digests of values, by which to tell whether a replay has made them again."""

from __future__ import annotations

import gc
import re
import sys
from collections import deque
from contextlib import suppress
from itertools import chain, islice
from types import FrameType, GeneratorType, MemberDescriptorType, ModuleType
from typing import Any, Callable

from .blobs import digest_of
from .masks import Masks

_PLAIN = (str, bytes, int, float, bool, type(None))
_SHOWN_BY_REPR = ("datetime", "decimal", "pathlib", "uuid")
_CONTAINERS = ("builtins", "collections", "__main__")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_MAX_DEPTH = 4
_GLANCE_ITEMS = 300
_GLANCE_ROWS = 10
_GLANCE_LENGTH = 200
_IS_A_FUNCTION = 1  # a code object's flag


def mark_of(value: Any, masks: Masks) -> str:
    """Of as much as can be seen without changing the value."""
    try:
        outline = _Outline(masks, is_whole=True)
        seen = [outline.of(value), [outline.of(list(each)) for each in sets_in(value)]]
    except Exception as error:  # such as a connection that is closed
        seen = [type(error).__name__]
    return _digest(seen, masks)


def glance_at(value: Any, masks: Masks) -> str:
    """A mark of its beginning only, which is quick however large the value is."""
    try:
        seen = _Outline(masks, is_whole=False).of(value)
    except Exception as error:
        seen = type(error).__name__
    return _digest(seen, masks)[:12]


def locals_of(frame: FrameType) -> dict[str, Any]:
    """A copy. Before Python 3.13 the frame keeps one too, in which a file that the code lets go would stay open."""
    code, kept = frame.f_code, frame.f_locals
    copied = dict(kept)
    is_the_frames_alone = type(kept) is dict and sys.getrefcount(kept) <= 3  # or the code holds it, from `locals()`
    if is_the_frames_alone and code.co_flags & _IS_A_FUNCTION:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            kept.pop(name, None)
    return copied


def sets_in(value: Any) -> list[Any]:
    """Those in built-in containers and in the code's own objects. A library's objects look after theirs."""
    found, level = [], [value]
    seen: set[int] = set()
    while level:
        kinds = {kind for kind in set(map(type, level)) if _is_a_container(kind)}
        containers = {id(each): each for each in level if type(each) in kinds and id(each) not in seen}
        seen.update(containers)
        found += [each for each in containers.values() if isinstance(each, (set, frozenset))]
        level = gc.get_referents(*containers.values())
    return found


class _Outline:
    def __init__(self, masks: Masks, is_whole: bool) -> None:
        self._masks, self._is_whole, self._items = masks, is_whole, 0

    def of(self, value: Any, depth: int = _MAX_DEPTH) -> Any:
        kind, library = type(value), str(type(value).__module__).partition(".")[0]
        self._items += 1
        if kind is int:
            return hex(value)  # a long one has no repr
        if kind in (str, bytes) and not self._is_whole and len(value) > _GLANCE_LENGTH:
            return _hidden(value[: 3 * _GLANCE_LENGTH], self._masks)[:_GLANCE_LENGTH]  # a secret must not be cut
        if kind in _PLAIN:
            return value
        if library in _SHOWN_BY_REPR or (library == "numpy" and issubclass(kind, sys.modules[library].generic)):
            return repr(value)
        if self._is_whole and (library, kind.__name__) == ("sqlite3", "Connection"):
            return _content_of(value)
        if not depth or (parts := self._parts(value, library)) is None:
            return kind.__name__
        room = None if self._is_whole else max(0, _GLANCE_ITEMS - self._items)
        return [self.of(each, depth - 1) for each in list(islice(parts, room))]

    def _parts(self, value: Any, library: str) -> Any:
        """Only through methods that the code cannot have overridden."""
        kind = type(value)
        for base in (list, tuple, deque):
            if issubclass(kind, base):
                return base.__iter__(value)
        if issubclass(kind, dict):
            return chain.from_iterable(dict.items(value))
        if kind is GeneratorType and value.gi_frame:
            return value.gi_frame.f_lineno, locals_of(value.gi_frame)
        if kind is ModuleType and self._is_whole:
            return [each for name, each in vars(value).items() if name[:1] != "_" and type(each) is not ModuleType]
        if (library == "__main__" and not issubclass(kind, type)) or kind.__name__ == "CompletedProcess":
            return _attributes(value)
        rows = _ROWS.get(f"{library}.{kind.__name__}")
        return rows and rows(value)


_ROWS: dict[str, Callable[[Any], Any]] = {
    "pandas.DataFrame": lambda frame: frame.iloc[:_GLANCE_ROWS, :_GLANCE_ITEMS].to_numpy(object).tolist(),
    "pandas.Series": lambda series: series.iloc[:_GLANCE_ITEMS].tolist(),
    "polars.DataFrame": lambda frame: frame.head(_GLANCE_ROWS).rows(),
    "sqlite3.Row": iter,
}


def _attributes(value: Any) -> list[Any]:
    slots = (each for base in type(value).__mro__ for each in vars(base).values() if type(each) is MemberDescriptorType)
    found = []
    for slot in slots:
        with suppress(AttributeError):  # it is not set
            found.append(slot.__get__(value))
    with suppress(AttributeError):
        found += object.__getattribute__(value, "__dict__").values()
    return found


def _hidden(outline: Any, masks: Masks) -> bytes:
    return masks.hide(_ADDRESS.sub("", repr(outline)).encode(errors="replace"))


def _digest(outline: Any, masks: Masks) -> str:
    return digest_of(_hidden(outline, masks))


def _is_a_container(kind: type) -> bool:
    if kind.__module__ == "builtins":
        return kind in (list, tuple, dict, set, frozenset)
    return kind.__module__ in _CONTAINERS and not issubclass(kind, type)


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
