"""The supervisor's end of the code's connections under an allow-list. They all lead to the host's proxy."""

from __future__ import annotations

import errno
import os
import socket
import struct
from contextlib import suppress

from .caller import Caller
from .proxying import PROXY, proxy_for
from .tunnel import MAX_CONNECTIONS, Tunnel

_KIND = 0xF
_MAX_UNCONNECTED = 256
_ACCEPT_SECONDS = 1
_TOO_MANY = b"HTTP/1.1 503 Code may have %d connections open: close some.\r\nContent-Length: 0\r\n\r\n"


class Sockets:
    def __init__(self, tunnel: Tunnel) -> None:
        self.tunnel = tunnel
        self._unconnected: dict[int, socket.socket] = {}  # by inode

    def listen(self) -> None:
        """In a container that has no network, whose loopback nobody else can reach."""
        listener = socket.create_server(PROXY, backlog=MAX_CONNECTIONS)
        listener.setblocking(False)

        def accept() -> None:
            with suppress(OSError):
                self._carry(listener.accept()[0])

        self.tunnel.watch(listener.fileno(), accept, None)

    def make(self, caller: Caller, family: int, kind: int, protocol: int) -> int:
        """Answers `socket`. A copy is kept until it is connected, since only the supervisor may do that."""
        is_tcp = kind & _KIND == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
        if not (is_tcp and family in (socket.AF_INET, socket.AF_INET6)):
            raise OSError(errno.EPERM, "")
        if len(self._unconnected) >= _MAX_UNCONNECTED:  # nothing says when the code has closed one
            self._unconnected.pop(next(iter(self._unconnected))).close()
        made = socket.socket(family)
        os.set_blocking(made.fileno(), not kind & socket.SOCK_NONBLOCK)
        self._unconnected[os.fstat(made.fileno()).st_ino] = made
        return caller.give(os.dup(made.fileno()), kind)

    def connect(self, caller: Caller, descriptor: int, address: int) -> int:
        """Answers `connect`. The call never goes on in the kernel, so changing its address afterwards does nothing."""
        if _destination(caller, address) not in (PROXY, proxy_for(socket.AF_INET6)):
            raise OSError(errno.EPERM, "")
        if not (theirs := self._unconnected.pop(os.stat(caller.path(descriptor, 0)).st_ino, None)):
            raise OSError(errno.EISCONN, "")
        # The port is open only for this moment, and whoever else gets in is turned away.
        with theirs, socket.create_server((PROXY[0], 0)) as listener:
            listener.settimeout(_ACCEPT_SECONDS)
            status = theirs.connect_ex((proxy_for(theirs.family)[0], listener.getsockname()[1]))
            if status not in (0, errno.EINPROGRESS):
                raise OSError(status, "")
            while True:
                ours, peer = listener.accept()
                if peer == (PROXY[0], theirs.getsockname()[1]):
                    self._carry(ours)
                    return 0
                ours.close()

    def forget_unconnected(self) -> None:
        while self._unconnected:
            self._unconnected.popitem()[1].close()

    def _carry(self, connection: socket.socket) -> None:
        if len(self.tunnel.links) < MAX_CONNECTIONS:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.tunnel.open(connection)
        else:
            with connection:
                connection.send(_TOO_MANY % MAX_CONNECTIONS)


def _destination(caller: Caller, address: int) -> tuple[str, int] | None:
    (family,) = struct.unpack("H", caller.read(address, 2))
    if not (layout := {socket.AF_INET: ">2xH4s", socket.AF_INET6: ">2xH4x16s"}.get(family)):
        return None
    port, host = struct.unpack(layout, caller.read(address, struct.calcsize(layout)))
    return socket.inet_ntop(family, host), port
