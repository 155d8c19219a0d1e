"""Makes a server's JSON Schemas self-contained, and reads parameters from them."""

from typing import Any

from ferrule.tools import inline_references

Schema = dict[str, Any]

MAX_DEPTH = 16

_JSON_TYPES = ("string", "boolean", "integer", "number", "array", "object", "null")


def self_contained(root: Schema) -> Schema:
    """The schema without `$ref`. What is recursive, remote or past the limits is left for the server to check."""
    return inline_references(root, MAX_DEPTH, unknown={})


def parameters_of(schema: Schema) -> tuple[dict[str, Schema], set[str]]:
    """The properties of an object, those of its alternatives too, and the names that are always required."""
    properties: dict[str, Any] = {}
    for part in [schema, *_branches(schema, "allOf", "anyOf", "oneOf")]:
        properties |= {name: each for name, each in (part.get("properties") or {}).items() if name not in properties}
    required = [name for part in [schema, *_branches(schema, "allOf")] for name in part.get("required") or ()]
    properties |= {name: {} for name in required if name not in properties}
    return {name: each if isinstance(each, dict) else {} for name, each in properties.items()}, set(required)


def json_types(schema: Schema) -> list[str]:
    """The types that a value may have, or `["any"]`."""
    declared = schema.get("type") or [
        kind for branch in _branches(schema, "anyOf", "oneOf") for kind in json_types(branch)
    ]
    kinds = declared if isinstance(declared, list) else [declared]
    return list(dict.fromkeys(kinds)) if kinds and all(kind in _JSON_TYPES for kind in kinds) else ["any"]


def is_wrapper(schema: Schema) -> bool:
    """Whether this is the `{"result": ...}` that Python servers put around a result that is not an object."""
    # A class of the author's own has its name as the title. A wrapper has none, or the function's and "Output".
    generated = schema.get("x-fastmcp-wrap-result") or str(schema.get("title", "Output")).endswith("Output")
    return bool(generated) and list(schema.get("properties") or ()) == ["result"]


def _branches(schema: Schema, *keywords: str) -> list[Schema]:
    return [each if isinstance(each, dict) else {} for keyword in keywords for each in schema.get(keyword) or ()]
