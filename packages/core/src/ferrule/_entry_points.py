"""One scan of the installed distributions, shared by plugin discovery and the site policy."""

from functools import cache
from typing import Any


def entry_points(group: str) -> list[Any]:
    return list(_all().select(group=group))


@cache
def _all() -> Any:
    import importlib_metadata

    return importlib_metadata.entry_points()
