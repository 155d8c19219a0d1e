"""What the command and other front ends, such as the web page, do alike."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ferrule.memory import ActionStep
from ferrule.utils import without_thinking

PLAN_ONCE = 1_000_000
"""As a `planning_interval`, plans only at the start."""

_ACTION_STARTS = re.compile(r"<code>|```|^[ \t]*\{", re.MULTILINE)


def thought_of(reply: str) -> str:
    """What a reply says before its action."""
    return _ACTION_STARTS.split(reply, maxsplit=1)[0].strip().removeprefix("Thought:").lstrip()


def said_in(step: ActionStep) -> str:
    """A step's reply without its action. Nothing, if the reply is the answer, which is shown as that."""
    said = step.model_output or ""
    if step.is_final_answer and is_the_answer(said, step.action_output):
        return ""
    return thought_of(said) if step.tool_calls else said


def is_the_answer(reply: str, answer: object) -> bool:
    return isinstance(answer, str) and answer == without_thinking(reply)


def editable_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that would come back from a JSON editor as they went in."""
    return {name: value for name, value in arguments.items() if _survives_json(value)}


def _survives_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError, RecursionError):
        return False
