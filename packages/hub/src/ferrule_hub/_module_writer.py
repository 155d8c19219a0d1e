"""Writes one module that stands alone, from live values and all that they refer to."""

import ast
import builtins
import inspect
import logging
import math
import os
import sys
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

import ferrule
from ferrule.errors import ConfigurationError
from ferrule.tools import FunctionTool
from ferrule_hub._definitions import class_source, function_source
from ferrule_hub._omissions import Omission, Unsaveable
from ferrule_hub._requirements import is_own
from ferrule_hub._secrets import KEYS_ARE_NOT_SAVED, MAX_DEPTH, is_credential, keys_among
from ferrule_hub._snippets import Snippet

_UNSET = object()


class HoldsKey(Unsaveable):
    """A value is or holds a credential."""

    def __init__(self) -> None:
        super().__init__(KEYS_ARE_NOT_SAVED)


class ModuleWriter:
    """Installed things are imported, the user's own functions and classes are copied, and data is written out.

    Attributes:
        modules: Those that the code imports.
        omissions: The keys that the code reads from the environment instead.
        known_keys: Those in the environment and in the variables around the copied code.
    """

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.omissions: list[Omission] = []
        self.known_keys = set(keys_among(os.environ))
        self._imports: set[str] = set()
        self._blocks: list[str] = []
        self._bound: dict[str, Any] = {}
        self._unwritten: set[str] = set()
        self._searched_for_keys: set[object] = set()

    def source(self) -> str:
        imports = sorted(self._imports, key=_import_order)
        return "\n\n\n".join(filter(None, ["\n".join(imports), *self._blocks]))

    def binds(self, name: str) -> bool:
        return name in self._bound

    def expression(self, value: Any, name: object = None) -> str:
        """Code that gives this value, whose label is `name`. If it raises `Unsaveable`, nothing has been added."""
        before = {key: held.copy() for key, held in vars(self).items()}
        try:
            return self._expression(value, name, 0)
        except (Unsaveable, RecursionError) as error:
            vars(self).update(before)
            if isinstance(error, RecursionError):
                raise Unsaveable("its functions refer to each other too deeply: install them as a package") from None
            raise

    def _expression(self, value: Any, name: object, depth: int) -> str:
        if self._is_key(name, value):
            raise HoldsKey
        if depth > MAX_DEPTH:
            raise Unsaveable(f"a value is nested more than {MAX_DEPTH} deep, or holds itself")

        def inner(item: Any, label: object = None) -> str:
            return self._expression(item, label, depth + 1)

        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or kind in (bool, int, float, str, bytes):
            return repr(value)
        if kind is dict:
            return "{" + ", ".join(f"{inner(key)}: {inner(item, key)}" for key, item in value.items()) + "}"
        if kind is list:
            return f"[{', '.join(map(inner, value))}]"
        if kind is tuple:
            return f"({', '.join(map(inner, value))}{',' * (len(value) == 1)})"
        if kind in (set, frozenset):
            return f"{kind.__name__}([{', '.join(sorted(map(inner, value)))}])"
        if isinstance(value, Enum):
            return f"{inner(kind)}({inner(value.value)})"
        if isinstance(value, PurePath):
            return f"{inner(Path)}({value.as_posix()!r})"
        if isinstance(value, logging.Logger):
            return f"{inner(logging.getLogger)}({value.name!r})"
        if isinstance(value, FunctionTool):
            function = inner(value.function)
            is_tool = _public_name(value.function) is None and function_source(value.function).is_tool
            return function if is_tool else f"{inner(ferrule.tool)}({function})"
        if public := _public_name(value):
            module, attribute = public
            self.modules.add(value.__module__)
            return self._import(attribute, value, module, attribute)
        if isinstance(value, type) or inspect.isroutine(value) or hasattr(value, "__wrapped__"):
            return self._define(value)
        raise Unsaveable(f"a {kind.__name__} cannot be written as code")

    def _define(self, value: Any) -> str:
        snippet = class_source(value) if isinstance(value, type) else function_source(value)
        name: str = value.__name__ if isinstance(value, type) else inspect.unwrap(value).__code__.co_name
        if name == "<lambda>":
            self._add(None, snippet)
            return f"({snippet.text})"
        if self._claim(name, value):
            self._add(name, snippet)
        return name

    def _add(self, name: str | None, snippet: Snippet) -> None:
        """Write what the snippet needs at once, then the snippet if it binds a name, then the rest."""
        now, later = snippet.free_names()
        if (place := (snippet.file, snippet.local_names)) not in self._searched_for_keys:
            self._searched_for_keys.add(place)
            self.known_keys.update(keys_among(snippet.scope))
        if snippet.file.postpones_annotations:
            self._imports.add("from __future__ import annotations")
        self._unwritten.add(name or "")
        for each in now:
            if each != name and each in self._unwritten and not snippet.only_annotates(each):
                raise Unsaveable(f"{name} and {each} each need the other first: import one from an installed package")
            self._supply(each, snippet)
        self._unwritten.discard(name or "")
        if name:
            self._blocks.append(snippet.text)
        for each in later:
            self._supply(each, snippet)
        self._note_imports(snippet)

    def _supply(self, name: str, user: Snippet) -> None:
        """Make `name` mean in the new module what it means to the snippet that uses it."""
        module, attribute = user.file.imports.get(name, ("", None))
        imported = _already_imported(module, attribute)
        value = user.scope.get(name, imported)
        if name.startswith("__") and name.endswith("__"):
            if name == "__file__":
                raise Unsaveable(
                    "it finds files by __file__, and they are not saved: pass their directory as an argument"
                )
        elif value is _UNSET:
            if not (name in self._bound or hasattr(builtins, name) or user.only_annotates(name)):
                raise Unsaveable(f"the value of {name} is gone: define it at the top level of its module")
        elif isinstance(value, ModuleType):
            self._import_module(name, value)
        elif value is imported and attribute and not is_own(module):
            self.modules.add(value.__module__ if module == "ferrule" and isinstance(value, type) else module)
            self._import(name, value, module, attribute)
        elif not self._has(name, value):
            self._assign(name, value, user)

    def _assign(self, name: str, value: Any, user: Snippet) -> None:
        """Data is written as it is now. For other objects, and what came from the environment, the line is copied."""
        written, sources = user.sole_assignment(name), user.sources_of(name)
        try:
            if any(self._is_private(each, user.scope.get(each)) for each in sources):
                raise HoldsKey
            is_container = isinstance(value, dict | list | tuple | set | frozenset)
            # Only a container can be half written, and to undo costs a copy of all that is written so far.
            text = self.expression(value, name) if is_container else self._expression(value, name, 0)
        except Unsaveable as error:
            is_key = isinstance(error, HoldsKey)
            is_plain_key = is_key and isinstance(value, str) and not (written and sources & user.scope.keys())
            if is_plain_key:
                text = f"{self._import_module('os', os)}.environ[{name!r}]"
                self.omissions.append(Omission(what=name, why=f"{error}, so it is read from the variable {name}"))
            elif written and name not in self._bound:
                self._claim(name, value)
                self._add(name, written)
                return
            elif is_key:
                raise Unsaveable(f"{name} may hold a key: set it in one statement, from os.environ") from None
            else:
                advice = "" if callable(value) else ": build it inside the tool, or in `setup`"
                raise Unsaveable(f"it uses {name}, and {error}{advice}") from None
        if text != name and self._claim(name, value):
            self._blocks.append(f"{name} = {text}")

    def _is_private(self, name: str, value: Any) -> bool:
        is_environment = name in ("environ", "getenv") or value is os.environ or value is os.getenv
        return is_environment or self._is_key(name, value)

    def _is_key(self, name: object, value: Any) -> bool:
        return is_credential(name, value, self.known_keys)

    def _import(self, name: str, value: Any, module: str, attribute: str) -> str:
        if self._claim(name, value) and module != "builtins":
            self._imports.add(f"from {module} import {attribute}" + (f" as {name}" if name != attribute else ""))
        return name

    def _import_module(self, name: str, module: ModuleType) -> str:
        path = module.__name__
        if is_own(path):
            raise Unsaveable(f"it uses your module {path} as a whole: write `from {path} import ...` at the top")
        self._claim(name, module)
        self.modules.add(path)
        self._imports.add(f"import {path}" if name == path else f"import {path} as {name}")
        return name

    def _note_imports(self, snippet: Snippet) -> None:
        """The imports inside the snippet, and the submodules that it reaches as attributes."""
        for node in ast.walk(ast.parse(snippet.text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module or "."]
                if own := [name for name in names if getattr(node, "level", 0) or is_own(name)]:
                    raise Unsaveable(f"it imports your module {own[0]} inside: write `from ... import` at the top")
                self.modules.update(names)
            elif isinstance(node, ast.Attribute) and (path := ast.unparse(node)) in sys.modules:
                top = path.partition(".")[0]
                if self._bound.get(top) is sys.modules[top]:
                    self._imports.add(f"import {path}")

    def _has(self, name: str, value: Any) -> bool:
        if name not in self._bound:
            return False
        held, wanted = _essence(self._bound[name]), _essence(value)
        if held is wanted or (type(held) is type(wanted) and type(held) in (int, float, str) and held == wanted):
            return True
        raise Unsaveable(f"it uses two different things named {name}: rename one")

    def _claim(self, name: str, value: Any) -> bool:
        """Bind the name, and say whether that is new."""
        is_new = not self._has(name, value)
        self._bound.setdefault(name, value)
        return is_new


def _import_order(line: str) -> tuple[bool, bool, str]:
    return not line.startswith("from __future__"), line.startswith("from"), line


def _essence(value: Any) -> Any:
    return value.function if isinstance(value, FunctionTool) else value


def _already_imported(module: str, attribute: str | None) -> Any:
    found = sys.modules.get(module, _UNSET)
    return found if attribute is None or found is _UNSET else getattr(found, attribute, _UNSET)


def _public_name(value: Any) -> tuple[str, str] | None:
    """The shortest import of an installed function or class, since private modules move between versions."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module not in sys.modules or is_own(module):
        return None
    parts = module.split(".")
    candidates = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    for candidate in ["ferrule", *candidates] if module.startswith("ferrule_") else candidates:
        with suppress(ConfigurationError):
            if _already_imported(candidate, name) is value:
                return candidate, name
    return None
