"""Carries TCP connections between the sandbox and the host, in "net" frames that need not wait for a turn.

A frame's body is `[number, action, value]`. Each side runs the same code, over sockets of its own.
"""

from __future__ import annotations

import socket
import struct
from binascii import a2b_base64, b2a_base64
from contextlib import suppress
from typing import Any, Callable, Optional

from ..wire import CHUNK_BYTES, SerializationError, pack

MAX_CONNECTIONS = 128
WINDOW_BYTES = 1 << 18  # what a side may send before the other has passed it on

# A descriptor, and what to call when it can be read and when it can be written. None stops that.
Watch = Callable[[int, Optional[Callable[[], None]], Optional[Callable[[], None]]], None]


class Link:
    """One connection. Each direction ends by itself, as in TCP."""

    def __init__(self, tunnel: Tunnel, number: int, connection: socket.socket) -> None:
        self._tunnel, self._number, self._socket = tunnel, number, connection
        self.peer_has_ended = False
        self.on_reset: Callable[[], object] = lambda: None
        self._unwritten = bytearray()
        self._credit = WINDOW_BYTES
        self._is_reading = self._is_writing = True
        connection.setblocking(False)
        tunnel.links[number] = self
        self._carry_on()

    def receive(self, action: str, value: Any) -> None:
        if action == "data" and len(self._unwritten) < WINDOW_BYTES:
            self._unwritten += a2b_base64(value)
            self._write()
        elif action == "written":
            self._credit = min(self._credit + value, WINDOW_BYTES)
            self._carry_on()
        elif action == "end":
            self.peer_has_ended = True
            self._write()
        elif action == "reset":
            self._abort()
        else:
            raise SerializationError("The frame does not belong to a connection.")

    def reset(self) -> None:
        """Break the connection, so that neither end takes what it has got for the whole."""
        if self._number in self._tunnel.links:
            self._tell("reset")
            self._abort()

    def _tell(self, action: str, value: Any = None) -> None:
        self._tunnel.send(pack("net", [self._number, action, value]))

    def _read(self) -> None:
        try:
            data = self._socket.recv(min(self._credit, CHUNK_BYTES))
        except BlockingIOError:
            return
        except OSError:
            self.reset()
            return
        self._credit -= len(data)
        self._is_reading = bool(data)
        self._tell("data" if data else "end", b2a_base64(data, newline=False).decode())
        self._carry_on()

    def _write(self) -> None:
        try:
            count = self._socket.send(self._unwritten) if self._unwritten else 0
        except BlockingIOError:
            count = 0
        except OSError:
            self.reset()
            return
        if count:
            del self._unwritten[:count]
            self._tell("written", count)
        if self.peer_has_ended and not self._unwritten:
            self._is_writing = False
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        self._carry_on()

    def _carry_on(self) -> None:
        if self._is_reading or self._is_writing:
            read = self._read if self._is_reading and self._credit > 0 else None
            self._tunnel.watch(self._socket.fileno(), read, self._write if self._unwritten else None)
        else:
            self._close()

    def _abort(self) -> None:
        with suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._close()
        self.on_reset()

    def _close(self) -> None:
        self._tunnel.watch(self._socket.fileno(), None, None)
        self._socket.close()
        del self._tunnel.links[self._number]


class Tunnel:
    def __init__(self, send: Callable[[bytes], object], watch: Watch) -> None:
        self.send, self.watch = send, watch
        self.links: dict[int, Link] = {}
        self._count = 0

    def open(self, connection: socket.socket) -> None:
        """In the sandbox. The host answers "open" with a `Link` of its own."""
        self._count += 1
        self.send(pack("net", [self._count, "open", None]))
        Link(self, self._count, connection)

    def receive(self, number: int, action: str, value: Any) -> None:
        if link := self.links.get(number):  # or it has just been closed on this side
            link.receive(action, value)

    def reset(self) -> None:
        for link in list(self.links.values()):
            link.reset()
