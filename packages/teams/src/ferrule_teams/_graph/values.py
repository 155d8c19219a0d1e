"""Copies and compares a state's values part by part. `deepcopy` would be slow, and would fail on a connection."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import fields, is_dataclass
from types import NoneType, SimpleNamespace
from typing import Any

from ferrule.agent_types import is_image
from ferrule_teams._failures import MemberError

ATOMS = frozenset({str, int, float, bool, bytes, NoneType})
SEQUENCES = (list, tuple, set, frozenset)
MAPPINGS = (dict, OrderedDict, defaultdict, Counter)


def is_model(kind: type) -> bool:
    """Whether this is a pydantic model, without importing pydantic."""
    return "pydantic" in sys.modules and issubclass(kind, sys.modules["pydantic"].BaseModel)


def is_record(kind: type) -> bool:
    return is_dataclass(kind) or is_model(kind) or kind is SimpleNamespace or _is_named_tuple(kind)


def attributes_of(record: Any) -> dict[str, Any]:
    """All that `record_from` needs to make an equal one."""
    if is_model(type(record)):
        return dict(record.__getstate__())
    if _is_named_tuple(type(record)):
        return dict(record._asdict())
    names = [each.name for each in fields(record)] if is_dataclass(record) else []
    return {name: getattr(record, name) for name in names if hasattr(record, name)} | getattr(record, "__dict__", {})


def record_from(kind: Any, attributes: dict[str, Any]) -> Any:
    """The constructor and the validators have had their turn, and might change the values if they had another."""
    if _is_named_tuple(kind):
        return tuple.__new__(kind, attributes.values())
    record = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
    if is_model(kind):
        record.__setstate__(attributes)
        return record
    for name, value in attributes.items():
        object.__setattr__(record, name, value)
    return record


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """A new container or record, of what `change` makes of each part. Any other value is returned itself."""
    kind = type(value)
    if kind is dict:
        return {key: part if type(part) in ATOMS else change(part) for key, part in value.items()}
    if kind in SEQUENCES:
        return kind(value if ATOMS.issuperset(map(type, value)) else map(change, value))
    if kind in MAPPINGS:
        mapping = copy(value)
        for key, part in value.items():
            mapping[key] = change(part)
        return mapping
    if kind is deque:
        return deque(map(change, value), value.maxlen)
    return record_from(kind, rebuilt(attributes_of(value), change)) if is_record(kind) else value


def copy_of(value: Any) -> Any:
    """A copy of data. A live object, such as a client, is shared."""
    if (kind := type(value)) in ATOMS:
        return value
    if (new := rebuilt(value, copy_of)) is not value:
        return new
    is_data = hasattr(kind, "__deepcopy__") or kind.__module__.startswith("scipy.sparse") or is_image(value)
    return deepcopy(value) if is_data or isinstance(value, list | dict | set | bytearray) else value


def checked_copy(value: Any, subject: str) -> Any:
    """A copy of a value that is new to the graph."""
    try:
        return copy_of(value)
    except RecursionError:
        raise MemberError(f"{subject} has a value that holds itself, or is nested too deeply: flatten it.") from None
    except Exception as error:
        raise MemberError(f"{subject} has a value that cannot be copied ({error}): use plain data.") from error


def is_unchanged(old: Any, new: Any) -> bool:
    """Whether `new` is `old` or an untouched copy. Equality would not do: `1 == True`, and arrays have none."""
    if old is new:
        return True
    if (kind := type(old)) is not type(new):
        return False
    if kind in (list, tuple):
        return len(old) == len(new) and all(map(is_unchanged, old, new))
    if kind is dict:
        return is_unchanged(list(old.items()), list(new.items()))
    if kind is set:
        return set(map(id, old)) == set(map(id, new))
    return is_record(kind) and is_unchanged(attributes_of(old), attributes_of(new))


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_asdict")
