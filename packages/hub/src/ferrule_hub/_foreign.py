"""The names and JSON Schemas of other libraries' tools, as a `Tool` needs them."""

import keyword
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ferrule.tools import AUTHORIZED_TYPES

Schema = dict[str, Any]

_MAX_REFERENCES = 4


def python_name(name: str) -> str:
    """Such as "Web_Search" for "Web Search"."""
    word = re.sub(r"\W+", "_", name).strip("_") if not name.isidentifier() else name
    word = word if word.isidentifier() else f"tool_{word}".rstrip("_")
    return f"{word}_" if keyword.iskeyword(word) else word


def python_names(names: Iterable[str]) -> dict[str, str]:
    """A distinct Python name for each parameter, mapped to the original."""
    originals: dict[str, str] = {}
    for original in names:
        name = python_name(original)
        while name in originals or name == "sanitize_inputs_outputs":
            name += "_"
        originals[name] = original
    return originals


def as_input(schema: Mapping[str, Any], definitions: Mapping[str, Any], *, optional: bool) -> Schema:
    """An entry of `Tool.inputs`, which stands alone and always has a type and a description."""
    entry: Schema = _inlined(schema, definitions, ())
    kinds = [kind for option in entry.get("anyOf") or entry.get("oneOf") or [entry] for kind in _types(option)]
    kinds = ["any"] if "any" in kinds else list(dict.fromkeys(kinds))
    description = str(entry.get("description") or "")
    if entry.get("default") is not None:
        description = f"{description} Default: {entry['default']!r}.".lstrip()
    entry.pop("title", None)
    entry |= {"type": kinds[0] if len(kinds) == 1 else kinds, "description": description}
    return entry | {"nullable": True} if optional else entry


def _types(schema: Mapping[str, Any]) -> list[str]:
    kinds = schema.get("type")
    return [kind if kind in AUTHORIZED_TYPES else "any" for kind in (kinds if isinstance(kinds, list) else [kinds])]


def _inlined(node: Any, definitions: Mapping[str, Any], open_names: tuple[str, ...]) -> Any:
    if isinstance(node, list):
        return [_inlined(item, definitions, open_names) for item in node]
    if not isinstance(node, Mapping):
        return node
    rest = {key: _inlined(item, definitions, open_names) for key, item in node.items() if key not in ("$ref", "$defs")}
    if not isinstance(reference := node.get("$ref"), str):
        return rest
    name = reference.rpartition("/")[2]
    if name in open_names or name not in definitions or len(open_names) == _MAX_REFERENCES:
        return {"type": "object"} | rest
    return _inlined(definitions[name], definitions, (*open_names, name)) | rest
