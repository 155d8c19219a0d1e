"""The saved form of an agent. Every released version must stay readable, so its keys are listed here.

To add a key or change a meaning, raise `FORMAT_VERSION`, upgrade the older form in `current_form`, and add a fixture.
"""

from collections.abc import Mapping
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.utils import FieldRule, check_fields, is_list_of_text
from ferrule_hub import _smolagents

FORMAT_VERSION = 2
TOOL_BUILDER = "build_tool"
MAX_NESTING = 16
MAX_PARTS = 1000

_TEXT, _OPTIONAL_TEXT = (str, "text"), (str | None, "text")
_NUMBER, _OPTIONAL_NUMBER = (int, "an integer"), (int | None, "an integer")
_FLAG, _MAPPING, _NAMES = (bool, "true or false"), (dict | None, "a mapping"), (is_list_of_text, "a list of names")


def _is_budget(value: Any) -> bool:
    return value is None or (isinstance(value, dict) and value.keys() <= {"tokens", "cost", "seconds"})


def _is_model(value: Any) -> bool:
    match value:
        case None | {"class": str(), "data": dict()}:
            return True
    return False


def _are_omissions(value: Any) -> bool:
    def is_omission(item: Any) -> bool:
        return isinstance(item, dict) and all(isinstance(item.get(key), str) for key in ("what", "why"))

    return isinstance(value, list) and all(map(is_omission, value))


OPTIONS: dict[str, FieldRule] = {
    "name": _OPTIONAL_TEXT,
    "description": _OPTIONAL_TEXT,
    "instructions": _OPTIONAL_TEXT,
    "max_steps": _NUMBER,
    "planning_interval": _OPTIONAL_NUMBER,
    "verbosity_level": _NUMBER,
    "stream_outputs": _FLAG,
    "provide_run_summary": _FLAG,
    "return_full_result": _FLAG,
    "context_tokens": _OPTIONAL_NUMBER,
    "context_strategy": _TEXT,
    "budget": (_is_budget, "a mapping with only tokens, cost and seconds"),
    "plugins": _NAMES,
    "prompt_templates": _MAPPING,
    "output_dir": _OPTIONAL_TEXT,
    # CodeAgent and ToolCallingAgent
    "executor_type": _TEXT,
    "executor_kwargs": _MAPPING,
    "workspace": _OPTIONAL_TEXT,
    "checkpoints": _FLAG,
    "max_tool_threads": _OPTIONAL_NUMBER,
    # CodeAgent
    "additional_authorized_imports": (lambda value: value is None or is_list_of_text(value), "a list of names"),
    "max_print_outputs_length": _OPTIONAL_NUMBER,
    "use_structured_outputs_internally": _FLAG,
    "code_block_tags": (list | tuple | str | None, "a list"),
    "review_code": _FLAG,
    "action_format": _OPTIONAL_TEXT,
}
"""The keys that are constructor arguments of the same name."""

_KEYS: dict[str, FieldRule] = OPTIONS | {
    "format_version": _NUMBER,
    "class": _TEXT,
    "model": (_is_model, "a mapping with class and data"),
    "tools": (list, "a list"),
    "managed_agents": (list | dict, "a list"),
    "requirements": _NAMES,
    "not_saved": (_are_omissions, "a list of mappings with what and why"),
}


def check_version(saved: Mapping[str, Any], where: str) -> None:
    version = saved.get("format_version", FORMAT_VERSION)
    if type(version) is not int or version < 1:
        raise ConfigurationError(f"{where} is damaged: format_version must be an integer above 0.")
    if version > FORMAT_VERSION:
        raise ConfigurationError(
            f"{where} has format version {version}, and this Ferrule reads up to {FORMAT_VERSION}: upgrade Ferrule."
        )


def current_form(saved: Any, where: str) -> dict[str, Any]:
    """One agent, without looking into its tools and sub-agents: checked, and in the latest version."""
    if not isinstance(saved, Mapping) or not saved.keys() >= {"class", "model", "tools"}:
        raise ConfigurationError(f"{where} is not a saved agent, which has the keys class, model and tools.")
    check_version(saved, where)
    agent = dict(saved) if "format_version" in saved else _smolagents.upgrade(saved)
    try:
        check_fields(agent, _KEYS)
    except ConfigurationError as error:
        raise ConfigurationError(f"{where} is damaged: {error}") from None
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
