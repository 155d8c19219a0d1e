"""Lays the settings over the config file, and those over the command's defaults, and builds that agent."""

from collections.abc import Collection, Mapping
from typing import Any

import ferrule_config
from ferrule.agents import BaseAgent, CodeAgent
from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.policy import site_policy
from ferrule.registry import Registry, install_hint
from ferrule_cli._config_file import is_of_another_kind, kind_of, read_except
from ferrule_cli._data_directory import default_store
from ferrule_cli._executors import grant_files, workspace_of
from ferrule_cli._front_ends import PLAN_ONCE
from ferrule_cli._imports import allow_usual_imports
from ferrule_cli._settings import Described, Settings, settings_of

# Each setting, and its key in a config file.
_AGENT_KEYS = {
    "action_type": "type",
    **{name: name for name in ("tools", "plugins", "imports", "instructions", "planning_interval", "review_code")},
    **{name: name for name in ("max_steps", "context_tokens", "context_strategy", "store", "output_dir")},
    **{name: name for name in ("skills", "action_format", "max_tool_threads")},
}
_MODEL_KEYS = {name: name for name in ("api_base", "api_key", "provider", "temperature", "max_tokens")}
_EXECUTOR_KEYS = {
    "timeout": "timeout_seconds",
    **{name: name for name in ("read", "write", "network", "memory_mb", "packages")},
}
_BUDGET_KEYS = {"budget_tokens": "tokens", "budget_cost": "cost", "budget_seconds": "seconds"}

_HOLD_AGENTS = {"managed_agents", "members", "member", "routes", "nodes"}


def build_agent(args: Described, *, api_key: str | None = None, **overrides: Any) -> BaseAgent:
    """The agent for parsed arguments, or for `agent_settings` and their key. `overrides` go to its constructor."""
    settings = settings_of(args) | ({"api_key": api_key} if api_key else {})
    return build_described(describe_agent(settings, ignore=overrides), **overrides)


def build_described(description: Settings, **overrides: Any) -> BaseAgent:
    agent = ferrule_config.build_agent(description, **overrides)
    if isinstance(agent, CodeAgent) and "additional_authorized_imports" not in overrides:
        allow_usual_imports(agent, are_listed="imports" in description)
    return agent


def describe_agent(settings: Settings, ignore: Collection[str] = ()) -> Settings:
    """The agent as a config file would have it. Parts are changed in place, so that errors keep the file's lines."""
    path, given = settings.get("config"), _renamed(settings, _AGENT_KEYS)
    unread = {*given, *ignore, *(["store"] if settings.get("no_store") else [])}
    unread |= {key for key in ("model", "executor") if is_of_another_kind(path, key, settings.get(key))}
    agent = read_except(path, unread)
    agent.update(given)
    kind = Registry("agent").resolve(agent.get("type", "code"))
    writes_code = isinstance(kind, type) and issubclass(kind, CodeAgent)
    if "model" not in ignore:
        _choose_model(agent, settings)
    workspace = workspace_of(settings)
    if workspace and not site_policy().fixes("workspace"):  # a policy gives it to each agent itself
        agent["workspace"] = workspace
    has_sandbox = writes_code or workspace or _has_file_tools(agent) or agent.keys() & _HOLD_AGENTS
    if has_sandbox or settings.keys() & {"executor", *_EXECUTOR_KEYS}:
        _choose_executor(agent, settings, has_workspace=bool(workspace))
    if settings.get("no_checkpoints"):
        agent["checkpoints"] = False
    if budget := _renamed(settings, _BUDGET_KEYS):
        agent.setdefault("budget", {}).update(budget)
    if settings.get("plan"):
        agent.setdefault("planning_interval", PLAN_ONCE)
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
    model = agent.setdefault("model", {})
    if "model" in settings:
        model["name"] = settings["model"]
    if "model_id" in settings:
        model["name"] = f"{kind_of(model['name'])}:{settings['model_id']}"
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
            "There is no model to use: name one with --model NAME:ID or FERRULE_MODEL. "
            f"For a small one that needs no key, {install_hint('local')}."
        )
    return "local"


def _has_file_tools(agent: Settings) -> bool:
    return any((tool["name"] if isinstance(tool, Mapping) else tool) == "files" for tool in agent.get("tools", ()))


def _choose_executor(agent: Settings, settings: Settings, *, has_workspace: bool) -> None:
    executor = agent.setdefault("executor", {"name": "local"})
    if "executor" in settings:
        executor["name"] = settings["executor"]
    executor.update(_renamed(settings, _EXECUTOR_KEYS))
    grant_files(executor, settings, has_workspace=has_workspace)


def _renamed(settings: Settings, keys: Mapping[str, str]) -> Settings:
    return {key: settings[name] for name, key in keys.items() if name in settings}
