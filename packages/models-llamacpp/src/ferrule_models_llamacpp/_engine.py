"""llama.cpp in a child process, where it can be stopped at any moment and where its crash is only an error."""

import json
import os
import re
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ferrule.errors import ConfigurationError, ModelError
from ferrule.utils import printable

_WORKER = Path(__file__).with_name("_worker.py")
_LOG_PREFIX = re.compile(r"^[\d.]+ [A-Z] +")


class Engine:
    """One loaded model. It serves one request at a time; only `stop` may be called from another thread."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(_WORKER)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C ends the request, not the model
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        self._owner = os.getpid()
        weakref.finalize(self, _release, self._owner, self._process, self._input, self._output, self._log)

    @property
    def running(self) -> bool:
        """False in a forked copy too, which must not share the parent's pipes."""
        return self._owner == os.getpid() and self._process.poll() is None

    def load(self, path: Path, settings: Mapping[str, Any]) -> None:
        try:
            if problem := self._exchange({"path": str(path), "settings": settings}):
                raise ConfigurationError(problem)
        except BaseException:
            self.stop()
            raise

    def chat(self, body: Mapping[str, Any], on_chunk: Callable[[dict[str, Any]], bool]) -> None:
        """Pass on each chunk of the reply. Generation stops when `on_chunk` returns True or raises."""
        chunk = self._exchange(body)
        try:
            while chunk is not None:
                stop = on_chunk(chunk)
                chunk = None  # if the exchange fails, there is no one left to tell
                chunk = self._exchange(stop)
        finally:
            while chunk is not None:
                chunk = self._exchange(True)

    def stop(self) -> None:
        _release(self._owner, self._process)

    def _exchange(self, message: object) -> Any:
        try:
            line = json.dumps(message, allow_nan=False).encode() + b"\n"
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"llama.cpp's settings and parameters must be JSON values: {error}.") from error
        with suppress(OSError):  # a dead process is reported below
            self._input.write(line)
            self._input.flush()
        if not (answer := self._output.readline()).endswith(b"\n"):
            raise ModelError(f"llama.cpp stopped: {self._cause_of_exit()}.")
        return json.loads(answer)

    def _cause_of_exit(self) -> str:
        if (status := self._process.wait()) < 0:
            return f"signal {-status} ended it, which often means too little memory; try a smaller n_ctx or model"
        self._log.seek(0)
        lines = self._log.read(4096).decode(errors="replace").strip().splitlines()
        return printable(_LOG_PREFIX.sub("", lines[0])).rstrip(".") if lines else f"its exit status is {status}"


def _release(owner: int, process: subprocess.Popen[bytes], *files: IO[bytes]) -> None:
    if os.getpid() != owner:
        return
    process.kill()
    process.wait()
    for file in files:
        with suppress(OSError):
            file.close()


def default_threads() -> int:
    """About one thread for each physical core that this process may use: llama.cpp slows badly with more."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = max(min(count, 4), count // 2)
    with suppress(OSError, ValueError):  # no container limit
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, max(1, quota // period))
    return count
