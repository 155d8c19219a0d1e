"""Calls the hooks of the plugins that an agent lists. pluggy checks and orders them; it cannot await or chain them."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from ferrule._util.text import did_you_mean
from ferrule.approvals import Verdict
from ferrule.errors import ConfigurationError, PolicyError
from ferrule.events import Event
from ferrule.flow import Call, Effect, Flow, maybe_await
from ferrule.policy import site_policy
from ferrule.registry import Registry, checked_manager, installed_plugins

MIDDLEWARE = ("wrap_model_call", "wrap_tool_call")

_running_middleware: ContextVar[object] = ContextVar("running_middleware", default=None)


class Implementation(NamedTuple):
    plugin: object
    function: Callable[..., Any]
    parameters: tuple[str, ...]

    def call(self, run: Any, arguments: dict[str, Any]) -> Any:
        offered = {"run": run, "agent": run.agent, **arguments}
        if missing := [name for name in self.parameters if name not in offered]:
            raise TypeError(f"The hook {self.function.__name__} was called without its argument {missing[0]!r}.")
        return self.function(*(offered[name] for name in self.parameters))


class Hooks:
    """The hooks of a list of plugins. Those that the site policy requires come first."""

    def __init__(self, plugins: Iterable[object]) -> None:
        self._given, self._policy = list(plugins), site_policy()
        self._required = [_required(name) for name in self._policy.required_plugins]
        named = (Registry("plugin").resolve(plugin) if isinstance(plugin, str) else plugin for plugin in self._given)
        self.plugins = list({id(plugin): plugin for plugin in (*self._required, *named)}.values())
        self._implementations = _implementations(self.plugins) if self.plugins else {}
        self._latest: Hooks | None = None

    def of(self, plugins: list[object]) -> "Hooks":
        """The hooks of another list. The latest is remembered, since checking plugins takes longer than a short run."""
        for known in filter(None, [self, self._latest]):
            if known._policy is site_policy() and list(map(id, plugins)) == list(map(id, known._given)):
                return known
        self._latest = hooks = Hooks(plugins)
        return hooks

    def __contains__(self, hook: str) -> bool:
        return bool(self._implementations.get(hook))

    def notify(self, run: Any, event: Event) -> Flow[None]:
        for each in self._implementations.get("on_event", ()):
            try:
                yield from maybe_await(each.call(run, {"event": event}))
            except Exception as error:
                problem = f"The plugin {_name(each.plugin)} failed in on_event: {error!r}"
                if any(each.plugin is plugin for plugin in self._required):
                    raise PolicyError(f"{problem}. The site policy requires it, so the run stops.") from error
                warnings.warn(problem, RuntimeWarning, stacklevel=1)

    def chain(self, hook: str, run: Any, subject: str, /, **arguments: Any) -> Flow[Any]:
        """Pass the argument `subject` through each implementation."""
        for each in self._implementations.get(hook, ()):
            if (changed := (yield from maybe_await(each.call(run, arguments)))) is not None:
                arguments[subject] = changed
        return arguments[subject]

    def first(self, hook: str, run: Any, /, **arguments: Any) -> Flow[Any]:
        for each in self._implementations.get(hook, ()):
            if (result := (yield from maybe_await(each.call(run, arguments)))) is not None:
                return result
        return None

    def collect(self, hook: str, run: Any, /, **arguments: Any) -> Flow[list[Any]]:
        """The results that are not None. The implementations may block."""
        if self.plugins and hook not in self._implementations:
            raise ConfigurationError(f"No plugin defines the hook {hook!r}.{did_you_mean(hook, self._implementations)}")
        results = []
        for each in self._implementations.get(hook, ()):
            results.append((yield from Call(each.call, run, arguments)))
        return [result for result in results if result is not None]

    def verdicts(self, hook: str, run: Any, /, **arguments: Any) -> Flow[list[Verdict]]:
        verdicts = []
        for each in self._implementations.get(hook, ()):
            try:
                answer = yield from maybe_await(each.call(run, arguments))
            except Exception as error:
                answer = Verdict.deny(f"the reviewer {_name(each.plugin)} failed: {error!r}")
            if answer is not None:
                verdicts.append(Verdict.of(answer))
        return verdicts

    def wrap(
        self, hook: str, run: Any, name: str, request: Any, send: Callable[[Any], Flow[Any]], shown: type[Exception]
    ) -> Flow[Any]:
        """`send(request)` inside each middleware, the first outermost. Only errors that are `shown` reach them."""
        for each in reversed(self._implementations[hook]):
            if each.function != _running_middleware.get():  # a request of its own would come back to it for ever
                send = partial(_through, each, run, name, send, shown)
        return send(request)


def _through(
    middleware: Implementation,
    run: Any,
    name: str,
    send: Callable[[Any], Flow[Any]],
    shown: type[Exception],
    given: Any,
) -> Flow[Any]:
    """Drive one generator: send on each request that it yields, and give its effects and events to the driver."""
    who, result = f"{_name(middleware.plugin)}.{middleware.function.__name__}", None
    with closing(middleware.call(run, {name: given})) as generator:
        resume = partial(generator.send, None)
        while True:
            token = _running_middleware.set(middleware.function)
            try:
                item = resume()
            except StopIteration as finished:
                if finished.value is None and result is not None:
                    raise ConfigurationError(f"{who} dropped the result: end it with `return result`.") from None
                return finished.value
            finally:
                _running_middleware.reset(token)
            if isinstance(item, Effect | Event):
                yield item
                resume = partial(generator.send, None)
            elif isinstance(item, type(given)):
                try:
                    resume = partial(generator.send, result := (yield from send(item)))
                except shown as error:
                    resume = partial(generator.throw, error)
            else:
                raise ConfigurationError(f"{who} must yield a {type(given).__name__}, not {type(item).__name__}.")


def _required(name: str) -> object:
    try:
        return Registry("plugin").resolve(name)
    except ConfigurationError as error:
        raise PolicyError(f"The site policy requires the plugin {name!r}, so nothing will run. {error}") from error


def _implementations(plugins: list[object]) -> dict[str, list[Implementation]]:
    import pluggy

    from ferrule import hookspecs

    for plugin in plugins:
        if isinstance(plugin, type):
            raise ConfigurationError(f"The plugin {plugin.__name__} is a class: pass an instance of it.")
    try:
        manager = checked_manager(*reversed(plugins), specs=[each.specs for each in installed_plugins()])
        manager.check_pending()
    except (pluggy.PluginValidationError, ValueError) as error:
        raise ConfigurationError(f"A plugin does not match Ferrule's hooks: {error}") from error
    for plugin in plugins:
        if not manager.get_hookcallers(plugin):
            raise ConfigurationError(f"The plugin {_name(plugin)} has no hooks: mark them with @ferrule.hookimpl.")
    found: dict[str, list[Implementation]] = {hook: [] for hook in vars(manager.hook)}
    for hook, caller in vars(manager.hook).items():
        for each in reversed(caller.get_hookimpls()):
            if each.wrapper or each.hookwrapper:
                raise ConfigurationError(f"The plugin {_name(each.plugin)} wraps {hook}: use a plain hook instead.")
            function, who = inspect.unwrap(each.function), f"{_name(each.plugin)}.{hook}"
            if hook in MIDDLEWARE and not inspect.isgeneratorfunction(function):
                raise ConfigurationError(f"{who} must be a generator that yields the request.")
            if hook not in MIDDLEWARE and (
                inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
            ):
                raise ConfigurationError(f"{who} would never run, as only middleware may yield: make it return.")
            if caller.spec and caller.spec.opts.get("firstresult") and not hasattr(hookspecs, hook):
                raise ConfigurationError(f"The hook {hook} has firstresult: leave it out, and take call_hook's first.")
            found[hook].append(Implementation(each.plugin, each.function, each.argnames))
    return found


def _name(plugin: object) -> str:
    return getattr(plugin, "__name__", type(plugin).__name__)
