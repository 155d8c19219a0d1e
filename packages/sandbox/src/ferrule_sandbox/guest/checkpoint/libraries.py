"""Notices that code has changed what a library keeps in its modules, whichever way it did so.

Each object that a module holds is remembered with its content as the import left it, and compared at a checkpoint.
"""

from __future__ import annotations

import gc
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import is_
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..native import FOREIGN_CALLS, is_standard, native_libraries

# The private state of these and of the standard library is caches, or settings that `modules` knows by their setters.
_FAMILIAR_NAMES = """
    PIL aiohttp babel bs4 chardet cv2 dateutil docx fitz geopandas h5py httpx jinja2 joblib lightgbm lxml markdown
    matplotlib mpl_toolkits networkx numba numpy openpyxl orjson pandas pdfplumber plotly polars pptx psutil pyarrow
    pydantic pygments pymupdf pypdf pytz rapidfuzz regex reportlab requests rich scipy seaborn shapely skimage sklearn
    sqlalchemy statsmodels sympy tiktoken torch tqdm urllib3 xarray xgboost xlsxwriter yaml
"""
_FAMILIAR = set(_FAMILIAR_NAMES.split())
_SAVED_PATHS = r"""
    ^(sys|time|mimetypes)\b | ^os\.environb?\b | ^warnings\.filters | ^logging\b.*\.(root|manager)$
    | ^pandas\.options | ^(matplotlib|seaborn).*\.(rcParams\w*|figs)$
"""
_BOOKKEEPING_PATHS = r"""
    \..*(?i:cache|memo(?!ry)) | [._](?i:r?lock)$ | \.__(annotations|builtins|loader|slotnames|spec|warningregistry)__$
    | ^(inspect|pytz)\b | ^warnings\.onceregistry | ^tempfile\.tempdir | ^concurrent.*Executor$ | ^tqdm.*monitor$
    | ^matplotlib.*\.backend$ | ^openpyxl.*idx_base$ | ^PIL.*([A-Z]|colormap)$ | ^networkx.*argmap
"""
_IGNORED = re.compile(f"{_SAVED_PATHS}|{_BOOKKEEPING_PATHS}", re.VERBOSE)
_COLLECTIONS = (list, tuple, set, frozenset, deque, CellType)
_HOLDERS = ("_thread", "collections", "types")  # whose objects stand for a dict
_PLAIN = (str, bytes, int, float, bool, type(None))


class _Held(NamedTuple):
    path: str
    container: Any
    referents: list[Any]  # which also keep their ids from being used again
    members: dict[Any, Any]


class Libraries:
    def __init__(self) -> None:
        self._imports: set[tuple[str, ...]] = set()
        self._held: dict[int, _Held] = {}
        self._counters: dict[int, tuple[str, Any, object]] = {}
        self._changed: set[str] = set()

    @contextmanager
    def importing(self, name: str, fromlist: Iterable[str] = ()) -> Iterator[None]:
        """What the import itself changes does not count, since loading a checkpoint repeats it."""
        if (statement := (name, *fromlist)) in self._imports or name == "__main__":  # which holds the variables
            yield
            return
        self._changed.update(self._catch_up())
        yield
        self._imports.add(statement)
        self._catch_up()
        library, parts = _library_at(name), name.split(".")
        named = [".".join(parts[: n + 1]) for n in range(len(parts))] + [f"{name}.{each}" for each in statement[1:]]
        for module in named if _is_familiar(library) else [*sys.modules]:
            if _library_at(module) == library and module in sys.modules:
                self._hold(module, sys.modules[module])

    def changed(self) -> set[str]:
        """Their names. Unfamiliar native code counts as changed, since its state cannot be seen."""
        self._changed.update(self._catch_up())
        imported = {_library_at(statement[0]) for statement in list(self._imports)}
        return self._changed | (imported & (FOREIGN_CALLS | (native_libraries() - _FAMILIAR)))

    def global_name(self, value: Any) -> tuple[str, str] | None:
        """The module and the attribute, if this is a library's own list, dict or set."""
        if type(value) in (list, dict, set):
            for name in {statement[0] for statement in list(self._imports)} & sys.modules.keys():
                for attribute, each in list(vars(sys.modules[name]).items()):
                    if each is value:
                        return name, attribute
        return None

    def _hold(self, path: str, value: Any) -> None:
        library, pending = _library_at(path), [(path, value)]
        while pending:
            path, value = pending.pop()
            if _library_at(type(value).__module__) in FOREIGN_CALLS and not _is_familiar(library):
                self._changed.add(library)
            if state := _state_in_c(value):
                self._counters[id(value)] = library, value, state
            container = _container_of(value, library)
            if container is None or id(container) in self._held:
                continue
            held = self._held[id(container)] = _look_at(path, container)
            members = ((f"{path}.{key}", each) for key, each in held.members.items() if type(each) not in _PLAIN)
            pending += [(name, each) for name, each in members if not _is_ignored(name, each)]

    def _catch_up(self) -> set[str]:
        """Returns the libraries that have changed since the last call."""
        changed = {library for library, value, state in list(self._counters.values()) if _state_in_c(value) != state}
        for key, before in list(self._held.items()):
            referents = gc.get_referents(before.container)
            if len(referents) != len(before.referents) or not all(map(is_, referents, before.referents)):
                now = self._held[key] = _look_at(before.path, before.container)
                for name in now.members.keys() | before.members.keys():
                    old, new = before.members.get(name, key), now.members.get(name, key)
                    if old is not new and not _is_ignored(f"{before.path}.{name}", new):
                        changed.add(_library_at(before.path))
        return changed


def owner_of(value: Any, place: tuple[str, str] | None) -> str | None:
    """The library, if this is a module or has a `place`, which `Libraries.global_name` gives."""
    if type(value) is ModuleType:
        return _library_at(value.__name__)
    return _library_at(place[0]) if place else None


def _container_of(value: Any, library: str) -> Any:
    """The collection that it is, or the dict of its attributes. None for what belongs to another library."""
    kind = type(value)
    if issubclass(kind, (dict, *_COLLECTIONS)):
        return value
    if kind is FunctionType:
        return None if _is_familiar(library) or _library_at(value.__module__) != library else value.__closure__
    if issubclass(kind, type):
        return gc.get_referents(vars(value))[0] if _library_at(value.__module__) == library else None
    if issubclass(kind, ModuleType) or _library_at(kind.__module__) in (library, *_HOLDERS):
        try:
            return object.__getattribute__(value, "__dict__")
        except (AttributeError, TypeError):
            return None
    return None


def _state_in_c(value: Any) -> object:
    """Of a counter or a random generator."""
    name = type(value).__module__, type(value).__name__
    return repr(value) if name == ("itertools", "count") else name == ("random", "Random") and value.getstate()


def _look_at(path: str, container: Any) -> _Held:
    referents = gc.get_referents(container)
    if not isinstance(container, dict):
        return _Held(path, container, referents, dict(enumerate(referents)))
    items = list(dict.items(container))
    return _Held(path, container, referents, {key if type(key) is str else id(key): each for key, each in items})


def _is_ignored(path: str, value: Any) -> bool:
    """A module appears in its package whenever it is imported."""
    is_private = re.search(r"\._(?!_\w+__$)", path) and _is_familiar(_library_at(path))
    return bool(is_private or issubclass(type(value), ModuleType) or _IGNORED.search(path))


def _is_familiar(library: str) -> bool:
    return library in _FAMILIAR or is_standard(library)


def _library_at(path: Any) -> str:
    return str(path).partition(".")[0]
