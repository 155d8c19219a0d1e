"""Calls the behaviour hooks of the plugins that an agent lists. pluggy orders them; it cannot await or chain them."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from ferrule.approvals import Verdict
from ferrule.errors import ConfigurationError, PolicyError
from ferrule.events import Event
from ferrule.flow import Flow, settle
from ferrule.policy import site_policy
from ferrule.registry import Registry, checked_manager

Implementation = tuple[object, Callable[..., Any], tuple[str, ...]]


class Hooks:
    """The plugins that the site policy requires come first."""

    def __init__(self, plugins: Iterable[object]) -> None:
        self._given, self._policy = list(plugins), site_policy()
        self._required = [_required(name) for name in self._policy.required_plugins]
        named = (Registry("plugin").resolve(plugin) if isinstance(plugin, str) else plugin for plugin in self._given)
        self.plugins = list({id(plugin): plugin for plugin in (*self._required, *named)}.values())
        self._implementations = _implementations(self.plugins) if self.plugins else {}

    def updated(self, plugins: list[object]) -> "Hooks":
        """These hooks again if nothing has changed: checking plugins takes longer than a short run."""
        same = self._policy is site_policy() and list(map(id, plugins)) == list(map(id, self._given))
        return self if same else Hooks(plugins)

    def __contains__(self, hook: str) -> bool:
        return hook in self._implementations

    def notify(self, event: Event, agent: Any) -> Flow[None]:
        for implementation in self._implementations.get("on_event", ()):
            try:
                yield from _call(implementation, event=event, agent=agent)
            except Exception as error:
                problem = f"The plugin {_name(implementation[0])} failed in on_event: {error!r}"
                if any(implementation[0] is plugin for plugin in self._required):
                    raise PolicyError(f"{problem}. The site policy requires it, so the run stops.") from error
                warnings.warn(problem, RuntimeWarning, stacklevel=1)

    def chain(self, hook: str, subject: str, **arguments: Any) -> Flow[Any]:
        """Pass the argument `subject` through each implementation."""
        for implementation in self._implementations.get(hook, ()):
            if (changed := (yield from _call(implementation, **arguments))) is not None:
                arguments[subject] = changed
        return arguments[subject]

    def first(self, hook: str, **arguments: Any) -> Flow[Any]:
        for implementation in self._implementations.get(hook, ()):
            if (result := (yield from _call(implementation, **arguments))) is not None:
                return result
        return None

    def verdicts(self, hook: str, **arguments: Any) -> Flow[list[Verdict]]:
        verdicts = []
        for implementation in self._implementations.get(hook, ()):
            try:
                answer = yield from _call(implementation, **arguments)
            except Exception as error:
                answer = Verdict.deny(f"the reviewer {_name(implementation[0])} failed: {error!r}")
            if answer is not None:
                verdicts.append(Verdict.of(answer))
        return verdicts


def _required(name: str) -> object:
    try:
        return Registry("plugin").resolve(name)
    except ConfigurationError as error:
        raise PolicyError(f"The site policy requires the plugin {name!r}, so nothing will run. {error}") from error


def _implementations(plugins: list[object]) -> dict[str, list[Implementation]]:
    import pluggy

    for plugin in plugins:
        if isinstance(plugin, type):
            raise ConfigurationError(f"The plugin {plugin.__name__} is a class: pass an instance of it.")
    try:
        manager = checked_manager(*reversed(plugins))
    except pluggy.PluginValidationError as error:
        raise ConfigurationError(f"A plugin does not match Ferrule's hooks: {error}") from error
    for plugin in plugins:
        if not manager.get_hookcallers(plugin):
            raise ConfigurationError(f"The plugin {_name(plugin)} has no hooks: mark them with @ferrule.hookimpl.")
    found: dict[str, list[Implementation]] = {}
    for hook, caller in vars(manager.hook).items():
        for each in reversed(caller.get_hookimpls()):
            if each.wrapper or each.hookwrapper:
                raise ConfigurationError(f"The plugin {_name(each.plugin)} wraps {hook}: use a plain hook instead.")
            found.setdefault(hook, []).append((each.plugin, each.function, each.argnames))
    return found


def _call(implementation: Implementation, **arguments: Any) -> Flow[Any]:
    _, function, names = implementation
    return settle(function(*(arguments[name] for name in names)))


def _name(plugin: object) -> str:
    return getattr(plugin, "__name__", type(plugin).__name__)
