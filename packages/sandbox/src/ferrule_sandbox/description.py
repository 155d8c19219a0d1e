"""Sentences for the prompt about a sandbox. They are the same for equal options, so that prompt caches hit."""

import os
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice

from ferrule.utils import cache_once

__all__ = [
    "HANDING_OVER",
    "describe_grants",
    "describe_hosts",
    "describe_libraries",
    "describe_limits",
    "files_in",
    "list_names",
]

HANDING_OVER = "To hand a file to the user, save it in the working directory and name it in your answer."

_NOTABLE = (
    "numpy pandas polars pyarrow duckdb scipy statsmodels sklearn sympy networkx torch matplotlib seaborn plotly PIL "
    "cv2 openpyxl xlsxwriter docx pptx pypdf pdfplumber reportlab bs4 lxml yaml requests httpx pytest"
)
_MAX_NAMES = 20
_MAX_HOSTS = 50
_MAX_CHARACTERS = 250
_MAX_SCANNED = 1000


def describe_limits(seconds: float | None, memory_mb: int | None = None, network: bool | list[str] = True) -> str:
    limits = [f"A block may compute for {seconds:g} seconds."] if seconds else []
    limits += [f"Your code has {memory_mb:,} MB of memory."] if memory_mb else []
    if isinstance(network, list):
        return " ".join([*limits, describe_hosts(network)])
    return " ".join([*limits, "It can use the network." if network else "It has no network, so pip cannot install."])


def describe_hosts(hosts: list[str]) -> str:
    more = f" and {len(hosts) - _MAX_HOSTS} more" if len(hosts) > _MAX_HOSTS else ""
    return f"Code can reach only these hosts: {', '.join(hosts[:_MAX_HOSTS])}{more}."


def describe_libraries(imports: Iterable[str], packages: Iterable[str] = (), on_this_host: bool = True) -> str:
    """Of another machine, only the `packages` that were asked for are known."""
    allowed = {pattern.partition(".")[0] for pattern in imports}
    found = [name for name in _installed() if allowed & {name, "*"}] if on_this_host else []
    names = ", ".join(dict.fromkeys([*packages, *found]))
    return f"Installed libraries include: {names}." if names else ""


def describe_grants(read: Iterable[str], write: Iterable[str]) -> str:
    grants = {"You can read": list(read), "You can read and change": list(write)}
    return " ".join(f"{verb}: {list_names(paths)}." for verb, paths in grants.items() if paths)


def files_in(directory: str | os.PathLike[str]) -> str:
    """Its entries that are not hidden; nothing if there are none."""
    with suppress(OSError), os.scandir(directory) as entries:
        shown = list(islice((entry for entry in entries if not entry.name.startswith(".")), _MAX_SCANNED))
        return list_names(sorted(entry.name + "/" * entry.is_dir() for entry in shown))
    return ""


def list_names(names: list[str]) -> str:
    """Quoted, since a name may hold anything. The first is always there."""
    shown = list(map(repr, names[:_MAX_NAMES]))
    while len(shown) > 1 and len(", ".join(shown)) > _MAX_CHARACTERS:
        shown.pop()
    return ", ".join(shown) + " and more" * (len(shown) < len(names))


@cache_once
def _installed() -> list[str]:
    found = []
    for name in _NOTABLE.split():
        with suppress(ValueError):  # the program has put a stand-in for it in `sys.modules`
            found += [name] if find_spec(name) else []
    return found
