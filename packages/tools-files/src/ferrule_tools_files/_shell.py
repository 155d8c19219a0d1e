"""Runs a shell command. This text is run in the sandbox, so it imports only the standard library."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

HEAD_BYTES = 4_000
TAIL_BYTES = 12_000  # a failure is usually explained at the end


def run_shell(command: str, timeout: float | None = None) -> str:
    if timeout is not None and timeout <= 0:
        raise ValueError("`timeout` must be more than 0 seconds.")
    process = subprocess.Popen(
        command,
        shell=True,
        executable=shutil.which("bash") if os.name == "posix" else None,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=True,
    )
    output = _Output()
    reader = threading.Thread(target=output.collect, args=(process.stdout,), daemon=True)
    reader.start()
    try:
        ending = f"[Exit status {process.wait(timeout)}.]"
    except subprocess.TimeoutExpired:
        ending = f"[Stopped at its timeout of {timeout:g} s.]"
    finally:
        _kill_group(process)
        reader.join(1)  # a daemon that left the group may hold the pipe open for good
    return f"{output.text()}\n{ending}".lstrip("\n")


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class _Output:
    """Keeps the start and the end of a stream."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._size = 0

    def collect(self, stream: IO[bytes]) -> None:
        with stream:
            while data := stream.read(1 << 16):
                self._size += len(data)
                self._kept += data
                del self._kept[HEAD_BYTES:-TAIL_BYTES]

    def text(self) -> str:
        dropped = self._size - len(self._kept)
        gap = f"\n[{dropped} bytes are left out here.]\n".encode() if dropped else b""
        return (self._kept[:HEAD_BYTES] + gap + self._kept[HEAD_BYTES:]).decode(errors="replace").rstrip("\n")
