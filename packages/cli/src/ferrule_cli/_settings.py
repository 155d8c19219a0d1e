"""The flags that describe an agent, and the settings that they make together with the environment."""

import argparse
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from ferrule.errors import ConfigurationError
from ferrule.policy import site_policy
from ferrule.stores import store_from_environment
from ferrule.utils import without_secrets
from ferrule_cli._config_file import is_of_another_kind, kind_of, read_name, read_only
from ferrule_cli._secrets import without_credentials

Settings: TypeAlias = dict[str, Any]
Described: TypeAlias = argparse.Namespace | Mapping[str, Any]

_PLAIN = (
    *("api_base", "api_key", "provider", "temperature", "max_tokens", "action_type", "instructions", "review_code"),
    *("planning_interval", "plan", "executor", "no_folder", "network", "timeout", "store", "no_store", "max_steps"),
    *("budget_tokens", "budget_cost", "budget_seconds", "context_tokens", "context_strategy"),
    *("memory_mb", "packages", "no_checkpoints", "edit", "action_format", "max_tool_threads"),
)
_URLS = ("api_base", "store")
_OF_ONE_PROVIDER = {"api_base", "provider", "model_options"}


def add_agent_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `build_agent` and `agent_settings` read."""
    model = parser.add_argument_group("model").add_argument
    model("--model", metavar="NAME:ID", help="such as openai:gpt-6.2-sol (default: FERRULE_MODEL, else local)")
    model("--model-type", metavar="NAME", help="the NAME alone, or a class name such as OpenAIModel")
    model("--model-id", metavar="ID", help="the ID alone")
    model("--api-base", metavar="URL", help="the address of the model's server")
    model("--api-key", metavar="KEY", help="its key; the provider's variable keeps it out of the shell's history")
    model("--provider", metavar="NAME", help="the inference provider of a huggingface model")
    model("--temperature", type=_temperature, metavar="T", help="0 for the likeliest reply, more for variety")
    model("--max-tokens", type=count, metavar="N", help="the most tokens in one reply")
    model("--model-option", type=_option, action="append", metavar="KEY=VALUE", help="any other, such as top_p=0.9")

    agent = parser.add_argument_group("agent").add_argument
    agent("--config", metavar="FILE", help="a YAML or JSON file that describes the agent; flags override it")
    agent("--action-type", choices=["code", "tool_calling"], help="write Python (default), or call tools")
    agent("--action-format", choices=["native", "text"], help="code as a tool call, or in text (default: by model)")
    agent("--tools", nargs="*", action="extend", metavar="NAME", help="such as web_search, or yours: MODULE:NAME")
    agent("--plugins", nargs="*", action="extend", metavar="NAME", help="plugins whose hooks run, such as otel")
    agent("--skills", action="append", metavar="DIR", help="an Agent Skill, or a directory of them; may be repeated")
    agent("--instructions", metavar="TEXT", help="added to the system prompt")
    agent("--planning-interval", type=count, metavar="N", help="plan first, and again every N steps")
    agent("--review-code", action="store_true", default=None, help="ask before each block of code runs")

    code = parser.add_argument_group("what code may do").add_argument
    code("--executor", metavar="NAME", help="where code runs (default: local, a confined process)")
    code("--imports", nargs="*", action="extend", metavar="MODULE", help="allow only these and the usual ones")
    code("--packages", nargs="*", action="extend", metavar="REQUIREMENT", help="install these for it, as pip would")
    code("--folder", metavar="DIR", help="the directory whose files it reads (default: the current one)")
    code("--no-folder", action="store_true", default=None, help="keep that directory's files from it")
    code("--read", action="append", metavar="PATH", help="a further file or directory that it may read")
    code("--write", action="append", metavar="DIR", help="a directory that it may change")
    code("--network", action="store_true", default=None, help="let it use the network")
    code("--allow-host", action="append", metavar="HOST", help="let it reach just this, such as *.example.com")
    code("--timeout", type=_amount, metavar="SECONDS", help="the time that one block may take")
    code("--memory-mb", type=count, metavar="N", help="the memory that it may use (locally: half of the machine's)")

    limit = parser.add_argument_group("limits").add_argument
    limit("--max-steps", type=count, metavar="N", help="then the model gives its best answer (default: 20)")
    limit("--max-tool-threads", type=count, metavar="N", help="the most tool calls at once; lets any tool overlap")
    limit("--budget-tokens", type=count, metavar="N", help="stop after this many tokens")
    limit("--budget-cost", type=_amount, metavar="DOLLARS", help="stop after this cost")
    limit("--budget-seconds", type=_amount, metavar="SECONDS", help="stop after this time")
    limit("--context-tokens", type=count, metavar="N", help="keep every request within this size")
    limit("--context-strategy", metavar="NAME", help="how: trim (default), window or summary")

    storing = parser.add_argument_group("stored runs")
    where = storing.add_mutually_exclusive_group().add_argument
    add_store_argument(where)
    where("--no-store", action="store_true", default=None, help="keep no record")
    storing.add_argument("--no-checkpoints", action="store_true", default=None, help="store no files or variables")


def add_store_argument(add_argument: Callable[..., object]) -> None:
    add_argument("--store", metavar="URL", help="where runs are kept (default: FERRULE_STORE, else your data folder)")


def agent_settings(args: argparse.Namespace) -> Settings:
    """What the flags and the environment say, as JSON values with absolute paths and without any key."""
    return public(settings_of(args))


def public(settings: Mapping[str, Any]) -> Settings:
    kept: Settings = without_secrets(settings)
    return kept | {name: without_credentials(kept[name]) for name in _URLS if name in kept}


def settings_of(described: Described) -> Settings:
    """The settings with their keys. A config file is only named in them, so its secrets stay in it."""
    if not isinstance(described, argparse.Namespace):
        return dict(described)
    variables = {"model": os.environ.get("FERRULE_MODEL"), "store": store_from_environment()}
    defaults = {name: value.strip() for name, value in variables.items() if value and value.strip()}
    settings = overridden(defaults, described)
    return settings if "folder" in settings else settings | _usual_folder(settings)


def overridden(settings: Mapping[str, Any], args: argparse.Namespace) -> Settings:
    """These settings, changed by the flags that were given."""
    given = {name: value for name, value in vars(args).items() if value is not None}
    changes = {name: given[name] for name in _PLAIN if name in given} | _chosen_model(given)
    changes |= {name: absolute(given[name]) for name in ("config", "folder", "output_dir") if name in given}
    changes |= {name: list(map(absolute, given[name])) for name in ("read", "write", "skills") if name in given}
    changes |= {name: _names(given[name]) for name in ("tools", "plugins", "imports") if name in given}
    if "allow_host" in given:
        if "network" in given:
            raise ConfigurationError("--network allows every host, and --allow-host just some: give only one.")
        changes["network"] = given["allow_host"]
    outdated = _outdated_by(changes, settings)
    kept = {name: value for name, value in settings.items() if name not in outdated}
    if "model_option" in given:
        changes["model_options"] = kept.get("model_options", {}) | dict(given["model_option"])
    return kept | changes


def _outdated_by(changes: Settings, settings: Mapping[str, Any]) -> set[str]:
    """A new provider must not get the old one's address, which would then be sent its key."""
    outdated = {"no_folder"} if "folder" in changes else set()
    if "model" in changes:
        outdated.add("model_id")
    if "model" in changes and settings.keys() & _OF_ONE_PROVIDER:
        before = settings.get("model") or read_name(changes.get("config") or settings.get("config"), "model") or ""
        if kind_of(before) != kind_of(changes["model"]):
            outdated |= _OF_ONE_PROVIDER
    return outdated


