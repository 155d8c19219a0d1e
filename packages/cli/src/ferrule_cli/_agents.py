"""Lays the settings over the config file, and those over the command's defaults, and builds that agent."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

import ferrule_config
from ferrule.base_agent import BaseAgent
from ferrule.code_agent import CodeAgent
from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.registry import Registry
from ferrule_cli._data_folder import default_store
from ferrule_cli._imports import default_imports, imports_for_prompt
from ferrule_cli._settings import Described, Settings, settings_of

# Each setting, and its key in a config file.
_AGENT_KEYS = {
    "action_type": "type",
    **{name: name for name in ("tools", "plugins", "imports", "instructions", "planning_interval", "review_code")},
    **{name: name for name in ("max_steps", "context_tokens", "context_strategy", "store")},
}
_MODEL_KEYS = {name: name for name in ("api_base", "api_key", "provider", "temperature", "max_tokens")}
_EXECUTOR_KEYS = {"read": "read", "write": "write", "network": "network", "timeout": "timeout_seconds"}
_BUDGET_KEYS = {"budget_tokens": "tokens", "budget_cost": "cost", "budget_seconds": "seconds"}

_HOLD_AGENTS = {"managed_agents", "members", "member", "routes"}
_ONLY_AT_THE_START = 1_000_000  # as a planning interval


def build_agent(args: Described, *, api_key: str | None = None, **overrides: Any) -> BaseAgent:
    """The agent for parsed arguments, or for `agent_settings` and their key. `overrides` go to its constructor."""
    settings = settings_of(args) | ({"api_key": api_key} if api_key else {})
    return build_described(describe_agent(settings, ignore=set(overrides)), **overrides)


def build_described(description: Settings, **overrides: Any) -> BaseAgent:
    agent = ferrule_config.build_agent(description, **overrides)
    if isinstance(agent, CodeAgent) and "additional_authorized_imports" not in overrides:
        agent.authorized_imports = imports_for_prompt(agent.authorized_imports)
    return agent


def describe_agent(settings: Settings, ignore: frozenset[str] | set[str] = frozenset()) -> Settings:
    """The agent as a config file would have it. Parts are changed in place, so that errors keep the file's lines."""
    given = _renamed(settings, _AGENT_KEYS)
    unread = {*given, *ignore, *(["store"] if settings.get("no_store") else [])}
    agent = ferrule_config.read_config(settings["config"], ignore=unread) if "config" in settings else {}
    agent.update(given)
    kind = Registry("agent").resolve(agent.get("type", "code"))
    writes_code = isinstance(kind, type) and issubclass(kind, CodeAgent)
    if "model" not in ignore:
        _choose_model(agent, settings)
    if writes_code or agent.keys() & _HOLD_AGENTS or settings.keys() & {"executor", *_EXECUTOR_KEYS}:
        _choose_executor(agent, settings)
    if writes_code:
        agent["imports"] = [*default_imports(), *agent.get("imports", ())]
    if budget := _renamed(settings, _BUDGET_KEYS):
        agent.setdefault("budget", {}).update(budget)
    if settings.get("plan"):
        agent.setdefault("planning_interval", _ONLY_AT_THE_START)
    if settings.get("no_store") or "store" in ignore:
        agent.pop("store", None)
    elif "store" not in agent:
        agent["store"] = default_store()
    return agent


def _choose_model(agent: Settings, settings: Settings) -> None:
    options = settings.get("model_options", {}) | _renamed(settings, _MODEL_KEYS)
    if "model" not in settings and "model" not in agent:
        if "rule" in agent and not options:  # a router with a rule asks a model only if it is given one
            return
        agent["model"] = {"name": _default_model(settings)}
    model = _replaced(agent, "model", settings.get("model"))
    if "model_id" in settings:
        model["name"] = f"{model['name'].partition(':')[0]}:{settings['model_id']}"
    if settings.keys() & {"model", "model_id"} and ":" in model["name"]:
        model.pop("model_id", None)
    model.update(options)


def _default_model(settings: Settings) -> str:
    if "api_base" in settings or ("api_key" in settings and not settings.keys() & {"model_id", "provider"}):
        raise ConfigurationError("--api-base and --api-key need a model: add one, such as --model openai:ID.")
    if settings.keys() & {"model_id", "provider"}:
        return "huggingface"  # what these flags mean in smolagents
    if "local" not in Registry("model"):
        raise MissingPluginError(
            'There is no model to use: install the extra "ferrule[local]" for a small one that needs no key, '
            "or name another with --model NAME:ID or FERRULE_MODEL."
        )
    return "local"


def _choose_executor(agent: Settings, settings: Settings) -> None:
    agent.setdefault("executor", {"name": "local"})
    executor = _replaced(agent, "executor", settings.get("executor"))
    executor.update(_renamed(settings, _EXECUTOR_KEYS))
    if executor["name"] not in Registry("executor"):
        return  # the builder says so, with the line
    options = _keywords(Registry("executor").resolve(executor["name"]))
    if settings.get("no_folder"):
        executor.pop("folder", None)
    elif "folder" in options and "folder" in settings:
        if not os.path.isdir(settings["folder"]):
            raise ConfigurationError(f"There is no folder {settings['folder']}: choose another with --folder.")
        executor.setdefault("folder", settings["folder"])
    if settings.get("files") and "read" in options:
        executor["read"] = [*executor.get("read", ()), *settings["files"]]


def _replaced(agent: Settings, key: str, name: str | None) -> Settings:
    """The model or executor under a new name. The file's options stay only with their own kind: one may be a key."""
    if name is not None:
        if key not in agent or agent[key]["name"].partition(":")[0] != name.partition(":")[0]:
            agent[key] = {}
        agent[key]["name"] = name
    part: Settings = agent[key]
    return part


def _renamed(settings: Settings, keys: Mapping[str, str]) -> Settings:
    return {key: settings[name] for name, key in keys.items() if name in settings}


def _keywords(factory: Any) -> set[str]:
    functions = [vars(base).get("__init__") for base in factory.__mro__] if isinstance(factory, type) else [factory]
    return {name for function in filter(None, functions) for name in inspect.signature(function).parameters}
