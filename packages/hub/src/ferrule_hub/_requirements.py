"""Tells installed modules from the user's own, and names the distributions that supply them."""

import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_FERRULE = ("ferrule", "smolagents")  # saved code that imports the second is given the first


def is_own(module: str) -> bool:
    """Whether this module is the user's own code, which whoever loads a tool cannot be expected to have."""
    top = module.partition(".")[0]
    if top in _FERRULE or top.startswith("ferrule_") or top in sys.stdlib_module_names:
        return False
    if top in sys.modules:
        places = [getattr(sys.modules[top], "__file__", None), *getattr(sys.modules[top], "__path__", ())]
    elif spec := find_spec(top):
        places = [spec.origin, *(spec.submodule_search_locations or ())]
    else:
        return False
    return not any({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places if place)


def distributions_for(modules: Iterable[str]) -> set[str]:
    """What to install for these modules. One that is not installed is taken to share its distribution's name."""
    tops = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    return {name for top in tops if top.isidentifier() and not is_own(top) for name in _suppliers(top)}


def _suppliers(top: str) -> list[str]:
    if top in _FERRULE:
        return ["ferrule"]
    try:
        return [metadata.distribution(top).name]
    except metadata.PackageNotFoundError:
        return _distributions_by_module().get(top, [top])


@cache
def _distributions_by_module() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()
