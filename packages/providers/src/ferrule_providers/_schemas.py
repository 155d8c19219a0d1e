"""Tool schemas that say the same in forms that more servers read rightly."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

_IMPLIED_TYPES = {"properties": "object", "additionalProperties": "object", "items": "array", "prefixItems": "array"}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_COMBINATIONS = ("anyOf", "oneOf", "allOf")
# Of OpenAPI 3.0, what Gemini's Schema has for each type: https://ai.google.dev/api/caching#Schema
_BASIC_KEYWORDS = {
    "string": ("minLength", "maxLength", "pattern"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "array": ("items", "minItems", "maxItems"),
    "object": ("properties", "required"),
}
_WORTH_SAYING = ("enum", "format", "default", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems")


def with_explicit_types(schema: Schema) -> Schema:
    """Every value has a type, and every array has items. Gemini's routes take what has none for an object."""
    return _map_values(schema, _explicit)


def with_basic_keywords(schema: Schema) -> Schema:
    """Only the keywords that every server knows. Other constraints move to the description."""
    properties = _map_values(schema, _basic).get("properties", {})
    required = [name for name in schema.get("required", ()) if name in properties]
    return {"type": "object", "properties": properties, "required": required}


def without_unions(schema: Schema) -> Schema:
    """One type for each value: text, if that is among its options, or else the first."""
    return _map_values(schema, _one_option)


def _map_values(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Change each schema below this one, innermost first."""

    def changed(inner: Any) -> Schema:
        return change(_map_values(inner if isinstance(inner, dict) else {}, change))

    result = dict(schema)
    if isinstance(schema.get("properties"), dict):
        result["properties"] = {name: changed(inner) for name, inner in schema["properties"].items()}
    for keyword in ("items", "prefixItems", "anyOf", "oneOf"):
        if isinstance(inner := schema.get(keyword), list):
            result[keyword] = [changed(item) for item in inner]
        elif inner is True or isinstance(inner, dict):
            result[keyword] = changed(inner)
    return result


def _any_value(depth: int = 2) -> Schema:
    arrays = [{"type": "array", "items": _any_value(depth - 1)}] if depth else []
    return {"anyOf": [*({"type": kind} for kind in ("string", "number", "boolean", "object", "null")), *arrays]}


def _explicit(schema: Schema) -> Schema:
    if "oneOf" in schema and "anyOf" not in schema:  # LiteLLM drops oneOf on its way to Gemini
        schema = {"anyOf" if keyword == "oneOf" else keyword: value for keyword, value in schema.items()}
    if "type" not in schema and not schema.keys() & {*_COMBINATIONS, "$ref"}:
        values = [schema["const"]] if "const" in schema else schema.get("enum") or ()
        kinds = [_JSON_TYPES.get(type(value), "null") for value in values]
        kinds = list(dict.fromkeys(kinds or (kind for keyword, kind in _IMPLIED_TYPES.items() if keyword in schema)))
        schema = schema | ({"type": kinds if len(kinds) > 1 else kinds[0]} if kinds else _any_value())
    is_tuple = schema.get("prefixItems") and schema.get("maxItems") == len(schema["prefixItems"])
    if "array" in _types(schema) and (is_tuple or not isinstance(schema.get("items"), dict)):
        positions = schema.get("prefixItems") or schema.get("items") or []
        options = [option for position in positions for option in position.get("anyOf", [position])]
        distinct = list({json.dumps(option, default=str): option for option in options}.values())
        items = distinct[0] if len(distinct) == 1 else {"anyOf": distinct} if distinct else _any_value(depth=1)
        schema = schema | {"items": items}
    return schema


def _basic(schema: Schema) -> Schema:
    if "const" in schema:
        schema = schema | {"enum": [schema["const"]]}
    nested: list[Schema] = schema.get("anyOf") or [
        _basic_of_type(kind, schema) for kind in _types(schema) or ["string"]
    ]
    options: list[Schema] = [
        option for each in nested for option in each.get("anyOf", [each]) if option["type"] != "null"
    ]
    if not options:
        return {"type": "null"}  # for the union that it is part of to leave out
    result: Schema = options[0] if len(options) == 1 else {"anyOf": options}
    unsaid = (key for key in _WORTH_SAYING if key in schema and key not in result)
    rules = [f"({key}: {json.dumps(schema[key], ensure_ascii=False, default=str)})" for key in unsaid]
    description = " ".join(filter(None, [schema.get("description"), result.get("description"), *rules]))
    return {**result, "description": description} if description else result


def _basic_of_type(kind: str, schema: Schema) -> Schema:
    if kind == "object" and not schema.get("properties"):
        return {"type": "string", "description": "An object, written as JSON."}
    result = {"type": kind} | {key: schema[key] for key in _BASIC_KEYWORDS.get(kind, ()) if key in schema}
    if "required" in result:
        result["required"] = [name for name in schema["required"] if name in schema["properties"]]
    choices = [value for value in schema.get("enum", ()) if isinstance(value, str)]
    return result | {"enum": choices} if kind == "string" and choices and all(choices) else result


def _one_option(schema: Schema) -> Schema:
    options = schema.get("anyOf") or [{"type": kind} for kind in _types(schema)] or [{"type": "string"}]
    chosen = min(options, key=lambda option: (option["type"] == "null", option["type"] != "string"))
    return {**chosen, **{key: value for key, value in schema.items() if key not in ("anyOf", "type")}}


def _types(schema: Schema) -> list[str]:
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)
