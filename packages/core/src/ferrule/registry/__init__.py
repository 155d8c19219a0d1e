"""Finds installed plugins, and the names that they offer."""

from __future__ import annotations

import inspect
import os
import pkgutil
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from ferrule._util.caching import cache_once
from ferrule._util.install import ON_PYPI, install_hint
from ferrule._util.modules import entry_points, import_in_turn
from ferrule._util.text import did_you_mean
from ferrule.errors import ConfigurationError, MissingPluginError, PolicyError
from ferrule.executors import PythonExecutor
from ferrule.policy import site_policy
from ferrule.registry._catalog import hint_for_registered_name

if TYPE_CHECKING:
    import pluggy

__all__ = [
    "ON_PYPI",
    "InstalledPlugin",
    "Registry",
    "file_access_of",
    "install_hint",
    "installed_plugins",
    "keywords_of",
    "require_allowed",
]


@dataclass
class InstalledPlugin:
    """One entry point of the group "ferrule". `plugin` is None if it has an `error` or is not `allowed`.

    `specs` holds the hooks that it defines, if any.
    """

    name: str
    distribution: str
    version: str
    module: str
    allowed: bool = True
    error: str | None = None
    plugin: object = None
    offers: dict[str, dict[str, Any]] = field(default_factory=dict)
    hooks: list[str] = field(default_factory=list)
    specs: object = None


def installed_plugins() -> list[InstalledPlugin]:
    """Every installed plugin, broken and disallowed ones too."""
    return _discover(_allow_lists())


def require_allowed(distribution: str) -> None:
    """Raise `PolicyError` unless `FERRULE_PLUGINS` and the site policy allow this distribution."""
    if not _is_allowed(distribution, _allow_lists()):
        raise PolicyError(f"{distribution} is not an allowed plugin: add it to FERRULE_PLUGINS or the site policy.")


def keywords_of(factory: Callable[..., Any]) -> tuple[set[str], bool]:
    """The keywords that a factory names, and whether it takes others. A class passes `**options` on to its bases."""
    if isinstance(factory, type):
        constructors = [vars(base)["__init__"] for base in factory.__mro__[:-1] if "__init__" in vars(base)]
        signatures = [list(inspect.signature(each).parameters.values())[1:] for each in constructors]
    else:
        signatures = [list(inspect.signature(factory).parameters.values())]
    names: set[str] = set()
    for parameters in signatures:
        names |= {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            return names, False
    return names, bool(signatures)


def file_access_of(executor: Any) -> set[str]:
    """The `file_access` of an executor or its factory. Those from before that attribute go by their options."""
    factory = type(executor) if isinstance(executor, PythonExecutor) else executor
    if any("file_access" in vars(base) for base in getattr(factory, "__mro__", ()) if base is not PythonExecutor):
        options, takes_others = keywords_of(factory)  # a subclass's constructor may have left these two out
        return {way for way in factory.file_access if way not in ("folder", "files") or takes_others or way in options}
    return keywords_of(factory)[0] & {"read", "folder", "files"} | (
        {"send"} if hasattr(factory, "send_file") else set()
    )


_assigned: defaultdict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)


