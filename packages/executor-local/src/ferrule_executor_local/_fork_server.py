"""One small Python process, started on first use, that forks each sandbox."""

import atexit
import os
import select
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ferrule.errors import ExecutorError
from ferrule_executor_local._bytecode import compile_what_was_read
from ferrule_executor_local._installation import search_path, worker_environment
from ferrule_executor_local._workspace import Workspace
from ferrule_sandbox import guest_command

_START_SECONDS = 120
_CLOSE_SECONDS = 10


class SocketStream:
    """A sandbox's supervisor, at the other end of a socket."""

    def __init__(self, connection: socket.socket, workspace: Workspace) -> None:
        self.connection = connection
        self._workspace = workspace  # which must not be collected, and so removed, while code can still change it
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def read(self, timeout: float) -> bytes | None:
        return self.connection.recv(1 << 16) if self._poll.poll(timeout * 1000) else None

    def write(self, data: bytes) -> None:
        self.connection.sendall(data, getattr(socket, "MSG_NOSIGNAL", 0))

    def close(self) -> None:
        """Returns when the supervisor has killed and reaped everything below it."""
        with self.connection, suppress(OSError):
            self.connection.settimeout(_CLOSE_SECONDS)
            self.write(b'\n["quit",null]\n')
            while self.connection.recv(1 << 16):
                pass
        compile_what_was_read(self._workspace.root)


class ForkServer:
    """Keeps one sandbox forked ahead, which waits for its settings and has seen nothing else.

    macOS empties a socket that is open only within a message, so the host keeps its copy of the sandbox's end until
    the server says that it has arrived.

    Args:
        preload: Modules that the server imports before its first fork.
        variables: Environment variables for those to read.
    """

    def __init__(self, preload: Sequence[str] = (), variables: Mapping[str, str] | None = None) -> None:
        self._arguments = [os.pathsep.join(search_path()), *preload] if preload else []
        self._variables = dict(variables or {})
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._requests: socket.socket | None = None
        self._spare: socket.socket | None = None
        self._in_flight: socket.socket | None = None
        self._streams: weakref.WeakSet[SocketStream] = weakref.WeakSet()

    def open_sandbox(self, workspace: Workspace) -> SocketStream:
        try:
            with self._lock:
                stream = SocketStream(self._take_spare() or self._fork_afresh(), workspace)
                self._streams.add(stream)
                with suppress(OSError):
                    self._order_spare()
                return stream
        except OSError as error:
            raise ExecutorError(f"The sandbox cannot be started with {sys.executable}: {error}.") from error

    def stop(self) -> None:
        """Sandboxes that are running go on."""
        if self._process:
            self._process.kill()
            self._process.wait()
        self._forget()

    def disown(self) -> None:
        """In a forked child of the host, whose copies of the sockets would keep sandboxes alive after the host."""
        for stream in self._streams:
            stream.connection.close()
        if self._process:
            self._process.returncode = 0  # it is not this process's child
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        for connection in (self._requests, self._spare, self._in_flight):
            if connection:
                connection.close()
        self._process = self._requests = self._spare = self._in_flight = None

    def _take_spare(self) -> socket.socket | None:
        if not (self._spare and self._has_arrived()):
            return None
        spare, self._spare = self._spare, None
        try:
            with suppress(ConnectionError):
                spare.recv(1, socket.MSG_DONTWAIT)
        except BlockingIOError:  # it is silent unless it has failed or died
            return spare
        spare.close()
        return None

    def _fork_afresh(self) -> socket.socket:
        """The server may have died since its last use, so a second attempt starts another."""
        for _ in range(2):
            with suppress(ConnectionError):
                self._order_spare()
            if self._has_arrived() and (connection := self._spare):
                self._spare = None
                return connection
        raise ConnectionError("its fork server ended as it started. Check that this Python runs by itself")

    def _order_spare(self) -> None:
        try:
            requests = self._requests or self._start()
            self._spare, self._in_flight = _socket_pair()
            socket.send_fds(requests, [b"!"], [self._in_flight.fileno()])
        except BaseException:
            self.stop()
            raise

    def _has_arrived(self) -> bool:
        """Waits for the server's receipt. Without one the server is stopped, since a late one would be miscounted."""
        if not (self._requests and self._in_flight):
            return False
        receipt = b""
        try:
            with suppress(ConnectionError):
                receipt = self._requests.recv(1)
        finally:
            self._in_flight.close()
            self._in_flight = None
            if not receipt:
                self.stop()
        return bool(receipt)

    def _start(self) -> socket.socket:
        self._requests, theirs = _socket_pair()
        self._requests.settimeout(_START_SECONDS)
        with theirs:
            self._process = subprocess.Popen(
                [*guest_command("serve_forks"), *self._arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=worker_environment() | self._variables,
                cwd="/",
                start_new_session=True,  # no terminal to type into, and Ctrl-C is the host's to handle
            )
        return self._requests


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
    return pair


def for_this_process(server: ForkServer) -> ForkServer:
    atexit.register(server.stop)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=server.disown)
    return server


FORK_SERVER = for_this_process(ForkServer())
