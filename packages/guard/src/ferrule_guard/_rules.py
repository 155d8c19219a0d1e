"""Rules that let a call through by its tool and its arguments."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from math import inf
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ferrule.errors import ConfigurationError

if TYPE_CHECKING:
    from ferrule.approvals import ActionRequest

Condition = Callable[[Any], object]

MAX_WILDCARDS = 3  # matching may take time to this power

# No separator, or "*@example.com" would match a list of addresses, and "https://*.example.com" any host.
_WORD = r"[A-Za-z0-9_.+-]{0,255}"
_REST = r"[^\s\\]*"
_PARENT_DIRECTORY = re.compile(r"(?:^|/|%2f|%5c)(?:\.|%2e){2}(?:$|[/?#;]|%2f|%5c)", re.IGNORECASE)
_EXAMPLE = '["write_file", {"send_email": {"to": "*@example.com", "body": "*"}}]'


@dataclass(frozen=True)
class Rule:
    """`conditions` is None for a rule that takes any arguments."""

    tool: str
    conditions: Mapping[str, Condition] | None

    def is_for(self, request: ActionRequest) -> bool:
        return fnmatchcase(request.tool_name, self.tool)

    def uncovered(self, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
        """The arguments that keep it from applying. One that it does not name, such as `bcc`, must be left out."""
        if self.conditions is None:
            return []
        values = {**defaults, **arguments}
        unnamed = (name for name in arguments if name not in self.conditions)
        failed = [name for name, holds in self.conditions.items() if not holds(values.get(name))]
        return failed + [name for name in unnamed if not _equals(defaults.get(name), arguments[name])]


def read_rules(entries: Iterable[Any]) -> Iterator[Rule]:
    if isinstance(entries, str | Mapping) or not isinstance(entries, Iterable):
        raise ConfigurationError(f"allow must be a list such as {_EXAMPLE}, not {entries!r:.80}.")
    for entry in entries:
        if isinstance(entry, str):
            yield Rule(entry, None)
            continue
        if not (isinstance(entry, Mapping) and entry and all(map(_is_rule, entry.items()))):
            raise ConfigurationError(
                f"{entry!r:.80} is not a rule: give allow a tool's name, or map it to conditions on its arguments, as "
                f"in {_EXAMPLE}."
            )
        for tool, wanted in entry.items():
            yield Rule(tool, {name: _condition(each, f"{tool}.{name}") for name, each in wanted.items()})


def _is_rule(item: tuple[Any, Any]) -> bool:
    tool, wanted = item
    return isinstance(tool, str) and isinstance(wanted, Mapping) and all(isinstance(name, str) for name in wanted)


def _condition(wanted: Any, place: str) -> Condition:
    """A function gets the whole argument. Any other condition must hold for each item of a list."""
    if callable(wanted):
        return lambda value: wanted(value) is True
    if wanted == "*":
        return lambda _: True
    tests = [_test(each, place) for each in (wanted if isinstance(wanted, list | tuple) else [wanted])]

    def holds(value: Any) -> bool:
        items = value if isinstance(value, list | tuple | set) else [value]
        return all(any(test(_plain(item)) for test in tests) for item in items)

    return holds


def _test(wanted: Any, place: str) -> Condition:
    if isinstance(wanted, str):
        return _pattern(wanted, place)
    if wanted is None or isinstance(wanted, int | float):
        return lambda value: _equals(wanted, value)
    is_range = isinstance(wanted, Mapping) and wanted and wanted.keys() <= {"min", "max"}
    if not (is_range and all(map(_is_number, wanted.values()))):
        raise ConfigurationError(
            f"The rule for {place} has the condition {wanted!r:.80}: give a pattern, a number, a boolean, None, a "
            'range such as {"min": 0, "max": 100}, a list of those, or a function.'
        )
    return lambda value: _is_number(value) and wanted.get("min", -inf) <= value <= wanted.get("max", inf)


def _pattern(pattern: str, place: str) -> Condition:
    start = pattern.removesuffix("**")
    if "**" in start or start.count("*") > MAX_WILDCARDS or (start != pattern and not start.endswith(("/", "?", "="))):
        raise ConfigurationError(
            f"The rule for {place} has the pattern {pattern!r:.80}: use * at most {MAX_WILDCARDS} times, and ** only "
            'at the end, after "/", "?" or "=", as in "https://*.example.com/**".'
        )
    expression = re.compile(_WORD.join(map(re.escape, start.split("*"))) + (_REST if start != pattern else ""))

    def matches(value: Any) -> bool:
        if not (isinstance(value, str) and expression.fullmatch(value)):
            return False
        return value == pattern or not _PARENT_DIRECTORY.search(value)

    return matches


def _plain(value: Any) -> Any:
    """What the model wrote, for an argument that its tool's annotation has converted."""
    if isinstance(value, Enum):
        return value.value
    return value.as_posix() if isinstance(value, PurePath) else value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _equals(wanted: Any, value: Any) -> bool:
    return isinstance(wanted, bool) == isinstance(value, bool) and (wanted == value) is True
