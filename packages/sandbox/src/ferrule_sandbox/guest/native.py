"""Finds native code, which may keep state, and read files, clocks and random numbers, where nothing sees it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType

# These get such things through Python, apart from the functions that `replayer` and `grants` look for by name.
_KNOWN = {"PIL", "matplotlib", "numpy", "pandas", "scipy", "sklearn", "statsmodels", "yaml"}
FOREIGN_CALLS = {"cffi", "ctypes"}
_STANDARD = (os.path.join(os.path.dirname(os.__file__), "lib-dynload"), os.path.join(sys.base_exec_prefix, "DLLs"))


def has_unknown_native_code(imported: Iterable[str]) -> bool:
    """Whether one of these modules belongs to a library that has loaded some."""
    libraries = {name.partition(".")[0] for name in list(imported)} - _KNOWN
    return bool(libraries and libraries & (FOREIGN_CALLS | native_libraries()))


def is_standard(library: str) -> bool:
    if hasattr(sys, "stdlib_module_names"):
        return library in sys.stdlib_module_names
    return library != "__main__" and "-packages" not in str(getattr(sys.modules.get(library), "__file__", ""))


def native_libraries() -> set[str]:
    """Those outside the standard library that have loaded an extension."""
    return _native_libraries(len(sys.modules))


@lru_cache(maxsize=1)
def _native_libraries(_modules_imported: int) -> set[str]:
    libraries = set()
    for name, module in list(sys.modules.items()):
        path = vars(module).get("__file__") if type(module) is ModuleType else None  # a lazy one would load itself
        if isinstance(path, str) and path.endswith(tuple(EXTENSION_SUFFIXES)) and not path.startswith(_STANDARD):
            libraries.add(name.partition(".")[0].lstrip("_"))
    return libraries