def _usual_folder(settings: Settings) -> Settings:
    """That of the config file, else the current one. A policy that fixes the directory passes it to the executor."""
    if any("folder" in policy.executor_options for policy in site_policy().policies):
        return {"no_folder": True}
    path = settings.get("config")
    is_replaced = is_of_another_kind(path, "executor", settings.get("executor"))
    executor = None if is_replaced else read_only(path, "executor")
    return {"folder": (executor or {}).get("folder") or os.getcwd()}


def _chosen_model(given: Mapping[str, Any]) -> Settings:
    if "model" in given and given.keys() & {"model_type", "model_id"}:
        raise ConfigurationError("Give either --model NAME:ID, or --model-type and --model-id.")
    name, _, model_id = given.get("model", given.get("model_type", "")).partition(":")
    model_id = given.get("model_id", model_id)
    if not name and given.keys() & {"model", "model_type"}:
        raise ConfigurationError("The model has no name: write it as NAME:ID, such as openai:gpt-6.2-sol.")
    if re.match(r"\.\.?[/\\]", model_id):
        model_id = absolute(model_id)
    if name:
        return {"model": f"{name}:{model_id}" if model_id else name}
    return {"model_id": model_id} if model_id else {}


def _names(words: list[str]) -> list[str]:
    """Commas part them too. The module of a MODULE:NAME is looked for in the current directory first."""
    names = (name.strip() for word in words for name in word.split(","))
    return [absolute(name) if ":" in name else name for name in names if name]


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def count(text: str) -> int:
    with suppress(ValueError):
        if (number := int(text.replace(",", "_"))) > 0:
            return number
    raise argparse.ArgumentTypeError("give an integer above 0")


def _amount(text: str) -> float:
    with suppress(ValueError):
        if 0 < (number := float(text)) < math.inf:
            return number
    raise argparse.ArgumentTypeError("give a number above 0")


def _temperature(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise argparse.ArgumentTypeError("give a number of at least 0, such as 0.7")


def _option(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not (separator and key.isidentifier()) or key in ("name", "model_id"):
        raise argparse.ArgumentTypeError("write KEY=VALUE, such as top_p=0.9, and choose the model with --model")
    try:
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except (ValueError, RecursionError):
        return key, value
