"""The fork server, under the rules of macOS's kernel and frameworks."""

import os
import socket
import struct
import sys

import psutil
import pytest

from ferrule.errors import ExecutorError, InterpreterError
from ferrule_executor_local import LocalPythonExecutor

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork server without fork"),
    pytest.mark.filterwarnings("ignore:This system cannot"),
]

SLOW_TO_RECEIVE = """
import socket, time
receive = socket.recv_fds
socket.recv_fds = lambda sock, size, count: (time.sleep(0.1 * (size == 1)), receive(sock, size, count))[1]
"""
DIES_AT_ITS_SECOND_REQUEST = """
import os, select, socket
receive, requests = socket.recv_fds, []
def recv_fds(sock, size, count):
    if size == 1 and 1 in requests:
        select.select([sock], [], [])
        os._exit(1)
    requests.append(size)
    return receive(sock, size, count)
socket.recv_fds = recv_fds
"""
AS_ON_MACOS = """
import ctypes
from _ferrule_guest import threads
threads.sys = types.SimpleNamespace(platform="darwin", modules=sys.modules)
ctypes.CDLL.pthread_is_threaded_np = lambda self: 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="emulates macOS by asking Linux what is unread")
def test_a_socket_is_not_closed_while_it_is_in_flight(fork_server, sandbox, monkeypatch):
    """XNU flushes a socket whose only reference is in a message, which leaves it as `SHUT_RD` does."""
    import fcntl
    import termios

    carriers, send, close = {}, socket.send_fds, socket.socket.close

    def send_fds(carrier, buffers, descriptors):
        carriers.clear()
        carriers[descriptors[0]] = carrier
        return send(carrier, buffers, descriptors)

    def close_and_collect(self):
        carrier = carriers.pop(self.fileno(), None)
        if carrier and carrier.fileno() >= 0 and struct.unpack("i", fcntl.ioctl(carrier, termios.TIOCOUTQ, b"1234"))[0]:
            self.shutdown(socket.SHUT_RD)
        close(self)

    fork_server(SLOW_TO_RECEIVE)
    monkeypatch.setattr(socket, "send_fds", send_fds)
    monkeypatch.setattr(socket.socket, "close", close_and_collect)
    assert [sandbox()(f"{n} + 1").output for n in range(3)] == [1, 2, 3]


def test_what_is_forked_has_no_threads_and_has_used_no_framework(fork_server, sandbox):
    """On macOS, a child of a process with either crashes when it calls a framework."""
    server = fork_server()
    loaded = set(sandbox()("import sys\nlist(sys.modules)").output)
    assert loaded.isdisjoint({"_scproxy", "_sqlite3", "_ssl", "_tkinter", "_uuid", "numpy", "urllib.request"})
    process = psutil.Process(server._process.pid)
    assert {each.num_threads() for each in (process, *process.children())} == {1}


@pytest.mark.skipif(sys.platform != "linux", reason="emulates macOS")
def test_on_macos_a_killed_block_is_undone_in_a_fresh_worker_once_a_framework_is_in_use(fork_server, sandbox):
    fork_server(AS_ON_MACOS)
    executor = sandbox()
    executor("import os, sys\nkept = [1]")
    for framework, is_forked in (("none", True), ("_scproxy", False)):
        executor(f"sys.modules[{framework!r}] = os")
        with pytest.raises(InterpreterError, match="as they were"):
            executor("kept.append(2)\nos._exit(1)")
        assert executor(f"kept, {framework!r} in sys.modules").output == ([1], is_forked)


def test_a_server_that_has_died_is_replaced(fork_server, sandbox):
    server = fork_server(DIES_AT_ITS_SECOND_REQUEST)  # with the next sandbox's socket still on its way
    for n in range(3):
        assert sandbox()(f"{n}").output == n
        assert server._process.wait(60) == 1


def test_a_server_that_cannot_start_is_an_error_at_once(fork_server):
    fork_server("sys.exit()")
    executor = LocalPythonExecutor()
    assert not executor.confined
    with executor, pytest.raises(ExecutorError, match="fork server ended as it started"):
        executor("1")
