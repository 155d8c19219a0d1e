"""The proxy of one sandbox. It listens on no port: connections come down the worker's stream, among its frames."""

from __future__ import annotations

import asyncio
import queue
import socket
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from ferrule.events import NetworkConnection
from ferrule_sandbox._streams import WorkerStream
from ferrule_sandbox.guest.process.tunnel import MAX_CONNECTIONS, Link, Tunnel
from ferrule_sandbox.guest.wire import MAX_FRAME_BYTES, LineBuffer, SerializationError, unpack, verb_of
from ferrule_sandbox.network import Address, AllowList, ProxyConnection, Refusal, endpoint, look_up

_SLICE_SECONDS = 0.05
_STOP_SECONDS = 5
_MAX_BACKLOG_BYTES = 3 * MAX_FRAME_BYTES  # more than a worker that keeps its turns and windows can send
_FRAME_OVERHEAD = 200


@dataclass
class Waiting:
    """A connection that waits for the command's thread. `verdict` gets the `period` that it is good for."""

    host: str
    port: int
    verdict: Future[int] = field(default_factory=Future)


class Gateway:
    """A `WorkerStream` around another. One thread reads that all the time, and a second runs the proxy.

    Attributes:
        news: What `read` has come upon in place of a frame.
        period: Counts the commands that run code. An open connection has to ask again in each.
    """

    def __init__(self, stream: WorkerStream, hosts: list[str]) -> None:
        self.allowed, self.period = AllowList(hosts), 0
        self.news: deque[Waiting | NetworkConnection] = deque()
        self._stream = stream
        self._arrivals: queue.SimpleQueue[bytes | Exception | Waiting | NetworkConnection] = queue.SimpleQueue()
        self._writing, self._counting = threading.Lock(), threading.Lock()
        self._backlog = 0
        self._is_closed = False
        self._loop = asyncio.SelectorEventLoop()
        self._stopped = asyncio.Event()
        self._tunnel = Tunnel(self._send, self._watch)
        self._tasks: set[asyncio.Task[None]] = set()
        self._proxy = threading.Thread(target=self._run_proxy, name="ferrule-proxy", daemon=True)
        self._reader = threading.Thread(target=self._read_stream, name="ferrule-gateway", daemon=True)
        self._proxy.start()
        self._reader.start()

    @property
    def is_open(self) -> bool:
        return self._reader.is_alive()

    def read(self, timeout: float) -> bytes | None:
        try:
            item = self._arrivals.get(timeout=timeout)
        except queue.Empty:
            return b"" if self._is_closed else None
        if isinstance(item, Exception):
            raise item
        if isinstance(item, bytes):
            self._count(item, -1)
            return item
        self.news.append(item)
        return None

    def write(self, data: bytes) -> None:
        with self._writing:
            self._stream.write(data)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stopped.set)
        _join(self._proxy)  # first, since its writes may wait for the reader
        self._is_closed = True
        _join(self._reader)
        self._stream.close()

    def report(self, news: Waiting | NetworkConnection) -> None:
        self._arrivals.put(news)

    def _read_stream(self) -> None:
        buffer = LineBuffer()
        try:
            while not self._is_closed and (chunk := self._stream.read(_SLICE_SECONDS)) != b"":
                buffer.feed(chunk or b"")
                while buffer.lines:
                    self._count(line := buffer.lines.popleft(), 1)
                    if verb_of(line) != b"net":
                        self._arrivals.put(line)
                    elif not self._stopped.is_set():
                        self._loop.call_soon_threadsafe(self._receive, line)
            self._arrivals.put(b"")
        except Exception as error:
            self._arrivals.put(error)

    def _count(self, line: bytes, sign: int) -> None:
        """The reader must never wait, or each side could be left writing to the other."""
        with self._counting:
            self._backlog += sign * (len(line) + _FRAME_OVERHEAD)
        if sign > 0 and self._backlog > _MAX_BACKLOG_BYTES:
            raise ConnectionError("it sent more than the host had asked for")

    # The rest runs on the proxy's thread.

    def _run_proxy(self) -> None:
        async def serve() -> None:
            await self._stopped.wait()
            self._tunnel.reset()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        self._loop.run_until_complete(serve())
        self._loop.close()  # unlike `asyncio.run`, this waits for no look-up

    def _send(self, frame: bytes) -> None:
        if not self._stopped.is_set():
            try:
                self.write(frame)
            except Exception as error:
                self._arrivals.put(error)

    def _watch(self, descriptor: int, read: Callable[[], None] | None, write: Callable[[], None] | None) -> None:
        loop = self._loop
        loop.add_reader(descriptor, read) if read else loop.remove_reader(descriptor)
        loop.add_writer(descriptor, write) if write else loop.remove_writer(descriptor)

    def _receive(self, line: bytes) -> None:
        self._count(line, -1)
        try:
            number, action, value = unpack(line)[1]
            if action != "open":
                self._tunnel.receive(number, action, value)
            elif number in self._tunnel.links or len(self._tunnel.links) > 2 * MAX_CONNECTIONS:
                raise SerializationError("There are too many connections.")
            elif not self._stopped.is_set():
                self._open(number)
        except (OSError, TypeError, ValueError) as error:
            self._arrivals.put(ConnectionError(f"a connection could not be carried ({error})"))

    def _open(self, number: int) -> None:
        outer, inner = socket.socketpair()
        link = Link(self._tunnel, number, outer)

        async def serve() -> None:
            await _Connection(self, link, *await asyncio.open_connection(sock=inner)).serve()

        def tidy(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if task.cancelled():  # perhaps before it began
                self._loop.call_soon(inner.close)

        self._tasks.add(task := self._loop.create_task(serve()))
        task.add_done_callback(tidy)
        link.on_reset = task.cancel


class _Connection(ProxyConnection):
    def __init__(
        self, gateway: Gateway, link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        super().__init__(reader, writer)
        self._gateway, self._link = gateway, link
        self._period: int | None = None  # until it is admitted
        self._address: str | None = None

    async def resolve(self) -> list[Address]:
        await self._ask()
        if self._link.peer_has_ended:  # its request must not take effect after the code has seen it fail
            raise Refusal(f"The code gave up its connection to {endpoint(self.host, self.port)} before it was made.")
        found = await asyncio.to_thread(look_up, self.host, self.port)
        return self._gateway.allowed.permitted(self.host, self.port, found)

    async def refuse(self, refusal: Refusal) -> None:
        if self._period is not None:  # the command's thread reports its own refusals
            self._gateway.report(NetworkConnection(self.host, self.port, error=str(refusal)))
        await super().refuse(refusal)

    def connected(self, address: Address) -> None:
        self._address = str(address)
        self._gateway.report(NetworkConnection(self.host, self.port, self._address))

    async def before_sending(self) -> None:
        if self._period != self._gateway.period:
            await self._ask()
            self._gateway.report(NetworkConnection(self.host, self.port, self._address))

    def broke(self) -> None:
        self._link.reset()
        super().broke()

    async def _ask(self) -> None:
        self._gateway.report(waiting := Waiting(self.host, self.port))
        self._period = await asyncio.wrap_future(waiting.verdict)


def _join(thread: threading.Thread) -> None:
    with suppress(RuntimeError):  # a collection may close the gateway on that very thread
        thread.join(_STOP_SECONDS)
