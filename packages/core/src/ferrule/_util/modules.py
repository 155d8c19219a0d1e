"""Imports that wait until they are needed, and the entry points of installed packages."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from ferrule._util.caching import cache_once


class EntryPoint(NamedTuple):
    distribution: str
    version: str
    name: str
    target: str
    load: Callable[[], Any]


def entry_points(group: str) -> list[EntryPoint]:
    return _scan().get(group, [])


@cache_once
def _scan() -> dict[str, list[EntryPoint]]:
    """Distributions are read one by one, since `importlib.metadata.entry_points` fails on any one's malformed line."""
    from importlib.metadata import distributions

    found: dict[str, list[EntryPoint]] = {"ferrule": [], "ferrule.policy": []}
    seen = set()
    for distribution in distributions():
        try:
            listed = distribution.read_text("entry_points.txt") or ""
        except UnicodeError:
            continue
        if not (groups := [group for group in found if f"[{group}]" in listed]):
            continue
        metadata = distribution.metadata
        if (name := metadata["Name"]) in seen or not name:  # of two copies on the path, Python imports the first
            continue
        seen.add(name)
        for group in groups:
            try:
                entries = [(each.name, each.value, each.load) for each in distribution.entry_points.select(group=group)]
            except (TypeError, ValueError):
                entries = [(name, "", _refuse_malformed)]
            found[group] += [EntryPoint(name, metadata["Version"], *entry) for entry in entries]
    return found


def _refuse_malformed() -> Any:
    raise ValueError("its entry_points.txt is malformed: reinstall the package")


def import_in_turn(name: str) -> Any:
    """Python wakes every thread that waits for an import each time that one is done, which takes a crowd seconds."""
    _import_once(name)
    return import_module(name)


_import_once = cache_once(import_module)


def imported_class(name: str) -> type | None:
    """The class "module:path", if the program has already imported it. A stored name must never cause an import."""
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def lazy_exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__` that imports each name from its (relative) module on first use."""

    def resolve(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_in_turn(resolve_name(modules[name], package)), name)

    return resolve


def make_init_file(folder: str | Path) -> None:
    """Make `folder` a Python package."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    (Path(folder) / "__init__.py").touch()
