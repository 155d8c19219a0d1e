"""What one member passes to the next."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from ferrule.agent_types import is_image
from ferrule.utils import to_jsonable, truncate_content
from ferrule_teams._failures import Failure

INPUT = "task_input"
"""The variable in which an agent or a team finds a value that is not text."""


@dataclass(frozen=True)
class Handover:
    """The input that a team passes to a member.

    A function is called with `value`, and with those `keywords` that it names. An agent's task is `text`.
    """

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
    plain = to_jsonable(value, _for_a_prompt)
    return truncate_content(plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False))


def _for_a_prompt(value: Any) -> Any:
    is_nan_or_infinite = isinstance(value, float) and not math.isfinite(value)  # which null would hide
    return str(value) if isinstance(value, Failure) or is_nan_or_infinite else value
