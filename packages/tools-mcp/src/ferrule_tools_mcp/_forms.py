"""Puts a server's question to the user as text, and reads the answers into what its schema asks for."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.exceptions import best_match
from mcp import types

from ferrule.runs import ask_user
from ferrule.utils import printable, truncate_content
from ferrule_tools_mcp._repair import repaired
from ferrule_tools_mcp._schemas import Schema, json_types, parameters_of, self_contained

MAX_ATTEMPTS = 3
MAX_QUESTION_LENGTH = 10_000

_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_CONFIRMATION: Schema = {"type": "boolean"}

_formats = FormatChecker(["date", "email"])


# jsonschema skips these two formats unless further packages are installed.
@_formats.checks("date-time", ValueError)
def _is_date_time(value: Any) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value).tzinfo is not None


@_formats.checks("uri", ValueError)
def _is_uri(value: Any) -> bool:
    return not isinstance(value, str) or bool(urlsplit(value).scheme)


class NoValidAnswer(Exception):
    pass


def confirm(question: str) -> bool:
    return bool(_fill_in(question, {"answer": _CONFIRMATION}, {"answer"}, "Answer yes or no.")["answer"])


def ask(server: str, params: types.ElicitRequestParams) -> types.ElicitResult:
    """Raises `NoValidAnswer`, and what `ask_user` raises."""
    question = f"The MCP server {server!r} asks: {truncate_content(params.message, MAX_QUESTION_LENGTH)}"
    if isinstance(params, types.ElicitRequestURLParams):
        question += f"\nIf you trust this address, open it and do what it asks: {params.url}\nIs that done?"
    else:
        fields, required = parameters_of(self_contained(dict(params.requested_schema)))
        if fields:
            listed = "\n".join(f"- {_describe(name, each, name in required)}" for name, each in fields.items())
            return types.ElicitResult(action="accept", content=_fill_in(f"{question}\n{listed}", fields, required))
    if not confirm(question):
        return types.ElicitResult(action="decline")
    return types.ElicitResult(action="accept", content={} if params.mode == "form" else None)


def _fill_in(question: str, fields: dict[str, Schema], required: set[str], prompt: str = "") -> dict[str, Any]:
    """Ask for one field at a time. An answer that is a JSON object gives them all."""
    content: dict[str, Any] = {}
    left, problem, mistakes = list(fields), "", 0
    while left:
        at_once = ", or all as a JSON object" if len(left) > 1 else ""
        answer = ask_user(printable(f"{question}\n{problem}{prompt or f'Give {left[0]}{at_once}.'}"))
        given = _as_object(answer, fields)
        try:
            if unknown := [name for name in given or () if name not in fields]:
                raise ValueError(f"There is no field {unknown[0]!r}")
            values = {left[0]: answer} if given is None else dict.fromkeys(left) | given
            read = {name: _read(name, value, fields[name], name in required) for name, value in values.items()}
        except ValueError as error:
            problem, mistakes = f"{error}. ", mistakes + 1
            if mistakes == MAX_ATTEMPTS:
                raise NoValidAnswer(f"the user gave no valid answer in {MAX_ATTEMPTS} attempts") from error
        else:
            content |= {name: value for name, value in read.items() if value is not None}
            left, problem, mistakes = [name for name in left if name not in read], "", 0
    return content


def _as_object(answer: str, fields: dict[str, Schema]) -> dict[str, Any] | None:
    """One that names no field is the text of a field."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(answer), dict) and (not value or value.keys() & fields.keys()):
            return value
    return None


def _read(name: str, given: Any, schema: Schema, is_required: bool) -> Any:
    """None for a field that is left out."""
    if given is None or (isinstance(given, str) and not given.strip()):
        if is_required and schema.get("default") is None:
            raise ValueError(f"{name} is required")
        return schema.get("default")
    value = _from_text(given, schema) if isinstance(given, str) else given
    if isinstance(value, list) and not all(isinstance(item, str) for item in value):
        raise ValueError(f"{name} can only hold text")
    if isinstance(value, dict):
        raise ValueError(f"{name} cannot be an object")
    validator = Draft202012Validator(repaired(schema, for_providers=False), format_checker=_formats)
    if error := best_match(validator.iter_errors(value)):
        raise ValueError(f"{name}: {truncate_content(error.message, 300)}")
    return value


def _from_text(text: str, schema: Schema) -> Any:
    """Text that is not of the type stays as it is, for the check to name."""
    kinds, text = json_types(schema), text.strip()
    for is_same in (str.__eq__, lambda label, typed: label.casefold() == typed.casefold()):
        for value, title in _choices(schema):
            if is_same(str(value), text) or is_same(title, text):
                return value
    if "string" in kinds:
        return text
    if "boolean" in kinds and text.lower() in _YES_OR_NO:
        return _YES_OR_NO[text.lower()]
    if "array" in kinds and not text.startswith("["):
        return [_from_text(item, {**_items(schema), "type": "string"}) for item in text.split(",")]
    with suppress(ValueError, RecursionError):
        json.dumps(value := json.loads(text), allow_nan=False)
        return value
    return text


def _choices(schema: Schema) -> list[tuple[Any, str]]:
    """Each value with its title, from any of the protocol's three ways to list them."""
    if values := schema.get("enum"):
        return list(zip(values, map(str, schema.get("enumNames") or values), strict=False))
    options = schema.get("oneOf") or schema.get("anyOf") or ()
    return [(each["const"], str(each.get("title", each["const"]))) for each in options if "const" in each]


def _items(schema: Schema) -> Schema:
    return items if isinstance(items := schema.get("items"), dict) else {}


def _describe(name: str, schema: Schema, is_required: bool) -> str:
    kinds = json_types(schema)
    choices = _choices(_items(schema) if "array" in kinds else schema)
    labels = ", ".join(title if title == str(value) else f"{value} ({title})" for value, title in choices)
    if "array" in kinds:
        traits = [f"any of {labels}, with commas" if labels else "a list, with commas"]
    else:
        kind = "yes or no" if "boolean" in kinds else schema.get("format") or " or ".join(kinds)
        traits = [f"one of {labels}" if labels else kind]
    if schema.get("default") is not None:
        traits.append(f"empty for {schema['default']}")
    elif not is_required:
        traits.append("may be empty")
    about = schema.get("description") or schema.get("title")
    return f"{name} ({'; '.join(traits)}){f': {about}' if about and about.lower() != name.lower() else ''}"
