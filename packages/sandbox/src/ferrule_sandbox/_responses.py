"""A handle on an HTTP response gives what the server said, and nothing of the request: its headers or URL hold keys."""

import re
from collections.abc import Callable
from typing import Any

from ferrule_sandbox.guest.interpreter.proxies import host_exception

_CLIENTS = re.compile(r"(aiohttp|curl_cffi|http|httpcore|httpx\d*|niquests|requests|urllib\d*)(\.|$)")
_RESPONSES = re.compile(r"\w*Response|addinfourl")
_READABLE = re.compile(
    r"""
    status | status_code | code | getcode | reason | reason_phrase | ok | is_\w+ | raise_for_status | elapsed
    | headers | getheader | getheaders | info | http_version | version | encoding | apparent_encoding
    | content | data | text | json | read | read1 | readline | readlines | iter_(bytes|content|lines|raw|text) | stream
    | close | closed | response | __\w+__
    """,
    re.VERBOSE,
)
_URL = re.compile(r"\b\w{1,20}://\S+|(?<=url: )\S+")


def is_response(value: Any) -> bool:
    """An HTTP client's error counts as one, since it too holds the request."""
    return any(
        _CLIENTS.match(str(base.__module__)) and (_RESPONSES.fullmatch(base.__name__) or issubclass(base, Exception))
        for base in type(value).__mro__
    )


def check_response_member(kind: str, name: str) -> None:
    if not (name == "encoding" if kind == "set" else _READABLE.fullmatch(name)):
        raise AttributeError(
            f"A response's {name} stays on the host, since a request can hold keys: use its status, headers and body."
        )


def without_urls(text: str) -> str:
    return _URL.sub("<URL>", text)


def hiding_urls(operation: Callable[[], Any]) -> Any:
    """A client's errors, such as that of `raise_for_status`, quote the URL."""
    try:
        return operation()
    except Exception as error:
        if not _URL.search(str(error)):
            raise
        base = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        raise host_exception(type(error).__name__, base.__name__, without_urls(str(error))) from None
