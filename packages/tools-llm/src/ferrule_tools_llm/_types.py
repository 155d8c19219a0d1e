"""Turns an `output_type` into a JSON Schema, and JSON that fits the schema into that type.

The code's own classes exist only in the sandbox, so this text runs there: it needs only Python 3.9's standard library.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import json
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, get_args, get_origin

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_DATES: dict[Any, str] = {datetime.date: "date", datetime.datetime: "date-time"}
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))


class Output(NamedTuple):
    """`build` raises `TypeError` or `ValueError` for JSON of another type, which tells a union's members apart."""

    schema: dict[str, Any]
    build: Callable[[Any], Any]


def wrap(call: Callable[..., Any]) -> Callable[..., Any]:
    def llm(prompt: str, output_type: Any = None) -> Any:
        if output_type is None or output_type is str:
            return call(prompt)
        output = output_of(output_type)
        return output.build(call(prompt, output_type=output.schema))

    return llm


def output_of(kind: Any) -> Output:
    """`kind` is a type or a JSON Schema."""
    try:
        return Output(_inlined(kind, kind), _as_it_is) if isinstance(kind, dict) else _compile(kind)
    except RecursionError:
        raise TypeError("output_type cannot contain itself: ask for a flat list, or for a plain dict.") from None


def _compile(kind: Any) -> Output:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if kind is Any or kind is object:
        return Output({}, _as_it_is)
    if origin is typing.Annotated:
        inner, texts = _compile(arguments[0]), [each for each in arguments[1:] if isinstance(each, str)]
        if len(texts) < len(arguments) - 1:
            raise TypeError("In output_type, Annotated takes only descriptions: put limits in a JSON Schema.")
        return Output({**inner.schema, "description": " ".join(texts)}, inner.build)
    if origin in _UNIONS:
        return _union([_compile(each) for each in arguments])
    if origin is typing.Literal:
        return _choice(arguments)
    if getattr(origin, "_name", None) in ("Required", "NotRequired"):
        return _compile(arguments[0])
    if kind is not None and not isinstance(origin, type):
        raise _unsupported(kind)
    if kind is None or kind in _JSON_TYPES:
        return _scalar(kind or type(None))
    if kind in _DATES:
        return Output({"type": "string", "format": _DATES[kind]}, kind.fromisoformat)
    if issubclass(origin, enum.Enum):
        return _choice(list(origin))
    if hasattr(origin, "model_validate_json"):
        return _pydantic(origin)
    if dataclasses.is_dataclass(origin) or hasattr(origin, "__required_keys__") or hasattr(origin, "_fields"):
        return _record(origin)
    if origin in (dict, Mapping):
        return _mapping(*map(_compile, arguments or (str, Any)))
    if origin is tuple and arguments and arguments[-1] is not ...:
        return _fixed_tuple([_compile(each) for each in arguments])
    if origin in (list, tuple, set, frozenset, Sequence):
        return _collection(list if origin is Sequence else origin, _compile(arguments[0] if arguments else Any))
    raise _unsupported(kind)


def _scalar(kind: type) -> Output:
    def build(value: Any) -> Any:
        is_same_number = {kind, type(value)} == {int, float} and (kind is float or value % 1 == 0)
        return kind(value) if is_same_number else _expect(kind, value)

    return Output({"type": _JSON_TYPES[kind]}, build)


def _choice(members: Sequence[Any]) -> Output:
    values = [member.value if isinstance(member, enum.Enum) else member for member in members]
    return Output({"enum": values}, lambda value: members[values.index(value)])


def _union(options: list[Output]) -> Output:
    def build(value: Any) -> Any:
        for option in options[:-1]:
            with suppress(TypeError, ValueError):
                return option.build(value)
        return options[-1].build(value)

    return Output({"anyOf": [option.schema for option in options]}, build)


def _collection(kind: type, items: Output) -> Output:
    return Output({"type": "array", "items": items.schema}, lambda value: kind(map(items.build, _expect(list, value))))


def _fixed_tuple(items: list[Output]) -> Output:
    def build(value: Any) -> tuple[Any, ...]:
        if len(_expect(list, value)) != len(items):
            raise ValueError(f"The model's answer does not have {len(items)} items.")
        return tuple(item.build(value[index]) for index, item in enumerate(items))

    size = {"minItems": len(items), "maxItems": len(items)}
    return Output({"type": "array", "prefixItems": [item.schema for item in items], **size}, build)


def _mapping(keys: Output, values: Output) -> Output:
    if keys.schema.get("type") != "string" and {type(each) for each in keys.schema.get("enum", ())} != {str}:
        raise TypeError("JSON has only string keys, so a dict in output_type must too: use dict[str, ...].")
    return Output(
        {"type": "object", "propertyNames": keys.schema, "additionalProperties": values.schema},
        lambda value: {keys.build(key): values.build(item) for key, item in _expect(dict, value).items()},
    )


def _record(kind: Any) -> Output:
    """A dataclass, a TypedDict or a named tuple."""
    hints = typing.get_type_hints(kind, include_extras=True)
    if dataclasses.is_dataclass(kind):
        declared = [field for field in dataclasses.fields(kind) if field.init]
        names = [field.name for field in declared]
        required = [field.name for field in declared if field.default is field.default_factory is dataclasses.MISSING]
    elif hasattr(kind, "_fields"):
        names = list(kind._fields)
        required = [name for name in names if name not in kind._field_defaults]
    else:
        names = list(hints)
        required = [name for name in names if name in kind.__required_keys__]
    fields = {name: _compile(hints.get(name, Any)) for name in names}

    def build(value: Any) -> Any:
        if not set(required) <= _expect(dict, value).keys() <= fields.keys():
            raise ValueError(f"The model's answer does not have the fields of {kind.__name__}.")
        return kind(**{name: fields[name].build(item) for name, item in value.items()})

    properties = {name: field.schema for name, field in fields.items()}
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return Output(schema, build)


def _pydantic(kind: Any) -> Output:
    schema = kind.model_json_schema()
    return Output(_inlined(schema, schema, "x-"), lambda value: kind.model_validate_json(json.dumps(value)))


def _inlined(node: Any, root: Any, pattern_prefix: str = "") -> Any:
    """The schema without references. With a prefix, its regular expressions are only shown to the model."""
    if isinstance(node, list):
        return [_inlined(item, root, pattern_prefix) for item in node]
    if not isinstance(node, dict):
        return node
    inlined = {}
    for key, value in node.items():
        if key == "$ref" and isinstance(value, str):
            inlined.update(_inlined(_referred_to(value, root), root, pattern_prefix))
        elif key == "patternProperties" or (key == "pattern" and isinstance(value, str)):
            inlined[pattern_prefix + key] = value
        elif not (node is root and key in ("$defs", "definitions")):
            inlined[key] = _inlined(value, root, pattern_prefix)
    return inlined


def _referred_to(reference: str, root: Any) -> Any:
    node = {"#": root}
    for step in reference.split("/"):
        if not isinstance(node.get(step), dict):
            raise ValueError(f"The $ref {reference!r} leads to nothing in output_type: write that part out.")
        node = node[step]
    return node


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"The model's answer has a {type(value).__name__} in place of a {kind.__name__}.")
    return value


def _as_it_is(value: Any) -> Any:
    return value


def _unsupported(kind: Any) -> TypeError:
    return TypeError(
        f"output_type cannot be {kind!r}: use a type such as int, list[str] or Literal['a', 'b'], a dataclass, a "
        "TypedDict, a pydantic model or a JSON Schema."
    )
