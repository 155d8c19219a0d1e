"""The little of JSON Schema that tools need: checking a value against one, and showing one to a model."""

import reprlib
from collections import deque
from itertools import chain, repeat
from numbers import Integral, Real
from typing import Any
from urllib.parse import unquote

from ferrule._util.text import text_of
from ferrule.messages import parse_json_if_needed

Schema = dict[str, Any]

MAX_REFERENCES = 500

_DROPPED = ("$ref", "$defs", "definitions", "$schema", "discriminator")
_PLAIN_VALUES = ("const", "default", "enum", "examples")
_PYTHON_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "any": "Any"}
_ARRAYS = (list, tuple, set, frozenset, range, deque)
_OPAQUE = {"any", "image", "audio"}


class ValidationError(ValueError, TypeError):
    """A value is not of the kind that was asked for. The message is written for the model."""


def json_type(value: Any) -> str:
    """The JSON type that a value stands for. Subclasses and numpy's values count."""
    if value is None:
        return "null"
    if isinstance(value, str):
        return "string"
    if isinstance(value, bool) or type(value).__name__ in ("bool", "bool_"):
        return "boolean"
    if isinstance(value, Real):
        return "integer" if isinstance(value, Integral) else "number"
    return "array" if isinstance(value, _ARRAYS) or getattr(value, "ndim", 0) == 1 else "object"


def types_of(schema: Schema) -> list[str]:
    kinds = schema.get("type", "any")
    return [kinds] if isinstance(kinds, str) else list(kinds)


def expected(schema: Schema, value: Any, where: str) -> ValidationError:
    found = "None" if value is None else f"the {type(value).__name__} {text_of(value, form=reprlib.repr)}"
    return ValidationError(f"{where} must be {python_type(schema)}, not {found}")


def check(value: Any, schema: Schema, where: str) -> Any:
    """Check the outermost level of a value against a hand-written schema."""
    allowed, found, choices = types_of(schema), json_type(value), schema.get("enum")
    fits = found in allowed or "any" in allowed or (found != "null" and not _OPAQUE.isdisjoint(allowed))
    fits = fits or (found == "integer" and "number" in allowed) or ("array" in allowed and hasattr(value, "__array__"))
    if not fits or (isinstance(choices, list) and value not in choices):
        raise expected(schema, value, where)
    return value


def with_json_decoded(value: Any, schema: Any) -> Any:
    """Models often write a list or an object as JSON text. That is decoded wherever the schema does not take text."""
    if not isinstance(schema, dict) or not isinstance(value, str | list | dict):
        return value
    options = [each for each in schema.get("anyOf") or schema.get("oneOf") or [schema] if isinstance(each, dict)]
    by_type = {kind: each for each in reversed(options) for kind in types_of(each)}
    if isinstance(value, str) and by_type.keys().isdisjoint(["string", *_OPAQUE]):
        decoded = parse_json_if_needed(value)
        value = decoded if isinstance(decoded, list | dict) and json_type(decoded) in by_type else value
    fitting = by_type.get(json_type(value), {})
    if isinstance(value, list):
        schemas = chain(fitting.get("prefixItems") or (), repeat(fitting.get("items")))
        return list(map(with_json_decoded, value, schemas))
    if isinstance(value, dict):
        named, others = fitting.get("properties") or {}, fitting.get("additionalProperties")
        return {key: with_json_decoded(item, named.get(key, others)) for key, item in value.items()}
    return value


def python_type(schema: Any) -> str:
    """A schema as a short annotation, which costs a model fewer tokens than the schema itself."""
    if not isinstance(schema, dict):
        return "Any"
    if "enum" in schema:
        return f"Literal[{', '.join(map(repr, schema['enum']))}]"
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(python_type, options))
    if "type" not in schema:
        return str(schema.get("title", "Any"))
    return " | ".join(_python_type(kind, schema) for kind in types_of(schema))


def _python_type(kind: str, schema: Schema) -> str:
    if kind == "array" and "prefixItems" in schema:
        return f"tuple[{', '.join(map(python_type, schema['prefixItems']))}]"
    if kind == "array":
        return f"list[{python_type(schema['items'])}]" if schema.get("items") else "list"
    if kind == "object" and schema.get("properties"):
        required: Any = schema.get("required", schema["properties"])
        fields = (
            f'"{name}": {python_type(field) if name in required else f"NotRequired[{python_type(field)}]"}'
            for name, field in schema["properties"].items()
        )
        return "{" + ", ".join(fields) + "}"
    if kind == "object":
        values = schema.get("additionalProperties")
        return f"dict[str, {python_type(values)}]" if values and isinstance(values, dict) else "dict"
    return _PYTHON_NAMES.get(kind, kind.title())


def standard(schema: Any) -> Any:
    """A schema without the types that only tools know. JSON names an image or a sound by its variable."""
    if isinstance(schema, list):
        return [standard(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: value if key in ("enum", "default") else standard(value) for key, value in schema.items()}
    if isinstance(schema.get("type"), str | list) and not _OPAQUE.isdisjoint(kinds := types_of(schema)):
        kinds = list(dict.fromkeys("string" if kind in ("image", "audio") else kind for kind in kinds))
        result["type"] = kinds[0] if len(kinds) == 1 else kinds
        if "any" in kinds:
            del result["type"]
    return result


def inline_references(root: Schema, max_depth: int = 64, unknown: Schema | None = None) -> Schema:
    """The schema without `$ref`. One that is recursive, or past the limits, keeps only its type. One that leads nowhere
    becomes `unknown`, by default any object.

    jsonref would keep the cycles, and expand without bound.
    """
    references_left = MAX_REFERENCES

    def expand(node: Any, open_references: tuple[str, ...], depth: int) -> Any:
        nonlocal references_left
        if isinstance(node, list):
            return [expand(item, open_references, depth) for item in node]
        if not isinstance(node, dict):
            return node
        if depth > max_depth:
            return {}
        schema = {key: value for key, value in node.items() if key not in _DROPPED}
        for key, value in schema.items():
            if key in ("properties", "patternProperties") and isinstance(value, dict):
                schema[key] = {name: expand(item, open_references, depth + 1) for name, item in value.items()}
            elif key not in _PLAIN_VALUES:
                schema[key] = expand(value, open_references, depth + 1)
        if isinstance(reference := node.get("$ref"), str):
            if (target := _look_up(root, reference)) is None:
                target = {"type": "object"} if unknown is None else unknown
            references_left -= 1
            if reference in open_references or references_left < 0:
                target = {"type": target["type"]} if "type" in target else {}
            schema = expand(target, (*open_references, reference), depth + 1) | schema
        match schema:
            case {"allOf": [dict(only)], **others} if "properties" not in schema:
                return only | others
        return schema

    expanded: Schema = expand(root, ("#",), 0)
    return expanded


def _look_up(root: Schema, reference: str) -> Schema | None:
    start, *steps = unquote(reference).split("/")
    node: Any = root if start == "#" else None
    try:
        for step in steps:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return node if isinstance(node, dict) else None
