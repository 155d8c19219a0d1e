"""Makes a server's JSON Schemas self-contained, and reads parameters from them."""

from typing import Any

from ferrule.tools import inline_references

Schema = dict[str, Any]

MAX_DEPTH = 16

JSON_TYPES = ("string", "boolean", "integer", "number", "array", "object", "null")


def self_contained(root: Schema) -> Schema:
    """The schema without `$ref`. What is recursive, remote or past the limits is left for the server to check."""
    return inline_references(root, MAX_DEPTH, unknown={})


def parameters_of(schema: Schema) -> tuple[dict[str, Schema], set[str]]:
    """The properties of an object, those of its alternatives too, and the names that are always required."""
    properties: dict[str, Any] = {}
    always = [schema, *_branches(schema, "allOf")]
    for part in always:
        properties |= {name: each for name, each in _properties(part).items() if name not in properties}
    alternatives: dict[str, list[Any]] = {}
    for part in _branches(schema, "anyOf", "oneOf"):
        for name, each in _properties(part).items():
            if name not in properties and each not in alternatives.setdefault(name, []):
                alternatives[name].append(each)
    properties |= {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in alternatives.items()}
    required = [name for part in always for name in texts_in(part.get("required"))]
    properties |= {name: {} for name in required if name not in properties}
    return {name: each if isinstance(each, dict) else {} for name, each in properties.items()}, set(required)


def json_types(schema: Schema) -> list[str]:
    """The types that a value may have, or `["any"]`."""
    declared = schema.get("type") or [
        kind for branch in _branches(schema, "anyOf", "oneOf") for kind in json_types(branch)
    ]
    kinds = declared if isinstance(declared, list) else [declared]
    return list(dict.fromkeys(kinds)) if kinds and all(kind in JSON_TYPES for kind in kinds) else ["any"]


def is_wrapper(schema: Schema) -> bool:
    """Whether this is the `{"result": ...}` that Python servers put around a result that is not an object."""
    # A class of the author's own has its name as the title. A wrapper has none, or the function's and "Output".
    generated = schema.get("x-fastmcp-wrap-result") or str(schema.get("title", "Output")).endswith("Output")
    return bool(generated) and list(schema.get("properties") or ()) == ["result"]


def texts_in(value: Any) -> list[str]:
    """The distinct strings of what should be a list of them."""
    return list(dict.fromkeys(each for each in value if isinstance(each, str))) if isinstance(value, list) else []


def _properties(schema: Schema) -> dict[str, Any]:
    return properties if isinstance(properties := schema.get("properties"), dict) else {}


def _branches(schema: Schema, *keywords: str) -> list[Schema]:
    lists = (value for value in map(schema.get, keywords) if isinstance(value, list))
    return [each if isinstance(each, dict) else {} for branches in lists for each in branches]
