"""Finds the paths in an answer."""

import copy
import dataclasses
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

_MAX_DEPTH = 100


def replace_paths(value: Any, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    """`replace` is given each path and text: in containers, dataclasses and pydantic models too."""
    if isinstance(value, PurePath | str):
        return replace(value)
    is_record = not isinstance(value, type) and (
        dataclasses.is_dataclass(value) or hasattr(type(value), "model_fields")
    )
    if depth > _MAX_DEPTH or not (is_record or isinstance(value, dict | list | tuple | set | frozenset)):
        return value
    parts: dict[Any, Any] = (
        _fields(value) if is_record else value if isinstance(value, dict) else dict(enumerate(value))
    )
    replaced = ((key, replace_paths(part, replace, depth + 1)) for key, part in parts.items())
    changed = {key: new for key, new in replaced if new is not parts[key]}
    if not changed:
        return value
    if is_record:
        value = copy.copy(value)
        for name, new in changed.items():
            object.__setattr__(value, name, new)  # it may be frozen
        return value
    if isinstance(value, dict):
        return copy.copy(value) | changed
    return getattr(value, "_make", type(value))((parts | changed).values())


def _fields(record: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}
    return dict(vars(record))
