"""Keeps keys out of the command's messages and out of stored settings."""

import os
import re
from collections.abc import Sequence
from contextvars import ContextVar
from itertools import pairwise

from ferrule.utils import is_secret_name, redact

SHORTEST_GIVEN_SECRET = 5  # "none" and the like stand for no key, and occur in ordinary sentences
SHORTEST_VARIABLE_SECRET = 8

_USER_INFO = re.compile(r"(?<=://)([^\s/:@]*)(?::[^\s/]*)?@")
_QUERY_ITEM = re.compile(r"(?<=[?&])([\w-]+)=[^\s&]*&?")
_given: ContextVar[tuple[str, ...]] = ContextVar("given_secrets", default=())


def note_secrets(argv: Sequence[str]) -> None:
    """Remember the values of options such as --api-key, before any parser can quote them."""
    options = [*pairwise(argv), *(word.partition("=")[::2] for word in argv)]
    values = (value.strip() for name, value in options if name.startswith("-") and is_secret_name(name))
    _given.set(tuple(value for value in values if len(value) >= SHORTEST_GIVEN_SECRET))


def hide_secrets(text: str) -> str:
    variables = (value for name, value in os.environ.items() if is_secret_name(name))
    secrets = [*_given.get(), *(value for value in variables if len(value) >= SHORTEST_VARIABLE_SECRET)]
    return redact(without_credentials(text), secrets)


def without_credentials(text: str) -> str:
    """Text whose URLs have lost their passwords and the keys in their queries. Unlike masked ones, they still work."""

    def user(match: re.Match[str]) -> str:
        is_web = text.endswith(("http://", "https://"), 0, match.start())  # where the user is often a token
        return "" if is_web else f"{match[1]}@"

    return _QUERY_ITEM.sub(lambda item: "" if is_secret_name(item[1]) else item[0], _USER_INFO.sub(user, text))
