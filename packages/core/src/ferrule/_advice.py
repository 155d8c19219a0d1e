"""What the model is told along with a block's error, so that its next try does better."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ferrule._tasks import describe
from ferrule.tools import Tool
from ferrule.utils import is_secret_name, text_of, truncate_content, without_secrets

MAX_TOOLS = 10
MAX_SUMMARY = 120
MAX_RESULT = 600

_GUESSED_A_FORM = r"(?m)^(?:Key|Index|Type|Attribute|Value)Error: "
_NOT_THERE = r"(?m)^(?:Name|Import|ModuleNotFound|FileNotFound|Permission)Error: "


def advice_after(error: str, code: str, tools: Mapping[str, Tool], results: Iterable[tuple[str, Any]]) -> str:
    """Lines to follow the error, or nothing. `results` are the latest that tools gave the block, by the tool's name."""
    if re.search(_GUESSED_A_FORM, error):
        return "".join(
            f"\n{name} had returned: {text_of(value, MAX_RESULT, _without_credentials)}"
            for name, value in results
            if not is_secret_name(name)
        )
    untried = [tool for name, tool in tools.items() if name != "final_answer"]
    if not untried or not re.search(_NOT_THERE, error) or any(f"{tool.name}(" in code for tool in untried):
        return ""
    lines = [f"- {tool.signature()}: {_summary(tool)}" for tool in untried[:MAX_TOOLS]]
    if len(untried) > MAX_TOOLS:
        lines.append(f"- and {len(untried) - MAX_TOOLS} more")
    return "\n".join(["\nYou have these functions:", *lines, "Call one of them instead, and print what it returns."])


def _without_credentials(value: Any) -> str:
    return describe(without_secrets(value))


def _summary(tool: Tool) -> str:
    return truncate_content(tool.description.strip().partition("\n")[0], MAX_SUMMARY)
