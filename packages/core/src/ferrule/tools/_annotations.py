"""Turns a type annotation into a JSON Schema and a converter, for tool arguments and typed answers alike.

pydantic does this too, but alone is larger than the core may be, and takes longer to import than the core to start.
"""

import dataclasses
import operator
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from inspect import get_annotations
from numbers import Integral, Number, Real
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from ferrule._util.text import text_of
from ferrule.tools._json_schema import Schema, ValidationError, expected, inline_references, json_type

_FROM_TEXT = {
    "datetime.date": "date",
    "datetime.datetime": "date-time",
    "datetime.time": "time",
    "uuid.UUID": "uuid",
    "decimal.Decimal": None,
    "pathlib.Path": None,
}
_BOUNDS: dict[str, tuple[str, str, Callable[[Any, Any], bool]]] = {
    "ge": ("minimum", "at least", operator.ge),
    "gt": ("exclusiveMinimum", "above", operator.gt),
    "le": ("maximum", "at most", operator.le),
    "lt": ("exclusiveMaximum", "below", operator.lt),
}
_COLLECTIONS = (list, tuple, set, frozenset, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection, abc.Set)
_MEDIA = {"Image": "image", "AgentImage": "image", "AgentAudio": "audio", "Tensor": "audio"}


class TypeAdapter(NamedTuple):
    """`convert(value, where)` returns the value as the annotated type, or raises `ValidationError`."""

    schema: Schema
    convert: Callable[[Any, str], Any]


class TypeCompiler:
    """Compiles annotations. Postponed ones may name anything in scope where this is made, local classes too."""

    def __init__(self) -> None:
        self._records: dict[type, TypeAdapter] = {}
        self._scope: dict[str, Any] = {}
        frame: types.FrameType | None = sys._getframe(1)
        while frame:
            if not frame.f_globals.get("__name__", "").startswith("ferrule."):
                self._scope = {**frame.f_locals, **self._scope}
            frame = frame.f_back

    def resolve(self, annotation: Any, namespace: dict[str, Any]) -> Any:
        """Evaluate an annotation that is, or holds, a string. Raises `NameError`."""
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        try:
            return typing.get_type_hints(holder, namespace, {}, include_extras=True)["it"]
        except NameError:
            return typing.get_type_hints(holder, namespace, self._scope, include_extras=True)["it"]

    def of(self, annotation: Any) -> TypeAdapter:
        origin: Any = get_origin(annotation) or annotation
        arguments = get_args(annotation)
        if annotation in (Any, object) or isinstance(annotation, typing.TypeVar):
            return TypeAdapter({}, lambda value, where: value)
        if annotation is None or annotation in (type(None), bool, int, float, str):
            return _scalar(annotation or type(None))
        if origin is Annotated:
            return _annotated(self.of(arguments[0]), arguments[1:])
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final") and arguments:
            return self.of(arguments[0])
        if origin in (typing.Union, types.UnionType):
            return _union([self.of(argument) for argument in arguments])
        if origin is Literal:
            return _choice({getattr(choice, "value", choice): choice for choice in arguments})
        if origin is abc.Callable:
            raise TypeError("a model cannot supply a function")
        if not isinstance(origin, type):
            return self.of(_aliased(annotation))
        if issubclass(origin, Enum):
            return _choice({member.value: member for member in origin})
        if hasattr(origin, "__get_pydantic_core_schema__") or hasattr(origin, "__pydantic_core_schema__"):
            return _pydantic(origin)
        if dataclasses.is_dataclass(origin) or hasattr(origin, "__required_keys__") or hasattr(origin, "_fields"):
            return self._records.get(origin) or self._record(origin)
        if origin in (dict, abc.Mapping, abc.MutableMapping):
            return _mapping(*map(self.of, arguments or (Any, Any)))
        if origin is tuple and arguments and arguments[-1] is not ...:
            return _fixed_tuple([self.of(argument) for argument in arguments])
        if origin in _COLLECTIONS:
            build: Any = origin if origin.__module__ == "builtins" else set if origin is abc.Set else list
            return _collection(build, self.of(arguments[0] if arguments else Any))
        return _instance(origin)

    def _record(self, kind: Any) -> TypeAdapter:
        fields: dict[str, TypeAdapter] = {}
        if dataclasses.is_dataclass(kind):
            declared = [field for field in dataclasses.fields(kind) if field.init]
            names = [field.name for field in declared]
            required = [f.name for f in declared if f.default is f.default_factory is dataclasses.MISSING]
        else:
            names = list(getattr(kind, "_fields", None) or kind.__annotations__)
            required = [name for name in names if name not in getattr(kind, "_field_defaults", ())]

        def convert(value: Any, where: str) -> Any:
            given = _as_mapping(value, where)
            if dataclasses.is_dataclass(value):
                given = {name: given[name] for name in given if name in fields}
            problems = [f"lacks {name!r}" for name in required if name not in given]
            problems += [f"has no field {name!r}" for name in given if name not in fields]
            if problems:
                raise ValidationError(f"{where} {', '.join(problems[:10])}; its fields are {', '.join(fields)}")
            values = {name: fields[name].convert(item, f"{where}.{name}") for name, item in given.items()}
            try:
                return kind(**values)
            except (ValueError, TypeError) as error:
                raise ValidationError(f"{where} is not valid: {error}") from error

        self._records[kind] = TypeAdapter({"type": "object"}, convert)  # what a record that holds itself sees
        written = {name: hint for base in reversed(kind.__mro__) for name, hint in get_annotations(base).items()}
        for name in names:
            hint = self.resolve(written.get(name, Any), getattr(sys.modules.get(kind.__module__), "__dict__", {}))
            optional_key = name in getattr(kind, "__optional_keys__", ()) and get_origin(hint) is not typing.Required
            if optional_key or get_origin(hint) is typing.NotRequired:
                required.remove(name)
            fields[name] = self.of(hint)
        properties = {name: shape.schema for name, shape in fields.items()}
        self._records[kind] = TypeAdapter({"type": "object", "properties": properties, "required": required}, convert)
        return self._records[kind]


