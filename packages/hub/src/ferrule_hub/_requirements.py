"""Tells installed modules from the user's own, and names the distributions that supply them."""

import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from ferrule.registry import ON_PYPI

_FERRULE = ("ferrule", "smolagents")  # saved code that imports the second is given the first
_UNPUBLISHED = """\
# Ferrule is not on PyPI, so its packages are commented out. To install them, add a line with their extras, such as:
#   ferrule[hub,ui] @ git+https://HOST/PATH
"""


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


def requirements_file(requirements: Iterable[str]) -> str:
    """A Space hands this file to pip, which would take Ferrule's packages from whoever has their names on PyPI."""
    names = sorted(set(requirements))
    ours = [] if ON_PYPI else [name for name in names if re.fullmatch(r"ferrule(-[\w-]+)?(\[.*\])?", name)]
    others = "".join(f"{name}\n" for name in names if name not in ours)
    return others + (_UNPUBLISHED if ours else "") + "".join(f"# {name}\n" for name in ours)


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
