"""Checks of arguments and settings, whose errors say what was expected."""

import keyword
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any

from ferrule._util.text import did_you_mean
from ferrule.errors import ConfigurationError

FieldRule = tuple[type | UnionType | Callable[[Any], bool], str]
"""The type of a field, or a predicate of its value; and the words that follow "must be" in an error."""


def is_valid_name(name: object) -> bool:
    """Whether code could use this as a variable's name."""
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def require_count(name: str, value: object, minimum: int = 1) -> int:
    """The argument `name`. Raises `ConfigurationError` unless it is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ConfigurationError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return value


def require_positive(name: str, value: Any) -> float:
    """The argument `name`. Raises `ConfigurationError` unless it is a number above 0."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise ConfigurationError(f"{name} must be a number above 0, not {value!r}.")
    return value


def check_fields(values: Mapping[Any, Any], rules: Mapping[str, FieldRule]) -> None:
    """Raise `ConfigurationError` for the first key that has no rule, or whose value breaks its rule.

    This is not pydantic, which alone is larger than the core may be and would double its start-up.
    """
    for key, value in values.items():
        if key not in rules:
            raise ConfigurationError(f"there is no key {key!r:.80}.{did_you_mean(str(key), rules)}")
        test, expected = rules[key]
        if not isinstance(test, type | UnionType):
            if not test(value):
                raise ConfigurationError(f"{key} must be {expected}.")
        elif not isinstance(value, test) or (isinstance(value, bool) and issubclass(int, test)):
            raise ConfigurationError(f"{key} must be {expected}, not {type(value).__name__}.")


def is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