def _aliased(annotation: Any) -> Any:
    for attribute in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if hasattr(annotation, attribute):
            return getattr(annotation, attribute)
    raise TypeError(f"{annotation!r} is not a type")


def _scalar(kind: type) -> TypeAdapter:
    schema = {"type": json_type(kind())}

    def convert(value: Any, where: str) -> Any:
        found = json_type(value)
        if found == schema["type"]:
            return value if isinstance(value, kind) else kind(value)
        if (kind is float and found == "integer") or (kind is int and found == "number" and value % 1 == 0):
            with suppress(OverflowError):
                return kind(value)
        raise expected(schema, value, where)

    return TypeAdapter(schema, convert)


def _annotated(inner: TypeAdapter, metadata: tuple[Any, ...]) -> TypeAdapter:
    """Read descriptions and numeric bounds, as plain strings, annotated-types and pydantic's Field give them."""
    schema, bounds = dict(inner.schema), []
    nested = (inside for each in metadata for inside in getattr(each, "metadata", ()))
    for item in (*metadata, *nested):
        text = item if isinstance(item, str) else getattr(item, "description", getattr(item, "documentation", None))
        if text:
            schema["description"] = text
        for attribute, (keyword, words, holds) in _BOUNDS.items():
            if (limit := getattr(item, attribute, None)) is not None:
                schema |= {keyword: limit} if isinstance(limit, int | float) else {}
                bounds.append((words, holds, limit))

    def convert(value: Any, where: str) -> Any:
        value = inner.convert(value, where)
        for words, holds, limit in bounds:
            if isinstance(value, Number | type(limit)) and not holds(value, limit):
                raise ValidationError(f"{where} must be {words} {limit}, not {text_of(value, 100)}")
        return value

    return TypeAdapter(schema, convert)


def _union(options: list[TypeAdapter]) -> TypeAdapter:
    schemas = [option.schema for option in options]
    others = [schema for schema in schemas if schema != {"type": "null"}]
    schema: Schema = {"anyOf": schemas}
    if all(list(each) == ["type"] for each in schemas):
        schema = {"type": list(dict.fromkeys(each["type"] for each in schemas))}
    elif len(others) == 1 and isinstance(others[0].get("type"), str):
        schema = {**others[0], "type": [others[0]["type"], "null"]}
        schema |= {"enum": [*schema["enum"], None]} if "enum" in schema else {}

    def convert(value: Any, where: str) -> Any:
        same_kind = [option for option in options if option.schema.get("type") == json_type(value)]
        errors = []
        for option in same_kind + [option for option in options if option not in same_kind]:
            try:
                return option.convert(value, where)
            except ValidationError as error:
                errors.append(error)
        raise errors[0] if same_kind else expected(schema, value, where)

    return TypeAdapter(schema, convert)


