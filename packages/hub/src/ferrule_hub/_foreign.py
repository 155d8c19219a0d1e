"""The names and JSON Schemas of other libraries' tools, as a `Tool` needs them."""

import keyword
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ferrule.tools import AUTHORIZED_TYPES, inline_references

Schema = dict[str, Any]


def python_name(name: str) -> str:
    """Such as "Web_Search" for "Web Search". MCP's names differ, and neither may change: stored runs hold them."""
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
    entry: Schema = inline_references({**schema, "$defs": definitions})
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
