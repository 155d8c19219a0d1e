"""Who may make a request, and how large it may be. All of it is checked before the body is read."""

import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import Message

from ferrule_serve._errors import Refusal
from ferrule_serve._threads import in_thread

Authenticate: TypeAlias = Callable[[Request], str | int | Awaitable[str | int | None] | None]

ONLY_USER = "local"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass
class Access:
    authenticate: Authenticate | None
    hosts: Collection[str] | None
    origins: Collection[str]

    async def user_of(self, request: Request) -> str:
        self._check_host(request)
        self._check_origin(request)
        if self.authenticate is None:
            return ONLY_USER
        is_async = inspect.iscoroutinefunction(self.authenticate)
        found = self.authenticate(request) if is_async else await in_thread(self.authenticate, request)
        user = await found if inspect.isawaitable(found) else found
        if user is None or user is False or user == "":
            raise Refusal(401, "The request names no user: send your credentials, such as a bearer token.")
        if type(user) not in (str, int):  # True, or an object's text, could make one user of many
            raise TypeError(f"authenticate must return a user's id as text, or None, and not a {type(user).__name__}.")
        return str(user)

    def _check_host(self, request: Request) -> None:
        """A web page can point its own name at 127.0.0.1, and is then of the same origin as the server."""
        address, _ = request.scope.get("server") or ("", None)
        if self.hosts is None and not (self.authenticate is None and is_loopback(address)):
            return
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
        except ValueError:
            host = ""
        if not (is_loopback(host) or host in map(str.lower, self.hosts or ())):
            raise Refusal(403, "The server does not answer to this Host: use localhost, or have the name allowed.")

    def _check_origin(self, request: Request) -> None:
        origin = request.headers.get("origin")
        if (
            origin is not None
            and origin not in self.origins
            and origin.partition("://")[2] != request.headers.get("host")
        ):
            raise Refusal(403, "Pages of this Origin may not use the server: have it allowed.")


def with_body_limit(request: Request, limit: int, refusal: Exception) -> Request:
    """A body that does not declare its length is counted as it arrives."""
    declared = request.headers.get("content-length", "0")
    if len(declared) > 18 or (declared.isdecimal() and int(declared) > limit):
        raise refusal
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise refusal
        return message

    return Request(request.scope, receive)
