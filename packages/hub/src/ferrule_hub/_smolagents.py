"""Reads what smolagents saved, without smolagents."""

import builtins
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import ferrule
from ferrule.executors import BASE_BUILTIN_MODULES
from ferrule.tools import Tool
from ferrule_hub._omissions import warn

_RENAMED_MODELS = {"HfApiModel": "InferenceClientModel"}
_NOT_ARGUMENTS = ("last_input_token_count", "last_output_token_count")
_RETIRED_OPTIONS = ("grammar",)
_RETIRED_PLANNING = ("initial_facts", "update_facts_pre_messages", "update_facts_post_messages")
_BUILT_IN_TOOL = re.compile(
    r"^class ((?:Web|DuckDuckGo|Google|ApiWeb|Wikipedia)SearchTool|VisitWebpageTool|SpeechToTextTool)\(", re.MULTILINE
)


def upgrade(saved: Mapping[str, Any]) -> dict[str, Any]:
    """An agent without a `format_version`, in version 1. What is malformed is passed on, for the checks to name."""
    agent = {key: value for key, value in saved.items() if key not in _RETIRED_OPTIONS}
    if isinstance(imports := agent.pop("authorized_imports", None), list):
        imports = [name for name in imports if name not in BASE_BUILTIN_MODULES]
    if imports is not None:
        agent["additional_authorized_imports"] = imports
    match agent.get("model"):
        case {"class": str(kind), "data": dict(data)}:
            data = {key: value for key, value in data.items() if value is not None and key not in _NOT_ARGUMENTS}
            agent["model"] = {"class": _RENAMED_MODELS.get(kind, kind), "data": data}
    match agent.get("prompt_templates"):
        case {"planning": dict(planning), **others}:
            current = {key: text for key, text in planning.items() if key not in _RETIRED_PLANNING}
            agent["prompt_templates"] = {**others, "planning": current}
    return agent


def import_as_ferrule(name: str, *args: Any, **kwargs: Any) -> ModuleType:
    """The `__import__` of a saved tool's module alone, so that an installed smolagents is not disturbed."""
    top, dot, rest = name.partition(".")
    return builtins.__import__(f"ferrule{dot}{rest}" if top == "smolagents" else name, *args, **kwargs)


def stand_in_for(code: str, error: ImportError, arguments: Mapping[str, Any]) -> Tool | None:
    """Ferrule's tool of the same name, for a copy of a built-in one whose libraries are not installed."""
    if "from smolagents" not in code or not (match := _BUILT_IN_TOOL.search(code)):
        return None
    tool: Tool = getattr(ferrule, match[1])(**arguments)
    warn(f"The saved {match[1]} cannot run here ({error}), so Ferrule's own is used in its place.")
    return tool
