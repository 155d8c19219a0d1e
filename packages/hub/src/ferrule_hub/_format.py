"""The saved form of an agent. Every released version must stay readable, so its keys are listed here.

To add a key or change a meaning, raise `FORMAT_VERSION`, upgrade the older form in `current_form`, and add a fixture.
"""

from collections.abc import Mapping
from types import UnionType
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.utils import did_you_mean
from ferrule_hub import _smolagents

FORMAT_VERSION = 1
TOOL_BUILDER = "build_tool"
MAX_NESTING = 16
MAX_PARTS = 1000

Kind = type | UnionType

OPTIONS: dict[str, Kind] = {
    "name": str | None,
    "description": str | None,
    "instructions": str | None,
    "max_steps": int,
    "planning_interval": int | None,
    "verbosity_level": int,
    "stream_outputs": bool,
    "provide_run_summary": bool,
    "return_full_result": bool,
    "context_tokens": int | None,
    "context_strategy": str,
    "budget": dict | None,
    "plugins": list,
    "prompt_templates": dict | None,
    # CodeAgent
    "additional_authorized_imports": list,
    "executor_type": str,
    "executor_kwargs": dict | None,
    "max_print_outputs_length": int | None,
    "use_structured_outputs_internally": bool,
    "code_block_tags": list | tuple | str | None,
    "review_code": bool,
    # ToolCallingAgent
    "max_tool_threads": int | None,
}
"""The keys that are constructor arguments of the same name."""

_KEYS: dict[str, Kind] = OPTIONS | {
    "format_version": int,
    "class": str,
    "model": dict | None,
    "tools": list,
    "managed_agents": list | dict,
    "requirements": list,
    "not_saved": list,
}
_WORDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a mapping"}


def check_version(saved: Mapping[str, Any], where: str) -> None:
    version = saved.get("format_version", FORMAT_VERSION)
    if type(version) is not int or version < 1:
        raise ConfigurationError(f"{where} is damaged: format_version must be a whole number above 0.")
    if version > FORMAT_VERSION:
        raise ConfigurationError(
            f"{where} has format version {version}, and this Ferrule reads up to {FORMAT_VERSION}: upgrade Ferrule."
        )


def current_form(saved: Any, where: str) -> dict[str, Any]:
    """One agent, without looking into its tools and helpers: checked, and in the latest version."""
    if not isinstance(saved, Mapping) or not saved.keys() >= {"class", "model", "tools"}:
        raise ConfigurationError(f"{where} is not a saved agent, which has the keys class, model and tools.")
    check_version(saved, where)
    agent = dict(saved) if "format_version" in saved else _smolagents.upgrade(saved)
    if problem := next(filter(None, (_problem_with(key, value) for key, value in agent.items())), None):
        raise ConfigurationError(f"{where} is damaged: {problem}")
    return agent


class PartCounter:
    """Bounds a tree of agents and tools, in which a link or a shared dict could lead round in a circle."""

    def __init__(self) -> None:
        self._parts = 0

    def count(self, tools: int, depth: int) -> None:
        self._parts += 1 + tools
        if depth > MAX_NESTING or self._parts > MAX_PARTS:
            raise ConfigurationError(
                f"A saved agent has at most {MAX_PARTS:,} tools and agents, nested {MAX_NESTING} deep: split this one."
            )


def _problem_with(key: Any, value: Any) -> str | None:
    if key not in _KEYS:
        return f"there is no key {key!r:.80}.{did_you_mean(str(key), _KEYS)}"
    kind = _KEYS[key]
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        return f"{key} must be {_WORDS[getattr(kind, '__args__', [kind])[0]]}, not {type(value).__name__}."
    return _problem_within(key, value)


def _problem_within(key: str, value: Any) -> str | None:
    if key in ("plugins", "additional_authorized_imports", "requirements"):
        return None if all(isinstance(each, str) for each in value) else f"{key} must be a list of names."
    match key, value:
        case ("model", None | {"class": str(), "data": dict()}) | ("budget", None):
            return None
        case "model", _:
            return "model must be a mapping with class and data."
        case "budget", _ if not value.keys() <= {"tokens", "cost", "seconds"}:
            return "budget may have only tokens, cost and seconds."
        case "not_saved", _ if not all(_is_omission(each) for each in value):
            return "each item of not_saved must be a mapping with what and why."
    return None


def _is_omission(item: Any) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(key), str) for key in ("what", "why"))
