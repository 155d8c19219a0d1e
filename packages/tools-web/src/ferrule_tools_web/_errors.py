"""What the tools raise, and the checks on their settings."""

import math
from collections.abc import Collection

from ferrule.errors import AgentToolExecutionError, ConfigurationError


class WebError(AgentToolExecutionError):
    """A search, a page or a browser action failed. The message is written for the model."""


def require_positive(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ConfigurationError(f"{name} must be a number above 0, not {value!r}.")
    return value


def require_choice(name: str, value: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise ConfigurationError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value.lower()