class Registry(MutableMapping[str, Any], Mapping[str, Any]):  # the API check wants the released base by name
    """The factories of one kind, by name. The kind "plugin" holds the entry points themselves."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def resolve(self, name: str) -> Any:
        """The factory with this name. Raises `ConfigurationError` with the fix if there is not exactly one."""
        if name in _assigned[self.kind]:
            return _assigned[self.kind][name]
        owners = [plugin for plugin in installed_plugins() if name in plugin.offers.get(self.kind, ())]
        if not owners:
            raise self._unknown(name)
        if len(owners) > 1:
            rivals = " and ".join(owner.distribution for owner in owners)
            raise ConfigurationError(
                f"The {self.kind} {name!r} is offered by both {rivals}: uninstall one, or choose with FERRULE_PLUGINS."
            )
        factory = owners[0].offers[self.kind][name]
        if not isinstance(factory, str):
            return factory
        try:
            if ":" in factory:
                import_in_turn(factory.partition(":")[0])
            return pkgutil.resolve_name(factory)
        except ConfigurationError:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise MissingPluginError(
                f"The {self.kind} {name!r} of {owners[0].distribution} cannot be loaded ({reason}): reinstall it."
            ) from error

    def create(self, name: str, /, *args: Any, **options: Any) -> Any:
        """Call the factory with this name."""
        factory: Callable[..., Any] = self.resolve(name)
        try:
            inspect.signature(factory).bind(*args, **options)
        except TypeError as error:
            form = f' Write it as "{name}:MODEL_ID".' if "model_id" in str(error) else ""
            raise ConfigurationError(f"The {self.kind} {name!r} cannot be built: {error}.{form}") from None
        return factory(*args, **options)

    def _unknown(self, name: str) -> ConfigurationError:
        installed = f"Installed: {', '.join(self) or 'none'}."
        for plugin in installed_plugins():
            if plugin.error:
                installed += f" The plugin {plugin.distribution} is broken: {plugin.error}."
        if hidden := sorted({plugin.distribution for plugin in installed_plugins() if not plugin.allowed}):
            installed += f" Left out by FERRULE_PLUGINS or the site policy: {', '.join(hidden)}."
        if hint := hint_for_registered_name(self.kind, name):
            return MissingPluginError(f"The {self.kind} {name!r} is not available: {hint}. {installed}")
        advice = did_you_mean(name, self)
        if not advice and self.kind == "model":
            fix = "" if "litellm" in self else f": {install_hint('litellm')}"
            advice = f' Most other providers are "litellm:PROVIDER/ID"{fix}.'
        return ConfigurationError(f"There is no {self.kind} named {name!r}. {installed}{advice}")

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self.resolve(name)

    def __setitem__(self, name: str, factory: Callable[..., Any]) -> None:
        """Offer a factory in this process, without a plugin."""
        _assigned[self.kind][name] = factory

    def __delitem__(self, name: str) -> None:
        del _assigned[self.kind][name]

    def clear(self) -> None:
        """Forget what was assigned. What plugins offer stays."""
        _assigned[self.kind].clear()

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        offered = (name for plugin in installed_plugins() for name in plugin.offers.get(self.kind, ()))
        return iter(sorted({*offered, *_assigned[self.kind]}))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def checked_manager(*plugins: object, specs: Iterable[Any] = ()) -> pluggy.PluginManager:
    """A manager of these plugins, which knows the core's hooks, `specs` and theirs. pluggy calls the last one first."""
    import pluggy

    from ferrule import hookspecs

    manager = pluggy.PluginManager("ferrule")
    manager.add_hookspecs(hookspecs)
    for index, plugin in enumerate(plugins):
        manager.register(plugin, f"{getattr(plugin, '__name__', type(plugin).__name__)} ({index + 1})")
    for namespace in filter(None, dict.fromkeys([*specs, *manager.hook.register_hookspecs()])):
        manager.add_hookspecs(namespace)
    return manager


def _allow_lists() -> tuple[tuple[str, ...], ...]:
    from_environment = os.environ.get("FERRULE_PLUGINS")
    own_list = () if from_environment is None else (tuple(from_environment.split(",")),)
    return site_policy().plugin_lists + own_list


def _is_allowed(distribution: str, allow_lists: tuple[tuple[str, ...], ...]) -> bool:
    def canonical(name: str) -> str:
        return re.sub(r"[-_.]+", "-", name.strip()).lower()

    name = canonical(distribution)
    return name == "ferrule-core" or all(
        any(fnmatchcase(name, canonical(pattern)) for pattern in patterns) for patterns in allow_lists
    )


@cache_once
def _discover(allow_lists: tuple[tuple[str, ...], ...]) -> list[InstalledPlugin]:
    found, loaded, manager = [], [], checked_manager()
    for entry in sorted(entry_points("ferrule"), key=lambda entry: (entry.distribution, entry.name)):
        installed = InstalledPlugin(entry.name, entry.distribution, entry.version, entry.target.partition(":")[0])
        installed.allowed = _is_allowed(entry.distribution, allow_lists)
        found.append(installed)
        if installed.allowed:
            with _isolated(installed):
                plugin = plugin() if isinstance(plugin := entry.load(), type) else plugin
                if hasattr(plugin, "register_hookspecs"):
                    manager.add_hookspecs(specs := plugin.register_hookspecs())
                    installed.specs = specs
                loaded.append((installed, plugin))
    for installed, plugin in loaded:  # only now, since one may implement the hooks of a later one
        with _isolated(installed):
            manager.register(plugin, installed.name)
            _read_offers(installed, plugin, manager)
        manager.unregister(name=installed.name)
    return found


@contextmanager
def _isolated(installed: InstalledPlugin) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # one broken plugin must not take the others with it
        installed.error = f"{type(error).__name__}: {error}"


def _read_offers(installed: InstalledPlugin, plugin: object, manager: pluggy.PluginManager) -> None:
    manager.check_pending()
    offers, hooks = {}, []
    for caller in manager.get_hookcallers(plugin) or ():
        if not (kind := re.fullmatch(r"register_(\w+)s", caller.name)):
            hooks.append(caller.name)
        elif kind[1] != "hookspec" and caller.has_spec():
            for names in caller():
                if not isinstance(names, Mapping) or not all(isinstance(name, str) for name in names):
                    raise TypeError(f"{caller.name} must return a mapping from names to factories")
                offers[kind[1]] = dict(names)
    if hooks:
        offers["plugin"] = {installed.name: plugin}
    installed.plugin, installed.offers, installed.hooks = plugin, offers, sorted(hooks)
