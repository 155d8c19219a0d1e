"""What the command and other front ends, such as the web page, do alike."""

import json
import re
from collections.abc import Mapping
from typing import Any

PLAN_ONCE = 1_000_000
"""As a `planning_interval`, plans only at the start."""

_ACTION_STARTS = re.compile(r"<code>|```|^[ \t]*\{", re.MULTILINE)


def thought_of(reply: str) -> str:
    """What a reply says before its action."""
    return _ACTION_STARTS.split(reply, maxsplit=1)[0].strip().removeprefix("Thought:").lstrip()


def editable_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that would come back from a JSON editor as they went in."""
    return {name: value for name, value in arguments.items() if _survives_json(value)}


def _survives_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError, RecursionError):
        return False
