"""Imports the user's own code, which settings name as "module:attribute" after the directory to look in first."""

import hashlib
import os
import sys
from functools import reduce
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.registry import installed_plugins, require_allowed
from ferrule.utils import did_you_mean


def resolve(reference: str) -> Any:
    """Unlike `pkgutil.resolve_name`, this looks beside the config file first."""
    location, _, attribute = reference.rpartition(":")
    directory, name = os.path.split(location.removesuffix(".py"))
    if not name or not attribute:
        raise ConfigurationError(f'Name your own code as "module:attribute", not {os.path.basename(reference)!r}.')
    _refuse_plugin_that_is_left_out(name)
    try:
        module = _import(name, directory)
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        reason = (
            f"it is neither installed nor in {directory or 'sys.path'}"
            if absent
            else f"{type(error).__name__}: {error}"
        )
        raise ConfigurationError(f"The module {name!r} cannot be imported: {reason}.") from error
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        raise ConfigurationError(
            f"The module {name!r} has no {attribute!r}.{did_you_mean(attribute, vars(module))}"
        ) from error


def _refuse_plugin_that_is_left_out(module: str) -> None:
    for plugin in installed_plugins():
        if not plugin.allowed and f"{module}.".startswith(f"{plugin.module.rsplit('.', 1)[0]}."):
            require_allowed(plugin.distribution)


def _import(name: str, directory: str) -> ModuleType:
    top, dot, rest = name.partition(".")
    PathFinder.invalidate_caches()
    beside = PathFinder.find_spec(top, [directory]) if directory else None
    if beside is None:
        return import_module(name)
    if directory not in sys.path:  # last, so that the module finds its neighbours and they hide nothing installed
        sys.path.append(directory)
    if beside.origin is None or _origin_of(top) == os.path.realpath(beside.origin):
        return import_module(name)
    return import_module(_import_under_alias(beside, beside.origin) + dot + rest)


def _origin_of(name: str) -> str | None:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = getattr(find_spec(name), "origin", None)
    return origin and os.path.realpath(origin)


def _import_under_alias(found: ModuleSpec, origin: str) -> str:
    """For a module whose name is taken, as when two config files each have a tools.py beside them."""
    alias = f"{found.name}_{hashlib.sha256(os.fsencode(origin)).hexdigest()[:8]}"
    if alias not in sys.modules and (spec := spec_from_file_location(alias, origin)) and spec.loader:
        sys.modules[alias] = module = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[alias]
            raise
    return alias
