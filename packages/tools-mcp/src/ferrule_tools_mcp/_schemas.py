"""Makes a server's JSON Schemas self-contained, and reads parameters from them."""

from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

MAX_REFERENCES = 500
MAX_DEPTH = 16

_JSON_TYPES = ("string", "boolean", "integer", "number", "array", "object", "null")
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else")
_TABLES = ("properties", "patternProperties")
_DROPPED = ("$ref", "$defs", "definitions", "$schema", "discriminator")


def self_contained(root: Schema) -> Schema:
    """The schema without `$ref`. What is recursive, remote or past the limits is left for the server to check."""
    references_left = MAX_REFERENCES

    def expand(node: Any, open_references: tuple[str, ...], depth: int) -> Any:
        nonlocal references_left
        if isinstance(node, list):
            return [expand(item, open_references, depth) for item in node]
        if not isinstance(node, dict):
            return node
        if depth > MAX_DEPTH:
            return {}
        schema = {key: value for key, value in node.items() if key not in _DROPPED}
        for key, value in schema.items():
            if key in _SUBSCHEMAS:
                schema[key] = expand(value, open_references, depth + 1)
            elif key in _TABLES and isinstance(value, dict):
                schema[key] = {name: expand(item, open_references, depth + 1) for name, item in value.items()}
        if isinstance(reference := node.get("$ref"), str):
            target = _look_up(root, reference)
            references_left -= 1
            if reference in open_references or references_left < 0:
                target = {"type": target["type"]} if "type" in target else {}
            schema = expand(target, (*open_references, reference), depth + 1) | schema
        if len(parts := _branches(schema, "allOf")) == 1 and "properties" not in schema:
            schema = parts[0] | {key: value for key, value in schema.items() if key != "allOf"}
        return schema

    expanded: Schema = expand(root, ("#",), 0)
    return expanded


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


def _look_up(root: Schema, reference: str) -> Schema:
    start, *steps = unquote(reference).split("/")
    node: Any = root if start == "#" else None
    try:
        for step in steps:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return {}
    return node if isinstance(node, dict) else {}