def _choice(members: dict[Any, Any]) -> TypeAdapter:
    if not all(isinstance(key, str | int | float | None) for key in members):  # JSON has no such values
        members = {getattr(member, "name", str(member)): member for member in members.values()}
    kinds = list(dict.fromkeys(map(json_type, members)))
    schema = {"type": kinds[0] if len(kinds) == 1 else kinds, "enum": list(members)}

    def convert(value: Any, where: str) -> Any:
        plain = value.value if isinstance(value, Enum) else value
        for key, member in members.items():
            if value is member:
                return member
            if json_type(plain) in (json_type(key), "integer" if isinstance(key, float) else "") and key == plain:
                return member
        raise expected(schema, value, where)

    return TypeAdapter(schema, convert)


def _pydantic(kind: Any) -> TypeAdapter:
    import pydantic  # whoever made the class has imported it

    try:
        adapter = pydantic.TypeAdapter(kind)
        schema = inline_references(adapter.json_schema())
    except pydantic.PydanticUserError as error:
        raise TypeError(str(error).partition("\n")[0]) from error

    def convert(value: Any, where: str) -> Any:
        try:
            if isinstance(value, kind):
                return value
            return adapter.validate_python(_as_mapping(value, where) if schema.get("type") == "object" else value)
        except ValidationError:
            raise
        except ValueError as error:
            details: list[Any] = getattr(error, "errors", list)()[:10]
            problems = (f"{'.'.join(map(str, (where, *detail['loc'])))}: {detail['msg']}" for detail in details)
            raise ValidationError("; ".join(problems) or str(error)) from error

    return TypeAdapter(schema, convert)


def _mapping(keys: TypeAdapter, values: TypeAdapter) -> TypeAdapter:
    def convert_key(key: Any, where: str) -> Any:
        if keys.schema.get("type") in ("integer", "number") and isinstance(key, str):  # JSON has only string keys
            with suppress(ValueError):
                key = int(key) if keys.schema["type"] == "integer" else float(key)
        return keys.convert(key, f"a key of {where}")

    def convert(value: Any, where: str) -> Any:
        items = _as_mapping(value, where).items()
        return {convert_key(key, where): values.convert(item, f"{where}[{key!r}]") for key, item in items}

    return TypeAdapter(
        {"type": "object", **({"additionalProperties": values.schema} if values.schema else {})}, convert
    )


def _collection(build: Callable[[Any], Any], items: TypeAdapter) -> TypeAdapter:
    schema = {"type": "array", "items": items.schema}

    def convert(value: Any, where: str) -> Any:
        if json_type(value) != "array":
            raise expected(schema, value, where)
        converted = [items.convert(item, f"{where}[{index}]") for index, item in enumerate(value)]
        try:
            return build(converted)
        except TypeError as error:
            raise ValidationError(f"{where} is not valid: {error}") from error

    return TypeAdapter(schema, convert)


def _fixed_tuple(items: list[TypeAdapter]) -> TypeAdapter:
    size = len(items)
    schema = {"type": "array", "prefixItems": [item.schema for item in items], "minItems": size, "maxItems": size}

    def convert(value: Any, where: str) -> Any:
        if json_type(value) != "array" or len(value) != size:
            raise ValidationError(f"{where} must be a list of {size} items")
        return tuple(items[index].convert(item, f"{where}[{index}]") for index, item in enumerate(value))

    return TypeAdapter({**schema, "items": {}}, convert)


def _instance(kind: Any) -> TypeAdapter:
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    schema: Schema = {"type": "string" if name in _FROM_TEXT or kind is bytes else _MEDIA.get(kind.__name__, "object")}
    schema |= {"format": _FROM_TEXT[name]} if _FROM_TEXT.get(name) else {}

    def convert(value: Any, where: str) -> Any:
        try:
            fits = isinstance(value, kind)
        except TypeError:  # a Protocol cannot be checked
            fits = True
        return value if fits else parse(value, where)

    def parse(value: Any, where: str) -> Any:
        if kind is bytes and isinstance(value, str):
            return value.encode()
        if name in _FROM_TEXT and (isinstance(value, str) or (name == "decimal.Decimal" and isinstance(value, Real))):
            with suppress(ValueError, ArithmeticError):
                return getattr(kind, "fromisoformat", kind)(str(value))
        if kind.__name__ in ("AgentImage", "AgentAudio") and value is not None and not isinstance(value, Integral):
            return kind(value)
        raise expected({"title": kind.__name__}, value, where)

    return TypeAdapter(schema, convert)


def _as_mapping(value: Any, where: str) -> Mapping[Any, Any]:
    """A record from the sandbox may be of a class that only looks like the one asked for."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    raise expected({"type": "object"}, value, where)
