"""An HTTP proxy: tunnels by CONNECT, and plain requests. It never looks inside TLS."""

import asyncio
import re
from abc import ABC, abstractmethod
from contextlib import closing, suppress

from ferrule_sandbox.network._rules import Address, Refusal, endpoint, host_and_port

_CHUNK_BYTES = 1 << 16
_CONNECT_SECONDS = 10  # for each address of a host
_END_OF_HEAD = b"\r\n\r\n"
_REQUEST_LINE = re.compile(rb"([A-Z-]+) (\S+) (HTTP/1\.[01])")
_PLAIN_TARGET = re.compile(rb"http://(?:[^/?#]*@)?([^/?#]*)(.*)", re.IGNORECASE)
_INTERIM = re.compile(rb"HTTP/1\.1 1\d\d")
_HOP_BY_HOP = (b"connection:", b"keep-alive:", b"proxy-connection:", b"proxy-authorization:", b"upgrade:")


class ProxyConnection(ABC):
    """Serves one connection of a client, to one host. A head may be as long as the reader's limit.

    A plain request ends its connection, or the client could send the next one, for another host, to this one.
    """

    host = ""
    port = 0

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @abstractmethod
    async def resolve(self) -> list[Address]:
        """The addresses of `host` that may be used. Raises `Refusal`."""

    async def serve(self) -> None:
        with closing(self._writer):
            try:
                await self._serve()
            except (OSError, EOFError, asyncio.LimitOverrunError, Refusal):
                self.broke()

    async def refuse(self, refusal: Refusal) -> None:
        """Tell the client. Of the answer to a CONNECT, libraries show only the first line."""
        text = " ".join(str(refusal).split())
        body = text.encode(errors="replace") + b"\n"
        head = [
            b"HTTP/1.1 %d %b" % (refusal.status, text[:2000].encode("ascii", "replace")),
            b"Content-Type: text/plain; charset=utf-8",
            b"Content-Length: %d" % len(body),
        ]
        self._writer.write(_last_head(head) + body)
        self._writer.write_eof()
        while await self._reader.read(_CHUNK_BYTES):  # a client reads the answer only once it has sent its body
            pass

    def connected(self, address: Address) -> None:  # noqa: B027
        """Called before anything is sent to the host."""

    async def before_sending(self) -> None:  # noqa: B027
        """Called for each piece of the client's data. A `Refusal` breaks the connection."""

    def broke(self) -> None:
        """Called when the connection has failed halfway."""
        self._writer.transport.abort()

    async def _serve(self) -> None:
        try:
            request = await self._read_request()
            reader, writer = await self._connect()
        except Refusal as refusal:
            return await self.refuse(refusal)
        with closing(writer):
            if request:
                writer.write(request)
            else:
                self._writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            directions = [asyncio.create_task(each) for each in (self._send(writer), self._receive(reader, request))]
            try:
                await asyncio.gather(*directions)
            finally:
                for direction in directions:
                    direction.cancel()

    async def _read_request(self) -> bytes:
        """The head to send to the host; empty for a tunnel."""
        try:
            first, *headers = _lines(await self._reader.readuntil(_END_OF_HEAD))
        except asyncio.LimitOverrunError:
            raise Refusal("The request's headers are too large for the proxy: send less in them.", 431) from None
        with suppress(ValueError):
            if line := _REQUEST_LINE.fullmatch(first):
                method, target, version = line.groups()
                if method == b"CONNECT":
                    self._set_destination(b"//" + target)
                    return b""
                if plain := _PLAIN_TARGET.fullmatch(target):
                    self._set_destination(b"http://" + plain[1])
                    start = b"%b /%b %b" % (method, plain[2].removeprefix(b"/"), version)
                    authority = endpoint(self.host, self.port).removesuffix(":80").encode()
                    others = [header for header in headers if not header.lower().startswith(b"host:")]
                    return _last_head([start, b"Host: " + authority, *others])
        raise Refusal("The proxy takes CONNECT with a host and a port, or a request for a whole http:// URL.", 400)

    def _set_destination(self, url: bytes) -> None:
        host, port = host_and_port(url.decode())
        if port is None:
            raise ValueError(url)
        self.host, self.port = host, port

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        for address in await self.resolve():
            with suppress(OSError):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    streams = await asyncio.open_connection(str(address), self.port)
                self.connected(address)
                return streams
        raise Refusal(f"{self.host} takes no connection on port {self.port}: check the address, or try later.", 502)

    async def _send(self, host: asyncio.StreamWriter) -> None:
        while data := await self._reader.read(_CHUNK_BYTES):
            await self.before_sending()
            host.write(data)
            await host.drain()
        with suppress(OSError):  # the host may have closed first
            host.write_eof()

    async def _receive(self, host: asyncio.StreamReader, request: bytes) -> None:
        if request:
            while _INTERIM.match(head := await host.readuntil(_END_OF_HEAD)):
                self._writer.write(head)
                await self._writer.drain()
            self._writer.write(_last_head(_lines(head)))
        while data := await host.read(_CHUNK_BYTES):
            self._writer.write(data)
            await self._writer.drain()
        self._writer.write_eof()


def _lines(head: bytes) -> list[bytes]:
    return head.removesuffix(_END_OF_HEAD).splitlines() or [b""]


def _last_head(lines: list[bytes]) -> bytes:
    """The head of a message after which the connection closes."""
    kept = [line for line in lines if not line.lower().startswith(_HOP_BY_HOP)]
    return b"\r\n".join([*kept, b"Connection: close"]) + _END_OF_HEAD
