"""Puts a browser under the guard.

Playwright's own interception misses redirects, and leaves the browser to resolve names. At a proxy, every connection of
a page arrives by name: those of frames, scripts, workers and WebSockets too.
"""

import asyncio
from collections import deque

from ferrule_sandbox.network import Address, ProxyConnection, Refusal
from ferrule_tools_web._errors import WebError
from ferrule_tools_web._guard import AddressGuard


class GuardProxy:
    def __init__(self, guard: AddressGuard) -> None:
        self.guard = guard
        self.refusals: deque[tuple[str, int, str]] = deque(maxlen=100)
        self._relays: set[asyncio.Task[None]] = set()

    async def start(self) -> str:
        """Listen on loopback, and return the proxy's URL."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def why_refused(self, host: str, port: int) -> str | None:
        """The reason for a recent refusal."""
        wanted = [host.removesuffix("."), port]
        return next((reason for *place, reason in reversed(self.refusals) if place == wanted), None)

    def close(self) -> None:
        self._server.close()
        for relay in self._relays:
            relay.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._relays.add(relay := asyncio.create_task(_Connection(self, reader, writer).serve()))
        relay.add_done_callback(self._relays.discard)


class _Connection(ProxyConnection):
    def __init__(self, proxy: GuardProxy, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        self._proxy = proxy

    async def resolve(self) -> list[Address]:
        try:
            return await self._proxy.guard.resolve(self.host, self.port)
        except WebError as error:
            raise Refusal(error.message) from error

    async def refuse(self, refusal: Refusal) -> None:
        """Gives no answer, which the browser would show as the site's own page."""
        self._proxy.refusals.append((self.host, self.port, str(refusal)))
