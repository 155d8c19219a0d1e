"""One scan of the installed distributions, shared by plugin discovery and the site policy."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial, reduce
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

MetadataReader = Callable[[str], str | None]


class EntryPoint(NamedTuple):
    """Checked only when it is loaded, so that a malformed one harms no other."""

    group: str
    name: str
    target: str
    distribution: str
    version: str

    def load(self) -> Any:
        return load_reference(self.target.partition("[")[0])  # extras may follow


def load_reference(reference: str) -> Any:
    """What "module" or "module:attribute" names."""
    module, _, path = map(str.strip, reference.partition(":"))
    return reduce(getattr, path.split(".") if path else (), import_module(module))


def entry_points(group: str) -> list[EntryPoint]:
    return [entry for entry in _all() if entry.group == group]


@cache
def _all() -> list[EntryPoint]:
    found: dict[str, list[EntryPoint]] = {}
    for read in _distributions():
        text = read("entry_points.txt") or ""
        if "[ferrule" in text:
            metadata = read("METADATA") or read("PKG-INFO") or ""
            if name := _header(metadata, "Name"):
                # Of two copies on the path, the first is the one that Python imports.
                found.setdefault(name, list(_parse(text, name, _header(metadata, "Version"))))
    return [entry for entries in found.values() for entry in entries]


def _distributions() -> Iterator[MetadataReader]:
    """Importing `importlib.metadata` adds a fifth to start-up, so it is kept for archives and frozen programs."""
    paths = [os.fspath(path) or os.curdir for path in sys.path]
    has_other_finder = any(each is not PathFinder and hasattr(each, "find_distributions") for each in sys.meta_path)
    if has_other_finder or any(os.path.isfile(path) or path.endswith(".egg") for path in paths):
        from importlib.metadata import distributions

        yield from (each.read_text for each in distributions())
        return
    for path in paths:
        with suppress(OSError):
            folders = [name for name in os.listdir(path) if name.lower().endswith((".dist-info", ".egg-info"))]
            yield from (partial(_read_file, os.path.join(path, folder)) for folder in folders)


def _read_file(folder: str, name: str) -> str | None:
    with suppress(OSError), open(os.path.join(folder, name), encoding="utf-8-sig", errors="replace") as file:
        return file.read()
    return None


def _header(metadata: str, field: str) -> str:
    match = re.search(rf"(?mi)^{field}: *(\S+)", metadata)
    return match[1] if match else ""


def _parse(text: str, distribution: str, version: str) -> Iterator[EntryPoint]:
    group = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            group = line.strip("[]")
        elif line and not line.startswith("#"):
            name, _, target = line.partition("=")
            yield EntryPoint(group, name.strip(), target.strip(), distribution, version)
