"""A SOCKS5 proxy that puts a browser under the guard.

Playwright's own interception misses redirects, and leaves the browser to resolve names. Here every connection of a page
arrives by name: those of frames, scripts, workers and WebSockets too.
"""

import asyncio
from collections import deque
from contextlib import closing, suppress
from ipaddress import ip_address

from ferrule_tools_web._errors import WebError
from ferrule_tools_web._guard import AddressGuard

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_NO_AUTHENTICATION = b"\x05\x00"
_GRANTED, _REFUSED = (bytes([5, code, 0, 1]) + bytes(6) for code in (0, 2))
_CONNECT, _IPV4, _NAME = 1, 1, 3
_CONNECT_SECONDS = 10


class GuardProxy:
    def __init__(self, guard: AddressGuard) -> None:
        self._guard = guard
        self._relays: set[asyncio.Task[None]] = set()
        self._refusals: deque[tuple[str, int, str]] = deque(maxlen=100)

    async def start(self) -> str:
        """Listen on loopback, and return the proxy's URL."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def why_refused(self, host: str, port: int) -> str | None:
        """The reason for a recent refusal, which SOCKS has no way to tell the browser."""
        return next((reason for *place, reason in reversed(self._refusals) if place == [host, port]), None)

    def close(self) -> None:
        self._server.close()
        for relay in self._relays:
            relay.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._relays.add(relay := asyncio.create_task(self._relay(reader, writer)))
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError):
            host, port = await _read_destination(reader, writer)
            try:
                remote_reader, remote_writer = await self._connect(host, port)
            except WebError as error:
                self._refusals.append((host, port, error.message))
                writer.write(_REFUSED)
                return
            with closing(remote_writer):
                writer.write(_GRANTED)
                await asyncio.gather(_copy(reader, remote_writer), _copy(remote_reader, writer))

    async def _connect(self, host: str, port: int) -> Streams:
        for address in await self._guard.resolve(host, port):
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS)
        raise WebError(f"{host} takes no connection on port {port}: check the address, or try later.")


async def _read_destination(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    _, method_count = await reader.readexactly(2)
    await reader.readexactly(method_count)
    writer.write(_NO_AUTHENTICATION)
    _, command, _, kind = await reader.readexactly(4)
    if command != _CONNECT:
        raise ValueError("only connections are relayed")
    if kind == _NAME:
        host = (await reader.readexactly(ord(await reader.readexactly(1)))).decode("ascii")
    else:
        host = str(ip_address(await reader.readexactly(4 if kind == _IPV4 else 16)))
    return host, int.from_bytes(await reader.readexactly(2))


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()
