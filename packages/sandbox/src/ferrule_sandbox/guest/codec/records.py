"""Dataclasses, named tuples and enums: known classes come back as themselves, others as stand-in classes."""

from __future__ import annotations

import enum
from collections import namedtuple
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..wire import SerializationError

if TYPE_CHECKING:
    from . import Decoder, Encoder

MAX_FIELDS = 1000
MAX_NEW_CLASSES = 200
_MAX_REMEMBERED = 2000
_ENUM_BASES: dict[str, Any] = {"int": int, "str": str}


def record_kind(kind: type) -> str | None:
    if issubclass(kind, enum.Enum):
        return "enum"
    if hasattr(kind, "__dataclass_fields__"):
        return "dataclass"
    return "namedtuple" if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


class Records:
    """Classes by their description: tag, "module:name", field or member names, and one detail."""

    def __init__(self, classes: Iterable[type] = ()) -> None:
        self._classes: dict[tuple[Any, ...], Any] = {_describe(kind): kind for kind in classes}
        self._look_alikes = 0

    def encode(self, value: Any, encode: Encoder) -> tuple[str, Any]:
        kind = type(value)
        description = tag, name, fields, detail = _describe(kind)
        if len(fields) > MAX_FIELDS:
            raise SerializationError(f"The class {kind.__name__} has more than {MAX_FIELDS:,} fields or members.")
        self._classes[description] = kind
        if tag == "enum":
            values = encode.each([*(member.value for member in kind.__members__.values()), value.value])
        else:
            values = encode.each([getattr(value, field, None) for field in fields])
        return tag, [name, list(fields), detail, values]

    def decode(self, tag: str, payload: Any, decode: Decoder) -> Any:
        name, fields, detail, trees = payload
        values = decode.each(trees)
        if len(values) != len(fields) + (tag == "enum"):
            raise ValueError("fields and values differ in number")
        description = (tag, name, tuple(fields), detail)
        kind = self._classes.get(description) or self._imitate(description, values, decode)
        if tag == "enum":
            return kind(values[-1])
        if tag == "namedtuple":
            return tuple.__new__(kind, values)
        record = object.__new__(kind)
        for field, value in zip(fields, values):
            object.__setattr__(record, field, value)
        return record

    def _imitate(self, description: tuple[Any, ...], values: list[Any], decode: Decoder) -> Any:
        tag, name, fields, detail = description
        decode.classes_made += 1
        if decode.classes_made > MAX_NEW_CLASSES or len(fields) > MAX_FIELDS:
            raise SerializationError(f"The value has over {MAX_NEW_CLASSES} classes, or one over {MAX_FIELDS} fields.")
        module, _, qualified = name.partition(":")
        short = qualified.rpartition(".")[2]
        # The standard library builds these classes from source text, so only plain names may reach it.
        names = [short] if tag == "enum" else [short, *fields]
        if not all(map(str.isidentifier, names)) or any(field.startswith("__") or len(field) > 200 for field in fields):
            raise SerializationError(f"The record {short[:40]!r} has a name that is not a plain identifier.")
        kind = _build(tag, short, fields, detail, values)
        kind.__module__, kind.__qualname__ = module, qualified
        self._look_alikes += 1
        if self._look_alikes <= _MAX_REMEMBERED:
            self._classes[description] = kind
        return kind


def _describe(kind: Any) -> tuple[str, str, tuple[str, ...], Any]:
    tag, name = record_kind(kind), f"{kind.__module__}:{kind.__qualname__}"
    if tag == "enum":
        base = next((label for label, mixin in _ENUM_BASES.items() if issubclass(kind, mixin)), "")
        return tag, name, tuple(kind.__members__), base + ("flag" if issubclass(kind, enum.Flag) else "")
    if tag == "namedtuple":
        return tag, name, tuple(kind._fields), None
    if tag is None:
        raise SerializationError(f"{kind.__name__} is not a dataclass, a named tuple or an enum.")
    from dataclasses import fields

    return tag, name, tuple(field.name for field in fields(kind)), bool(kind.__dataclass_params__.frozen)


def _build(tag: str, name: str, fields: tuple[str, ...], detail: Any, values: list[Any]) -> Any:
    if tag == "namedtuple":
        return namedtuple(name, fields, rename=True)
    if tag == "enum":
        base: Any = {"flag": enum.Flag, "intflag": enum.IntFlag}.get(detail, enum.Enum)
        if base is not enum.Enum and any(value.bit_length() > 256 for value in values):
            raise SerializationError(f"The flags of {name} are longer than 256 bits.")
        return base(name, list(zip(fields, values)), type=_ENUM_BASES.get(detail))
    from dataclasses import make_dataclass

    return make_dataclass(name, fields, frozen=detail, unsafe_hash=not detail)
