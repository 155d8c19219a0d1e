"""What one member passes to the next."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import Any, Self

from ferrule.agent_types import is_image
from ferrule.utils import truncate_content
from ferrule_teams._failures import Failure

INPUT = "task_input"
"""The variable in which an agent or a team finds a value that is not text."""


@dataclass(frozen=True)
class Handover:
    """A function is called with `value`, and with those `keywords` that it names. An agent's task is `text`."""

    value: Any
    text: str
    keywords: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, value: Any) -> Self:
        return cls(value, as_text(value))


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON if it can be, cut to a length that a prompt can carry."""
    if isinstance(value, str):
        return str(value)
    if is_image(value):
        return "An image."
    try:
        plain = _plain(value) if not isinstance(value, list | tuple | dict | int | float | None) else value
        text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False, default=_plain)
    except (TypeError, ValueError, RecursionError):  # keys that JSON lacks, or a cycle
        text = str(value)
    return truncate_content(text)


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, Failure | type):
        return asdict(value)
    return value.model_dump() if hasattr(value, "model_dump") and not isinstance(value, type) else str(value)
