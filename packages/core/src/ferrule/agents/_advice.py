"""What the model is told along with a block's error, so that its next try does better."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ferrule._util.secrets import is_secret_name, redact, without_secrets
from ferrule._util.text import first_line, text_of
from ferrule.runs._task import describe
from ferrule.tools import Tool

MAX_TOOLS = 10
MAX_SUMMARY = 120
MAX_RESULT = 600

_GUESSED_A_FORM = r"(?m)^(?:Key|Index|Type|Attribute|Value)Error: "
_NOT_THERE = r"(?m)^(?:Name|Import|ModuleNotFound|FileNotFound|Permission)Error: "


def advice_after(error: str, code: str, tools: Mapping[str, Tool], results: Iterable[tuple[str, Any]]) -> str:
    """Lines to follow the error, or nothing. `results` are the latest that tools gave the block, by the tool's name."""
    if re.search(_GUESSED_A_FORM, error):
        return "".join(
            f"\n{name} had returned: {text}"
            for name, value in results
            if not is_secret_name(name) and (text := text_of(value, MAX_RESULT, _without_credentials))
        )
    untried = [tool for name, tool in tools.items() if name != "final_answer"]
    if not untried or not re.search(_NOT_THERE, error) or any(f"{tool.name}(" in code for tool in untried):
        return ""
    lines = [f"- {tool.signature()}: {first_line(tool.description)[:MAX_SUMMARY]}" for tool in untried[:MAX_TOOLS]]
    if len(untried) > MAX_TOOLS:
        lines.append(f"- and {len(untried) - MAX_TOOLS} more")
    return "\n".join(["\nYou have these functions:", *lines, "Call one of them instead, and print what it returns."])


def _without_credentials(value: Any) -> str:
    """A mapping loses such entries. From other values they cannot be cut reliably, so those are not shown at all."""
    shown = describe(value := without_secrets(value))
    # A shortened `repr` can keep the end of a credential and lose its name.
    text = shown if isinstance(value, str | bytes) else f"{shown} {value!r}"
    words = set(re.findall(r"[\w-]+", re.sub(r"\\[nrt]", " ", text)))
    return (
        "" if redact(text) != text or any(is_secret_name(word) or word.lower() == "bearer" for word in words) else shown
    )
