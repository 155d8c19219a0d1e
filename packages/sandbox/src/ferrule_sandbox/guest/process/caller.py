"""The thread that waits in a system call for the broker's answer."""

from __future__ import annotations

import fcntl
import os
import struct

CURRENT_DIRECTORY = -100

_STILL_VALID, _ADD_DESCRIPTOR = 0x80082102, 0x40182103
_MAX_PATH = 4096


class Caller:
    def __init__(self, listener: int, request: int, thread: int) -> None:
        self._listener, self._request = listener, request
        self.thread = thread

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def write(self, address: int, data: bytes) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            self._check_still_waiting()
            os.pwrite(memory.fileno(), data, address)

    def name(self, address: int) -> str:
        return os.fsdecode(self.read(address, _MAX_PATH).partition(b"\0")[0])

    def path(self, directory: int, address: int) -> str:
        """Leads to the file that a descriptor and a path name for the caller."""
        proc = f"/proc/{self.thread}"
        start = proc + ("/cwd" if directory == CURRENT_DIRECTORY else f"/fd/{directory}")
        name = self.name(address) if address else ""
        if name.startswith("/proc/self/"):
            name = proc + name.removeprefix("/proc/self")
        return os.path.join(start, name) if address else start

    def open(self, directory: int, address: int, follow: bool) -> int:
        """That file, without any right to its content."""
        target = os.open(self.path(directory, address), os.O_PATH | (0 if follow or not address else os.O_NOFOLLOW))
        try:
            self._check_still_waiting()
        except OSError:
            os.close(target)
            raise
        return target

    def give(self, descriptor: int, flags: int) -> int:
        """Move a descriptor to the caller, who opened it with `flags`. Returns its number there."""
        request = bytearray(struct.pack("Q4I", self._request, 0, descriptor, 0, flags & os.O_CLOEXEC))
        try:
            return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request))
        finally:
            os.close(descriptor)

    def _check_still_waiting(self) -> None:
        """Or its id could belong to another process by now."""
        fcntl.ioctl(self._listener, _STILL_VALID, struct.pack("Q", self._request))
