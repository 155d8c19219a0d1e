"""Saves the variables and the state of modules, and loads them in another worker. The host never reads a checkpoint.

It is taken in the worker itself and not in a forked copy, where a library with threads of its own would hang.
"""

from __future__ import annotations

import gc
import sys
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from ..blobs import HostBlobs
from ..file_tree import FileTree
from ..interpreter import Interpreter
from ..marks import mark_of
from ..masks import Masks
from ..threads import may_have_thread, may_have_used_frameworks
from . import modules, pickling
from .libraries import Libraries, owner_of
from .mirror import remove_links, removed_links
from .sets import holders_of_reordered_sets

FORK_UNSAFE = {"polars": rb"polars-\d|tokio|async-exec", "duckdb": rb""}
"""Libraries that hang in a forked copy, so that a killed block needs a fresh worker and a checkpoint.

Each has a pattern for the threads that show it to be in use: statsmodels and seaborn import polars, and leave it idle.
"""

MAX_BYTES = 1 << 30
MAX_TRACED = 200_000

_BASES = {"ndarray": "base", "Tensor": "_base"}  # what a view is of, which the collector does not know
_IMMUTABLE = (str, bytes, int, float, complex, bool, type(None), range, ModuleType)


def is_fork_unsafe() -> bool:
    in_use = (name in sys.modules and may_have_thread(threads) for name, threads in FORK_UNSAFE.items())
    return any(in_use) or may_have_used_frameworks()


