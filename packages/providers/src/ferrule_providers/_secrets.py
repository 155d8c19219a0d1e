"""Finds keys, and keeps them out of messages and saved settings."""

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from ferrule.errors import ConfigurationError
from ferrule.utils import is_secret_name

_SCHEMAS = {"response_format", "tools"}  # in which "key" or "password" is only the name of a field


def find_key(given: str | None, *variables: str) -> str | None:
    """The given key, or that of the first variable that is set, without the white space that pasting adds."""
    for source, key in [("api_key", given), *((name, os.environ.get(name)) for name in variables)]:
        if key is not None and not isinstance(key, str):
            raise ConfigurationError(f"{source} must be a string, not {type(key).__name__}.")
        if key and (key := key.strip()):
            if not (key.isascii() and key.isprintable()):
                raise ConfigurationError(f"{source} holds a character that is not valid in a key: copy the key again.")
            return key
    return None


def checked_url(url: str | None, name: str = "api_base") -> str | None:
    """`url`, if it is an HTTP address; None if it is empty."""
    if not url:
        return None
    try:
        parts = urlsplit(url := url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except (ValueError, AttributeError):
        pass
    raise ConfigurationError(f"{name} is not an HTTP address: write it like http://localhost:11434/v1.")


def has_host(url: str | None, *hosts: str) -> bool:
    """Whether an address is on one of these hosts, which may be patterns like "*.example.com"."""
    return any(fnmatchcase(urlsplit(url or "").hostname or "", host) for host in hosts)


def public_url(url: str) -> str:
    """An address without its user, its password and the keys in its query."""
    parts = urlsplit(url)
    query = [(name, value) for name, value in parse_qsl(parts.query) if not is_secret_name(name)]
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=urlencode(query)).geturl()


def public_settings(value: Any) -> Any:
    """Nested settings that can be saved: no credentials, in addresses either, and no live objects."""
    if isinstance(value, Mapping):
        kept = {name: item for name, item in value.items() if not is_secret_name(name) and _is_plain(item)}
        return {name: item if name in _SCHEMAS else public_settings(item) for name, item in kept.items()}
    if isinstance(value, list | tuple):
        return [public_settings(item) for item in value if _is_plain(item)]
    return public_url(value) if _is_url(value) else value


def secrets_in(value: Any, name: object = None) -> Iterator[str]:
    """The credentials in nested settings."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from secrets_in(item, key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, name)
    elif isinstance(value, str) and is_secret_name(name):
        yield value.strip().removeprefix("Bearer ")
    elif _is_url(value):
        parts = urlsplit(value)
        yield parts.password or parts.username or ""
        yield from secrets_in(dict(parse_qsl(parts.query)))


def _is_url(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://"))


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float | Mapping | list | tuple)
