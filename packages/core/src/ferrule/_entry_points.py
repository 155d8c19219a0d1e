"""One scan of the installed distributions, shared by plugin discovery and the site policy."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple


class EntryPoint(NamedTuple):
    """Checked only when it is loaded: `importlib_metadata.entry_points` fails as a whole if any one is malformed."""

    group: str
    name: str
    target: str
    distribution: str
    version: str

    def load(self) -> Any:
        import importlib_metadata

        return importlib_metadata.EntryPoint(self.name, self.target, self.group).load()


def entry_points(group: str) -> list[EntryPoint]:
    return [entry for entry in _all() if entry.group == group]


@cache
def _all() -> list[EntryPoint]:
    import importlib_metadata

    found: dict[str, list[EntryPoint]] = {}
    for distribution in importlib_metadata.distributions():
        text = distribution.read_text("entry_points.txt") or ""
        if "[ferrule" in text and (name := _header(distribution, "Name")):
            # Of two copies on the path, the first is the one that Python imports.
            found.setdefault(name, list(_read(text, name, _header(distribution, "Version"))))
    return [entry for entries in found.values() for entry in entries]


def _header(distribution: Any, field: str) -> str:
    """`distribution.metadata` would import the email package, which adds a tenth to start-up."""
    text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    match = re.search(rf"(?mi)^{field}: *(\S+)", text)
    return match[1] if match else ""


def _read(text: str, distribution: str, version: str) -> Iterator[EntryPoint]:
    group = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            group = line.strip("[]")
        elif line and not line.startswith("#"):
            name, _, target = line.partition("=")
            yield EntryPoint(group, name.strip(), target.strip(), distribution, version)
