"""What a step did to the state. Storing this keeps a growing list from being stored again at each step, and lets a
resume do without reducers, which might answer differently the second time."""

import operator
from collections.abc import Callable
from typing import Any

from ferrule.stores import Unstored
from ferrule_teams._graph.commands import Values
from ferrule_teams._graph.values import is_unchanged

Changes = dict[str, list[Any]]
"""For each key, "set", "extend" or "update", and a value. Part of the stored format."""

_IN_PLACE: dict[str, Callable[[Any, Any], Any]] = {"extend": operator.iadd, "update": operator.ior}


def changes_between(old: Values, new: Values) -> Changes:
    return {key: _change(old.get(key), value) for key, value in new.items() if key not in old or old[key] is not value}


def apply_changes(values: Values, changes: Changes) -> None:
    """In place, so `values` and `changes` must share nothing with anyone."""
    for key, (how, value) in changes.items():
        if how == "set" or isinstance(value, Unstored):
            values[key] = value
        elif not isinstance(values[key], Unstored):
            values[key] = _IN_PLACE[how](values[key], value)


def _change(old: Any, new: Any) -> list[Any]:
    if (kind := type(new)) is not type(old):
        return ["set", new]
    if kind is str and new.startswith(old):
        return ["extend", new[len(old) :]]
    if kind in (list, tuple) and _begins_with(new, old):
        return ["extend", new[len(old) :]]
    if kind is dict and _begins_with(new, old):
        return [
            "update",
            {key: part for key, part in new.items() if key not in old or not is_unchanged(old[key], part)},
        ]
    if kind is set and set(map(id, old)) <= set(map(id, new)):
        return ["update", new - old]
    return ["set", new]


def _begins_with(new: Any, old: Any) -> bool:
    return len(new) >= len(old) and (all(map(operator.is_, old, new)) or all(map(is_unchanged, old, new)))