class Checkpoints:
    """`given` has the names of the variables that the host sent, each with its handle if it is one."""

    def __init__(
        self,
        interpreter: Interpreter,
        settings: dict[str, Any],
        given: dict[str, Any],
        tree: FileTree,
        blobs: HostBlobs,
        masks: Masks,
    ) -> None:
        self.interpreter, self.settings, self.masks, self._blobs = interpreter, settings, masks, blobs
        self.given, self._tree = given, tree
        self._libraries = Libraries()

    def watch_libraries(self) -> None:
        """It slows imports down, so it waits until checkpoints are to be stored."""
        self.interpreter.importing = self._libraries.importing

    def save(self) -> dict[str, Any]:
        """The "checkpoint", and what it has "lost" for lack of a way to pickle it."""
        self.masks.forget_those_in(self.interpreter.all_code())
        namespace = self.interpreter.namespace
        variables = {name: value for name, value in list(namespace.items()) if not str(name).startswith("__ferrule")}
        variables.pop("__builtins__", None)
        libraries = self._libraries.changed() | modules.unsaved_libraries(self.interpreter, self.settings)
        borrowed = {name: self._libraries.global_name(value) for name, value in variables.items()}
        replayed = [name for name, value in variables.items() if owner_of(value, borrowed[name]) in libraries]
        variables.update({name: pickling.Global(*place) for name, place in borrowed.items() if place})
        # Large values first, so that a change in a small one does not shift all of their chunks.
        variables = dict(sorted(variables.items(), key=lambda item: _length(item[1]) < 10_000))
        lost = [f"the state of the module {name}" for name in sorted(libraries)]
        lost += modules.unsaved_resources(self.interpreter) + self._tree.unsaved(self.interpreter.all_code())
        state = modules.capture(self.settings)
        left_out = holders_of_reordered_sets(variables, map("".join, self.interpreter.sources.values()))
        try:
            dumped = None if left_out else pickling.dump(self, (variables, state), MAX_BYTES)
        except pickling.FAILURES:
            dumped = None
        if dumped is None:
            left_out = self._unpicklable(variables, left_out)
            if not pickling.can_dump(self, state, MAX_BYTES):
                state, lost = {}, [*lost, "the state of modules"]
            kept = {name: value for name, value in variables.items() if name not in left_out}
            dumped, lost = pickling.dump(self, (kept, state), MAX_BYTES), [*left_out, *lost]
        imported = sorted(name for name in self.interpreter.imported if name in sys.modules)
        checkpoint = {
            "versions": _versions(imported),
            "imported": imported,
            "deleted": [name for name in self.given if name not in namespace],
            "removed": removed_links(self.settings["scratch"], self.settings.get("links", [])),
            "marks": {name: mark_of(namespace.get(name), self.masks) for name in (*left_out, *replayed)},
            "parts": [self._blobs.put(part) for part in dumped],
            "sources": self._blobs.put(pickling.dump(self, self.interpreter.sources, MAX_BYTES)[0]),
        }
        self._blobs.flush()
        return {"checkpoint": checkpoint, "lost": lost}

    def load(self, checkpoint: dict[str, Any], is_whole: bool) -> list[str]:
        """If it raises, the variables are as they were. One that is not whole is laid over what a replay gave.

        Returns the names of the variables that such a replay has not made as they were.
        """
        namespace, marks = self.interpreter.namespace, {} if is_whole else checkpoint.get("marks", {})
        differing = [name for name, mark in marks.items() if mark_of(namespace.get(name), self.masks) != mark]
        for name in checkpoint["imported"] if is_whole else ():
            with self._libraries.importing(name):
                import_module(name)
        now = _versions(checkpoint["imported"])
        for name, version in checkpoint["versions"].items():
            if now.get(name, version) != version:
                raise RuntimeError(f"It was taken with {name} {version}, and this sandbox has {now[name]}.")
        variables, state = pickling.load(self, [self._blobs.read(part) for part in checkpoint["parts"]])
        sources = pickling.load(self, [self._blobs.read(checkpoint["sources"])])
        modules.restore(state)
        remove_links(self.settings["scratch"], checkpoint.get("removed", []))
        for name in checkpoint["deleted"]:
            self.interpreter.namespace.pop(name, None)
        self.interpreter.namespace.update(variables)
        self.interpreter.adopt(checkpoint["imported"], sources)
        self.masks.forget_those_in(self.interpreter.all_code())
        return differing

    def _unpicklable(self, variables: dict[str, Any], known: list[str]) -> list[str]:
        """Their names, and those of the variables that share an object with them, which must be rebuilt together."""
        names = [
            name for name, value in variables.items() if name in known or not pickling.can_dump(self, value, MAX_BYTES)
        ]
        while True:
            reached = self._objects_within([variables[name] for name in names])
            others = (name for name in variables if name not in names)
            sharing = [name for name in others if self._shares(variables[name], reached)]
            if not sharing:
                return names
            names += sharing

    def _shares(self, value: Any, reached: dict[int, Any]) -> bool:
        """An object that pickles a copy of its array hides that from the pickler."""
        arrays = {key for key, each in reached.items() if type(each).__name__ in _BASES}
        if not pickling.can_dump(self, value, MAX_BYTES, reached):
            return True
        return bool(arrays) and not arrays.isdisjoint(self._objects_within([value]))

    def _objects_within(self, roots: list[Any]) -> dict[int, Any]:
        """The code's own mutable objects that these lead to, by their ids."""
        namespace = self.interpreter.namespace
        seen, pending = {id(namespace), id(self.interpreter.builtins)}, list(roots)
        found: dict[int, Any] = {}
        while pending:
            value = pending.pop()
            if id(value) in seen or isinstance(value, _IMMUTABLE) or _is_a_librarys(value, namespace):
                continue
            if len(seen) > MAX_TRACED:
                raise RuntimeError("Too much hangs on a value that cannot be pickled.")
            seen.add(id(value))
            if not isinstance(value, (tuple, frozenset)):
                found[id(value)] = value
            pending += gc.get_referents(value)
            if attribute := _BASES.get(type(value).__name__):
                pending.append(getattr(value, attribute, None))
        return found


def _is_a_librarys(value: Any, namespace: dict[str, Any]) -> bool:
    if isinstance(value, FunctionType):
        return value.__globals__ is not namespace
    if isinstance(value, type):
        return value.__module__ != "__main__"
    return type(value) is dict and "__spec__" in value  # a module's globals


def _length(value: Any) -> int:
    try:
        return len(value) if type(value).__module__ != "__main__" and not hasattr(type(value), "_invoke") else 0
    except Exception:
        return 0


def _versions(imported: list[str]) -> dict[str, str]:
    libraries = {name: sys.modules.get(name) for name in {each.partition(".")[0] for each in imported}}
    versions = {name: str(vars(module).get("__version__", "")) for name, module in libraries.items() if module}
    return {"Python": "{}.{}".format(*sys.version_info), **versions}
