"""Checks a file against the schema, and turns it into settings.

A validator such as jsonschema comes too late: the schema decides whether `name: no` is text, and each error has a line.
"""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.utils import did_you_mean, is_secret_name
from ferrule_config._document import Node, read_document
from ferrule_config._places import Section, SourceLocation, reject_typos
from ferrule_config._scalars import NULLS, fill_variables, locate, typed
from ferrule_config._schema import AGENT, NODE, SERVER, SERVERS, VARIABLE_PATTERN, Schema

_WORDS = {
    "string": "text",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list, such as [a, b]",
    "object": "a mapping of keys to values",
}
_KEYS_FOR_OTHER_NAMES = {
    "additional_authorized_imports": "imports",
    "authorized_imports": "imports",
    "executor_type": "executor",
    "executor_kwargs": "executor",
    "api_base": "model",
    "api_key": "model",
    "model_id": "model",
    "temperature": "model",
    "system_prompt": "instructions",
    "mcpServers": "mcp_servers",
    "mcp": "mcp_servers",
}


def read_config(path: str | os.PathLike[str], ignore: Collection[str] = ()) -> dict[str, Any]:
    """The checked settings of a YAML or JSON file, with variables filled in and paths made absolute.

    A model, an executor, a tool or a plugin always comes back as a mapping of `name` and options. Nothing is imported
    or started. The top-level keys in `ignore` are left out unread, so their variables need not be set; for
    "model.*" or "executor.*", only the name is read.
    """
    document = read_document(Path(os.path.expanduser(path)))
    if isinstance(document.value, dict):
        wanted = {key: node for key, node in document.value.items() if key not in ignore}
        names = {key: _without_options(node, key) for key, node in wanted.items() if f"{key}.*" in ignore}
        document = replace(document, value=wanted | names)
    settings: Section = _convert(document, AGENT, "The file")
    settings.place = SourceLocation(document.place.file)  # no one line is to blame for the agent as a whole
    return settings


def _without_options(node: Node, label: str) -> Node:
    return _with_name(node, node.value, label)["name"] if isinstance(node.value, dict) else node


def _convert(node: Node, schema: Schema, label: str) -> Any:
    """The value of a node. `label` is what an error calls it."""
    forms = [AGENT if "$ref" in form else form for form in schema.get("anyOf", [schema])]
    if isinstance(node.value, str):
        return _scalar(node, node.value, forms, label)
    kind = "array" if isinstance(node.value, list) else "object"
    form = next((form for form in forms if kind in _types(form) and (form is not NODE or "run" in node.value)), None)
    if form is None:
        raise _wrong_type(node, forms, label)
    if isinstance(node.value, list):
        return [_convert(item, form.get("items", {}), f"Each item of {label}") for item in node.value]
    if form is SERVERS:
        return _servers(node)
    return _section(node, _with_name(node, node.value, label) if "x-named" in form else node.value, form)


def _section(node: Node, entries: dict[str, Node], schema: Schema) -> Section:
    known, others = schema.get("properties", {}), schema.get("additionalProperties", {})
    section = Section(node.place)
    for key, child in entries.items():
        if key not in known and others is False:
            raise child.place.error(f"{key[:80]!r} is not a known key.{_advice(key, known)}")
        if key in known and child.bare and child.value in NULLS and key != "name":
            continue
        value = _convert(child, known.get(key, others), key[:80])
        if key != "$schema":
            section.add(key, value, child.place)
    return section


def _advice(key: str, known: Collection[str]) -> str:
    if (home := _KEYS_FOR_OTHER_NAMES.get(key)) in known:
        return f" Did you mean {home!r}{', or an option under it' if home in ('model', 'executor') else ''}?"
    return did_you_mean(key.lower(), known) or f" The keys are {', '.join(name for name in known if name[0] != '$')}."


def _with_name(node: Node, entries: dict[str, Node], label: str) -> dict[str, Node]:
    if "name" in entries:
        return entries
    if "type" in entries:
        return {"name" if key == "type" else key: child for key, child in entries.items()}
    for key, child in entries.items():
        if advice := did_you_mean(key.lower(), ["name"]):
            raise child.place.error(f"{key[:80]!r} is not a known key.{advice}")
    raise node.place.error(f"{label} needs the key `name` beside its options.")


def _scalar(node: Node, written: str, forms: list[Schema], label: str) -> Any:
    if is_secret_name(label) and written.startswith("$") and written[1:] in os.environ:
        raise node.place.error(f"Put the variable's name in braces: ${{{written[1:]}}}.")
    has_variable = re.search(VARIABLE_PATTERN, written) is not None
    text = fill_variables(written, node.place)
    for form in forms:
        if "type" not in form:  # an option that only its plugin knows; a variable there may well be a key of digits
            if has_variable or not node.bare:
                return text
            return None if text in NULLS else typed(text)
        if "pattern" in form:
            if (node.bare or has_variable) and _fits(value := typed(text.strip()), form["type"][0]):
                return _within_limits(node, int(value) if form["type"][0] == "integer" else value, form, label)
        elif "string" in _types(form) and not (node.bare and written in NULLS):
            if "x-named" in form:
                return _section(node, {"name": node}, form)
            return locate(text, form.get("x-location", ""), node.place.file.absolute().parent)
    raise _wrong_type(node, forms, label)


def _fits(value: object, kind: str) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return kind == "boolean" and isinstance(value, bool)
    return kind == "number" or (kind == "integer" and value == int(value))


def _within_limits(node: Node, value: Any, schema: Schema, label: str) -> Any:
    if "minimum" in schema and value < schema["minimum"]:
        limit = f"at least {schema['minimum']}"
    elif "exclusiveMinimum" in schema and value <= schema["exclusiveMinimum"]:
        limit = f"above {schema['exclusiveMinimum']}"
    elif "maximum" in schema and value > schema["maximum"]:
        limit = f"at most {schema['maximum']}"
    else:
        return value
    raise node.place.error(f"{label} must be {limit}, not {value}.")


def _types(schema: Schema) -> list[str]:
    kinds = schema.get("type", list(_WORDS))
    if isinstance(kinds, str):
        return [kinds]
    return list(kinds[:1] if "pattern" in schema else kinds)  # text with that pattern is only a way to name a variable


def _wrong_type(node: Node, forms: list[Schema], label: str) -> ConfigurationError:
    wanted = " or ".join(dict.fromkeys(_WORDS[kind] for form in forms for kind in _types(form)))
    if not isinstance(node.value, str):
        found = "a list" if isinstance(node.value, list) else "a mapping"
    elif node.bare and node.value in NULLS:
        found = "empty"
    elif label == "The file" or is_secret_name(label) or label in ("env", "headers"):
        found = "text"
    elif not node.bare and any("pattern" in form and _fits(typed(node.value), form["type"][0]) for form in forms):
        found = f"the text {node.value!r}: remove the quotes"
    else:  # as it was written, never what a variable holds
        found = repr(node.value[:60])
    return node.place.error(f"{label} must be {wanted}, not {found}.")


def _servers(node: Node) -> Section:
    if not isinstance(node.value, dict):
        raise _wrong_type(node, [SERVERS], "mcpServers")
    if node.value.keys() == {"mcpServers"}:
        return _servers(node.value["mcpServers"])
    servers = _section(node, node.value, SERVERS)
    for name, server in servers.items():
        reject_typos(server, SERVER["properties"])
        if "command" in server:
            server.setdefault("cwd", str(node.place.file.absolute().parent))
        elif "url" not in server:
            raise server.place.error(f"The MCP server {name[:80]!r} needs `command` or `url`.")
    return servers
