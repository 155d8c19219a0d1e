"""Checks on the tools' settings."""

import math
from collections.abc import Collection

from ferrule.errors import ConfigurationError
from ferrule.utils import require_positive
from ferrule_tools_web._errors import WebError
from ferrule_tools_web._guard import web_url


def require_finite(name: str, value: float) -> float:
    if require_positive(name, value) == math.inf:
        raise ConfigurationError(f"{name} must be a number above 0, not {value!r}.")
    return value


def require_choice(name: str, value: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise ConfigurationError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value.lower()


def header_value(value: object, subject: str) -> str:
    if not ((text := str(value).strip()).isascii() and text.isprintable()):
        raise ConfigurationError(f"{subject} must be one line of ASCII: copy it again.")
    return text


def checked_endpoint(endpoint: str) -> str:
    try:
        return str(web_url(str(endpoint)))
    except WebError:
        raise ConfigurationError("endpoint must be a URL that starts with http:// or https://.") from None
