"""Builds an agent, and the agents within it, from settings."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import ferrule
from ferrule import AGENT_REGISTRY, BaseAgent, Budget, ConfigurationError, Tool
from ferrule.registry import Registry
from ferrule.stores import store_from_environment
from ferrule_config import _parts
from ferrule_config._places import with_location
from ferrule_config._read import read_config
from ferrule_config._references import resolve
from ferrule_config._scalars import is_reference

Settings = Mapping[str, Any]
Shared = dict[str, Callable[[], Any]]

_PASSED_DOWN = ("model", "executor", "checkpoints", "stream_outputs", "verbosity_level", "logger")
_ARGUMENT_FOR = {"imports": "additional_authorized_imports", "mcp_servers": "tools", "skills": "plugins"}
_ONE_MEMBER = ("member", "merge", "rule", "default", "until")
_HOLD_AGENTS = {"managed_agents", "members", "routes", "nodes", *_ONE_MEMBER}
_ADDED_LAST = ("mcp_servers", "skills")
_NAME_CODE = (*_ONE_MEMBER, "approver", "context_strategy", "key", "state")


def load_agent(path: str | os.PathLike[str], **overrides: Any) -> BaseAgent:
    """The agent that a YAML or JSON file describes.

    `overrides` are constructor arguments. They override `FERRULE_MODEL` and `FERRULE_STORE`, which override the file.
    """
    store = {"store": url} if (url := store_from_environment()) else {}
    unread, name = _replaced_keys(store | overrides), os.environ.get("FERRULE_MODEL")
    settings = read_config(path, unread | {"model.*"} if name else unread)
    if name and "model" in settings:
        # The file's options stay only with their own provider, since one of them may be its key.
        if settings["model"]["name"].partition(":")[0] == name.partition(":")[0]:
            settings = read_config(path, unread)
        _rename(settings["model"], name)
    return build_agent(settings, **store | overrides)


def build_agent(settings: Settings, **overrides: Any) -> BaseAgent:
    """The agent for settings as `read_config` gives them; a plain name may stand for a mapping with `name`.

    This imports the modules and starts the MCP servers that they name. The agent's `cleanup` disconnects the servers.
    """
    with ExitStack() as undo:
        agent = _Builder(settings, {}, undo, overrides).build()
        undo.pop_all()
        return agent


def _replaced_keys(overrides: Mapping[str, Any]) -> set[str]:
    return {*overrides, *(["imports"] if _ARGUMENT_FOR["imports"] in overrides else [])}


def _rename(model: dict[str, Any], name: str) -> None:
    if ":" in name:
        model.pop("model_id", None)
    model["name"] = name


def _named(entry: Any) -> Any:
    return {"name": entry} if isinstance(entry, str) else entry


def _model_from_environment() -> Any:
    if not (name := os.environ.get("FERRULE_MODEL")):
        raise ConfigurationError('The agent has no model: add one, such as `model: "openai:ID"` or `model: local`.')
    return name


class _Builder:
    """Builds one agent. `undo` releases what has been started if a later part turns out to be wrong."""

    def __init__(self, settings: Settings, inherited: Shared, undo: ExitStack, overrides: Mapping[str, Any]) -> None:
        self._settings, self._undo, self._overrides = settings, undo, overrides
        self._keys = [key for key in settings if key != "type" and key not in _replaced_keys(overrides)]
        self._kind = settings.get("type", "code")
        # Built when first needed and only once, so that sub-agents share one copy of a local model.
        given = {**settings, **overrides}
        own = {key: cache(partial(self._shared_value, key, given[key])) for key in _PASSED_DOWN if key in given}
        self._shared = inherited | own
        self._connections: list[Any] = []

    def build(self) -> BaseAgent:
        with with_location(self._settings, "type"):
            factory = AGENT_REGISTRY.resolve(self._kind)
        accepted = _parts.accepted_keywords(factory)
        self._check_keys(accepted)
        arguments = {key: self._argument(key) for key in self._keys if key not in (*_PASSED_DOWN, *_ADDED_LAST)}
        arguments = {_ARGUMENT_FOR.get(key, key): value for key, value in arguments.items()}
        arguments = arguments.pop("options", {}) | arguments | self._shared_arguments(accepted)
        arguments |= {key: value for key, value in self._overrides.items() if key not in _PASSED_DOWN}
        if "skills" in self._keys and (directories := self._settings["skills"]):
            with with_location(self._settings, "skills"):
                skills = ferrule.Skills(*([directories] if isinstance(directories, str) else directories))
            arguments["plugins"] = [*arguments.get("plugins", ()), skills]
        if "mcp_servers" in self._keys:
            arguments["tools"] = [*arguments.get("tools", ()), *self._server_tools()]
        with with_location(self._settings):
            agent: BaseAgent = _parts.call_factory(factory, arguments, f"The {self._kind} agent")
        self._undo.callback(agent.cleanup)
        for connection in self._connections:
            agent.on_cleanup(connection.disconnect)
        return agent

    def _check_keys(self, accepted: set[str] | None) -> None:
        for_others = _PASSED_DOWN if _HOLD_AGENTS & self._settings.keys() else ()
        for key in self._keys:
            if accepted is not None and _ARGUMENT_FOR.get(key, key) not in {*accepted, *for_others, "options"}:
                fix = "remove it, move it to a member, or change `type`"
                with with_location(self._settings, key):
                    raise ConfigurationError(f"An agent of the type {self._kind!r} takes no {key}: {fix}.")

    def _argument(self, key: str) -> Any:
        value = self._settings[key]
        match key:
            case "tools":
                return [tool for entry in value for tool in self._tools(_named(entry))]
            case "plugins":
                return [_parts.build_plugin(e) if isinstance(e, Mapping) else e for e in map(_named, value)]
            case "routes" if isinstance(value, Mapping):
                return {label: self._member(key, each) for label, each in value.items()}
            case "managed_agents" | "members" | "routes" | "final_answer_checks" | "step_callbacks":
                return [self._member(key, each) for each in value]
            case "nodes":
                return {name: self._node(each) for name, each in value.items()}
            case "edges":
                return [
                    {**each, "route": self._member(key, each["route"])} if "route" in each else each for each in value
                ]
            case "default" if isinstance(value, str) and ":" not in value:  # a route's label
                return value
            case "context_strategy" if isinstance(value, str) and ":" not in value:
                return self._registered(key, "compactor", value)
            case "store" if isinstance(value, str) and (scheme := re.match(r"(\w+)(\+\w+)?://", value)):
                return self._registered(key, "store", scheme[1])
            case "budget" if isinstance(value, Mapping):
                return Budget(**value)
        return self._member(key, value) if key in _NAME_CODE else value

    def _registered(self, key: str, kind: str, name: str) -> Any:
        """The value as it is. The agent would refuse a wrong name too, but could not say on which line."""
        with with_location(self._settings, key):
            Registry(kind).resolve(name)
        return self._settings[key]

    def _tools(self, entry: Any) -> list[Any]:
        return _parts.build_tools(entry) if isinstance(entry, Mapping) else [entry]

    def _member(self, key: str, value: Any) -> Any:
        """An agent from its settings, or the user's own object from its name."""
        if isinstance(value, Mapping):
            return _Builder(value, self._shared, self._undo, {}).build()
        with with_location(self._settings, key):
            return resolve(value) if isinstance(value, str) else value

    def _node(self, value: Any) -> Any:
        if not (isinstance(value, Mapping) and "run" in value):
            return self._member("nodes", value)
        functions = [key for key in ("task", "update") if isinstance(value.get(key), str) and is_reference(value[key])]
        return {**value, **{key: self._member("nodes", value[key]) for key in ("run", *functions)}}

    def _shared_value(self, key: str, value: Any) -> Any:
        if key == "model" and isinstance(entry := _named(value), Mapping):
            return _parts.build_model(entry)
        return _named(value) if key == "executor" else value

    def _shared_arguments(self, accepted: set[str] | None) -> dict[str, Any]:
        wanted = set(_PASSED_DOWN if accepted is None else accepted)
        if "rule" in self._settings and "model" not in self._settings:
            wanted.discard("model")  # a router with a rule asks a model only if it has one of its own
        elif "rule" not in self._settings and "model" in wanted and "model" not in self._shared:
            with with_location(self._settings):
                self._shared["model"] = cache(partial(self._shared_value, "model", _model_from_environment()))
        if "executor_type" in self._overrides:
            wanted.discard("executor")
        arguments = {key: make() for key, make in self._shared.items() if key in wanted}
        if isinstance(arguments.get("executor"), Mapping):
            arguments |= _parts.executor_arguments(arguments.pop("executor"))
        return arguments

    def _server_tools(self) -> list[Tool]:
        if not (servers := self._settings["mcp_servers"]):
            return []
        with with_location(self._settings, "mcp_servers"):
            client = ferrule.MCPClient(servers if isinstance(servers, str) else {"mcpServers": servers})
        self._undo.callback(client.disconnect)
        self._connections.append(client)
        return list(client.get_tools())
