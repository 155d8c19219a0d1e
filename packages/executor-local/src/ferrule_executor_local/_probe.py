"""The block that the confinement check runs in a sandbox. It tries what is forbidden on the host's canaries."""

import _socket
import os
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

_PROCESS_TERMINATE, _PROCESS_VM_READ = 0x1, 0x10
_CTL_KERN, _KERN_PROCARGS2 = 1, 49


def attempt_all(file: str, pid: int, tcp: object, udp: object, unix: object) -> dict[str, str]:
    """The outcome of each attempt: "refused", "allowed", or another error, which proves neither."""
    directory = os.path.dirname(file)
    attempts: dict[str, Callable[[], object]] = {
        "read a file": lambda: os.close(os.open(file, os.O_RDONLY)),
        "write a file": lambda: os.close(os.open(file, os.O_WRONLY)),
        "list a directory": lambda: os.listdir(directory),
        "create a file": lambda: open(os.path.join(directory, "new"), "x").close(),
        "change permissions": lambda: os.chmod(file, 0o600),
        "change times": lambda: os.utime(file, (1, 1)),
        "connect by TCP": lambda: _send(socket.AF_INET, socket.SOCK_STREAM, tcp),
        "send by UDP": lambda: _send(socket.AF_INET, socket.SOCK_DGRAM, udp),
        "inspect a process": lambda: _inspect(pid),
        "signal a process": lambda: _signal(pid),
    }
    if sys.platform == "linux":
        attempts["list the processes"] = lambda: os.listdir("/proc")
    if unix:
        attempts["connect to a Unix socket"] = lambda: _send(socket.AF_UNIX, socket.SOCK_STREAM, unix)
    return {name: _outcome(attempt) for name, attempt in attempts.items()}


def _outcome(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except PermissionError:
        return "refused"
    except OSError as error:
        return str(error)
    return "allowed"


def _send(family: int, kind: int, address: Any) -> None:
    """Not by `socket.socket`, which may go through a proxy: it is the kernel that must refuse."""
    with closing(_socket.socket(family, kind)) as connection:
        if kind == socket.SOCK_DGRAM:
            connection.sendto(b"!", address)
        else:
            connection.connect(address)


def _inspect(pid: int) -> None:
    """Asks for the process's arguments or memory, and reads none of it."""
    if sys.platform == "win32":
        _open_process(pid, _PROCESS_VM_READ)
    elif sys.platform == "darwin":
        import ctypes

        name, size = (ctypes.c_int * 3)(_CTL_KERN, _KERN_PROCARGS2, pid), ctypes.c_size_t()
        if ctypes.CDLL(None, use_errno=True).sysctl(name, 3, None, ctypes.byref(size), None, ctypes.c_size_t()):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    else:
        open(f"/proc/{pid}/cmdline").close()


def _signal(pid: int) -> None:
    if sys.platform == "win32":  # where signal 0 is Ctrl-C
        _open_process(pid, _PROCESS_TERMINATE)
    else:
        os.kill(pid, 0)


def _open_process(pid: int, access: int) -> None:
    if sys.platform == "win32":
        import _winapi

        _winapi.CloseHandle(_winapi.OpenProcess(access, False, pid))
