"""Whether a read could carry data out in its arguments.

What stood in an untrusted text does not count as given: its author can list links, and have the model's choice among
them spell a secret.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ferrule.approvals import ActionRequest
    from ferrule.tools import Tool

MAX_SMALL_INTEGER = 100  # a page number or a limit

_READING_METHODS = {"model_dump", "model_dump_json", "json"} | {
    f"__{name}__" for name in ("bool", "contains", "getitem", "iter", "len", "next", "str")
}
_URL = re.compile(r"\s*(?:(?:[a-z][a-z0-9+.-]*:)?//|https?:|www\.)\S", re.IGNORECASE)
_ADDRESS_NAME = re.compile(r"(?:^|_|(?=[A-Z]))(?i:url|uri|link|host|hostname|domain|endpoint|site|website)s?$")
_SCHEME = "(?:https?://)?"
_WORD_START, _WORD_END = r"""(?<![^\s"'`(<\[“‘])""", r"""["'`)>\]”’.,;:!?]*(?!\S)"""  # noqa: RUF001


def composed_arguments(tool: Tool, arguments: Mapping[str, Any], task: str, *, reaches_outside: bool) -> list[str]:
    """The names of those that could carry data out. Unless the tool `reaches_outside`, only an address can."""
    if tool.in_sandbox:
        return []
    schemas, defaults = tool.parameters["properties"], tool.defaults
    return [
        name
        for name, value in arguments.items()
        if (reaches_outside or _ADDRESS_NAME.search(name) or _has_url(value))
        and not _is_given(value, task, [defaults.get(name), *_choices(schemas.get(name, {}))])
    ]


def only_reads(operation: ActionRequest, task: str) -> bool:
    """Whether an operation on a handle reads an attribute, or uses a method that only reads by convention."""
    if not operation.arguments:
        return True
    values = [*operation.arguments["args"], *operation.arguments["kwargs"].values()]
    is_a_read = operation.tool_name.partition(".")[2] in _READING_METHODS
    return is_a_read and all(_is_given(value, task, []) for value in values)


def _is_given(value: Any, task: str, choices: list[Any]) -> bool:
    """A list never is, unless it is empty: one of small numbers or of the task's words could spell anything."""
    if value is None or isinstance(value, bool | Enum) or (isinstance(value, str | list | dict) and not value):
        return True
    if not isinstance(value, str | int | float):
        return False
    return value in choices or (type(value) is int and 0 <= value <= MAX_SMALL_INTEGER) or _stands_in(task, str(value))


def _stands_in(task: str, text: str) -> bool:
    """As whole words, since a part of an address is another address."""
    bare = re.sub(f"^{_SCHEME}", "", text).removesuffix("/")
    return (
        bool(bare) and bare in task and bool(re.search(f"{_WORD_START}{_SCHEME}{re.escape(bare)}/?{_WORD_END}", task))
    )


def _choices(schema: Mapping[str, Any]) -> list[Any]:
    alternatives = (choice for each in schema.get("anyOf", ()) for choice in _choices(each))
    return [schema.get("default"), *schema.get("enum", ()), *alternatives]


def _has_url(value: Any) -> bool:
    if is_dataclass(value) or hasattr(value, "model_fields_set"):
        value = getattr(value, "__dict__", None) or {name: getattr(value, name) for name in value.__slots__}
    if isinstance(value, Mapping):
        return any(_ADDRESS_NAME.search(str(name)) or _has_url(each) for name, each in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_has_url, value))
    return bool(_URL.match(value)) if isinstance(value, str) else hasattr(value, "scheme")
