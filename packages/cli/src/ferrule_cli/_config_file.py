"""Reads as little of a config file as is needed, so that the variables of the rest need not be set."""

import os
from collections.abc import Collection
from typing import Any

import ferrule_config
from ferrule.errors import ConfigurationError


def read_except(path: str | None, ignore: Collection[str]) -> dict[str, Any]:
    if path and os.path.exists(path) and not os.path.isfile(path):  # it is read more than once, and again on resuming
        raise ConfigurationError(f"{path} is not a regular file: give --config a saved YAML or JSON file.")
    return ferrule_config.read_config(path, ignore=ignore) if path else {}


def read_only(path: str | None, key: str) -> Any:
    """One top-level setting, or None."""
    return read_except(path, _other_keys(key)).get(key) if path else None


def read_name(path: str | None, key: str) -> str | None:
    """The name of the file's model or executor, without its options."""
    part = read_except(path, {*_other_keys(key), f"{key}.*"}).get(key) if path else None
    return part["name"] if part else None


def is_of_another_kind(path: str | None, key: str, name: str | None) -> bool:
    """Whether `name` replaces the file's model or executor. Its options then go too: one of them may be a key."""
    if name is None or (in_file := read_name(path, key)) is None:
        return False
    return kind_of(in_file) != kind_of(name)


def kind_of(name: str) -> str:
    """The NAME of a NAME:ID."""
    return name.partition(":")[0]


def _other_keys(key: str) -> set[str]:
    return set(ferrule_config.json_schema()["properties"]) - {key}
