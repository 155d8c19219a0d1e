"""Rewrites a server's schema as plain JSON Schema 2020-12, since a provider refuses a whole request over one flaw.

Only what the model is shown changes. A keyword that cannot be kept is left out, and the server still checks it.
"""

import math
import re
from collections.abc import Callable
from typing import Any

from ferrule_tools_mcp._schemas import JSON_TYPES, Schema, texts_in

_TYPES = {name: name for name in JSON_TYPES} | {
    "str": "string",
    "bool": "boolean",
    "int": "integer",
    "float": "number",
    "double": "number",
    "list": "array",
    "dict": "object",
    "none": "null",
}
_TYPES_OF_VALUES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
# Providers use different regex engines. Each of these is refused by one: lookaround and other special groups,
# backreferences, Unicode properties and rarer escapes, and a bracket inside a character class.
_UNPORTABLE = re.compile(r"\(\?[^:]|\\[^\WdDwWsSbBnrtfvx]|\[(?:\\.|[^\]\\\[])*+\[")


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


_PLAIN_KEYWORDS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(
        ("description", "title", "format", "contentEncoding", "contentMediaType"), lambda value: isinstance(value, str)
    ),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(
        ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
        lambda value: type(value) is int and value >= 0,
    ),
    **dict.fromkeys(("uniqueItems", "deprecated", "nullable"), lambda value: isinstance(value, bool)),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "examples": lambda value: isinstance(value, list),
    "default": lambda value: type(value) is not float or math.isfinite(value),
}


def repaired(schema: Any, for_providers: bool = True) -> Schema:
    """`schema` has no references. If it is not `for_providers`, it keeps each pattern that Python can read."""
    if not isinstance(schema, dict):
        return {}
    result = {key: value for key, value in schema.items() if key in _PLAIN_KEYWORDS and _PLAIN_KEYWORDS[key](value)}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if schema.get(exclusive) is True and bound in result:  # draft 4
            result[exclusive] = result.pop(bound)
    if values := _values(schema):
        result["enum"] = values
    if kinds := _types(schema, values):
        result = {"type": kinds[0] if len(kinds) == 1 else kinds} | result
    else:
        result.pop("nullable", None)
    if isinstance(pattern := schema.get("pattern"), str):
        if not (for_providers and _UNPORTABLE.search(pattern)) and _compiles(pattern):
            result["pattern"] = pattern
        else:
            result["description"] = f"{result.get('description', '')} Must match the pattern {pattern}".lstrip()
    # Gemini has no oneOf. What fits exactly one branch also fits anyOf.
    for keyword, branches in (("anyOf", schema.get("anyOf") or schema.get("oneOf")), ("allOf", schema.get("allOf"))):
        if isinstance(branches, list) and branches:
            result[keyword] = [repaired(branch, for_providers) for branch in branches]
    if "array" in kinds:
        result |= _array(schema)
    if "object" in kinds or "properties" in schema:
        result |= _object(schema)
    elif required := texts_in(schema.get("required")):
        result["required"] = required
    return result


def _values(schema: Schema) -> list[Any]:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return list({repr(value): value for value in values}.values()) if isinstance(values, list) else []


def _types(schema: Schema, values: list[Any]) -> list[str]:
    """Empty for any type."""
    declared = schema.get("type")
    if not declared:
        implied = [kind for keyword, kind in (("properties", "object"), ("items", "array")) if keyword in schema]
        return list(dict.fromkeys(_TYPES_OF_VALUES[type(value)] for value in values)) or implied
    names = [
        "null" if name is None else str(name).lower()
        for name in (declared if isinstance(declared, list) else [declared])
    ]
    kinds = ["array" if name.endswith("[]") else _TYPES.get(name, "") for name in names]
    return list(dict.fromkeys(kinds)) if all(kinds) else []


def _array(schema: Schema) -> Schema:
    first, rest = schema.get("prefixItems"), schema.get("items")
    if isinstance(rest, list):  # a tuple before draft 2020-12
        first, rest = rest, schema.get("additionalItems")
    if not (isinstance(first, list) and first):
        return {"items": repaired({"type": rest} if isinstance(rest, str) else rest)}
    prefix = list(map(repaired, first))
    if rest is not False and schema.get("maxItems") != len(prefix):
        return {"prefixItems": prefix, "items": repaired(rest)}
    # No further item is allowed, so `items` is free to describe these to a provider that ignores `prefixItems`.
    distinct = list({repr(each): each for each in prefix}.values())
    items = distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
    return {"prefixItems": prefix, "items": items, "maxItems": len(prefix)}


def _object(schema: Schema) -> Schema:
    given = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    # What is left out must not be forbidden as an additional property.
    others = None if "patternProperties" in schema else schema.get("additionalProperties")
    required = texts_in(schema.get("required"))
    properties = {name: repaired(each) for name, each in given.items() if each is not False}
    result: Schema = {
        "properties": properties | {name: repaired(others) for name in required if name not in properties}
    }
    if required:
        result["required"] = required
    if isinstance(others, dict):
        result["additionalProperties"] = repaired(others)
    elif others is not None or not properties:  # to a grammar, no properties alone would mean an empty object
        result["additionalProperties"] = others is not False
    return result


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True
