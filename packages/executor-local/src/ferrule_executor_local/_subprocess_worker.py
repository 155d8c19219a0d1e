"""A worker for systems without `fork`. It has no supervisor, so this stream does a supervisor's work."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from functools import partial
from io import BufferedReader, BufferedWriter
from typing import cast

from ferrule.errors import ExecutorError
from ferrule_executor_local._installation import worker_environment
from ferrule_executor_local._windows_job import WindowsJob
from ferrule_executor_local._workspace import Workspace
from ferrule_sandbox import ChunkStream, Prints, guest_command
from ferrule_sandbox.supervision import CHUNK_BYTES, LineBuffer, Quota, death_report, pack, unpack, verb_of

_CHECK_SECONDS = 0.2


class SubprocessWorker:
    """Prints go to a file, where they are complete by the time that the result arrives."""

    def __init__(self, workspace: Workspace, memory_mb: int, disk_mb: int, max_processes: int, prints: int) -> None:
        self._workspace = workspace  # which must not be collected, and so removed, while code can still change it
        self._job_limits, self._print_limit = (memory_mb, max_processes), prints
        self._job: WindowsJob | None = None
        self._quota = Quota([workspace.root], disk_mb)
        self._next_check = 0.0
        self._lines = LineBuffer()
        self._frames: deque[bytes] = deque()
        path = os.path.join(workspace.root, "prints")
        try:
            with open(path, "wb") as sink:
                self._process = subprocess.Popen(
                    guest_command("serve_alone"),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=sink,
                    env=worker_environment(),
                    start_new_session=True,
                )
        except OSError as error:
            raise ExecutorError(f"The sandbox cannot be started with {sys.executable}: {error}.") from error
        self._printed = open(path, "rb", buffering=0)  # noqa: SIM115
        self._stdin, stdout = cast(BufferedWriter, self._process.stdin), cast(BufferedReader, self._process.stdout)
        self._output = ChunkStream(iter(partial(stdout.read1, CHUNK_BYTES), b""), self._stdin.write, stdout.close)

    def read(self, timeout: float) -> bytes | None:
        if not self._frames and time.monotonic() > self._next_check:
            if excess := self._quota.excess():
                self._stop("stopped", excess)
            self._next_check = time.monotonic() + _CHECK_SECONDS
        if not self._frames and (chunk := self._output.read(timeout)) is not None:
            self._lines.feed(chunk)
            while self._lines.lines:
                self._pass_on(self._lines.lines.popleft())
            if not chunk:
                self._stop("stopped")
                self._frames.append(b"")
        return self._frames.popleft() if self._frames else None

    def write(self, data: bytes) -> None:
        if verb_of(data) == b"abort":
            self._stop("aborted")
        else:
            self._stdin.write(data)
            self._stdin.flush()

    def close(self) -> None:
        self._kill()
        for stream in (self._stdin, self._output, self._printed):
            with suppress(OSError):
                stream.close()

    def _pass_on(self, line: bytes) -> None:
        verb = verb_of(line)
        if verb == b"stop":
            self._stop("stopped", str(unpack(line)[1]))
            return
        if verb == b"started" and sys.platform == "win32" and not self._job:  # no code has run yet, so the id is true
            self._job = WindowsJob(unpack(line)[1]["pid"], *self._job_limits)
        self._frames.append(pack("logs", self._logs()) + line if verb == b"result" else line)

    def _stop(self, verb: str, reason: str | None = None) -> None:
        self._kill()
        reason = reason or death_report(self._process.returncode)
        self._frames.append(pack(verb, {"reason": reason, "logs": self._logs(), "kept": False}))

    def _kill(self) -> None:
        if self._job:
            self._job.close()
        if sys.platform != "win32" and self._process.returncode is None:  # it is not reaped, so its id is still its own
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def _logs(self) -> str:
        prints = Prints(self._print_limit)
        unread = os.fstat(self._printed.fileno()).st_size - self._printed.tell()
        for _ in range(0, unread, 1 << 20):
            prints.feed(self._printed.read(1 << 20))
        return prints.text()
