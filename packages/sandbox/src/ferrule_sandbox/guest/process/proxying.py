"""Leads the code's connections to the proxy. This is for convenience: the kernel closes every other way."""

from __future__ import annotations

import _socket
import errno
import os
import socket
from contextlib import suppress
from typing import Any

PROXY = ("127.0.0.1", 61080)  # above the ports that Linux gives out by itself

_real_getaddrinfo = socket.getaddrinfo


def proxy_for(family: int) -> tuple[str, int]:
    return (f"::ffff:{PROXY[0]}", PROXY[1]) if family == socket.AF_INET6 else PROXY


def use_proxy() -> None:
    """Programs and most HTTP libraries read the variables. Other Python code is led there by `socket` itself."""
    url = "http://{}:{}".format(*PROXY)
    os.environ.update(dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), url))
    os.environ.update(NO_PROXY="", no_proxy="")
    socket.getaddrinfo = _getaddrinfo
    socket.socket.connect, socket.socket.connect_ex = _connect, _connect_ex  # type: ignore[method-assign, assignment]


def _getaddrinfo(host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0) -> Any:
    """Only the proxy looks names up, so a name stands in for its address."""
    with suppress(socket.gaierror):
        return _real_getaddrinfo(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)
    found = _real_getaddrinfo(None, port or 0, family or socket.AF_INET, type, proto, flags)
    return [(*kind, (_text(host), *place[1:])) for *kind, place in found]


def _connect(self: socket.socket, address: Any) -> None:
    is_tcp = self.family in (socket.AF_INET, socket.AF_INET6) and self.type == socket.SOCK_STREAM
    if not (is_tcp and isinstance(address, tuple)) or address[:2] == PROXY:
        _socket.socket.connect(self, address)
        return
    host, timeout = _text(address[0]), self.gettimeout()
    target = f"[{host}]" if ":" in host else host
    self.settimeout(timeout or None)  # an event loop could not wait for the proxy's answer
    try:
        _socket.socket.connect(self, proxy_for(self.family))
        _socket.socket.sendall(self, f"CONNECT {target}:{address[1]:d} HTTP/1.1\r\n\r\n".encode())
        _, status, reason = _read_head(self).splitlines()[0].split(" ", 2)
    finally:
        self.settimeout(timeout)
    if status != "200":
        raise OSError(errno.EACCES if status == "403" else errno.ECONNREFUSED, reason)


def _connect_ex(self: socket.socket, address: Any) -> int:
    try:
        _connect(self, address)
    except OSError as error:
        return error.errno or errno.EAGAIN
    return 0


def _read_head(connection: socket.socket) -> str:
    head = bytearray()
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := _socket.socket.recv(connection, 1)):  # what follows is the host's
            raise ConnectionResetError(errno.ECONNRESET, "The proxy closed the connection")
        head += byte
    return head.decode("latin-1")


def _text(host: Any) -> str:
    return host.decode() if isinstance(host, bytes) else str(host)
