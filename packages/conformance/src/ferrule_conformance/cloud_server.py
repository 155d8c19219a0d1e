"""A loopback stand-in for a sandbox cloud. Its sandboxes are real processes on this machine, and confine nothing."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

__all__ = ["KEY", "CloudServer", "Handler", "HttpCloudServer", "Machine", "Program", "Refused"]

KEY = "stand-in-key-0123456789"

_PATIENCE = 60
_QUIET_SECONDS = 0.2


class Refused(Exception):
    """The cloud turns a request down, for a `reason` of "key", "quota" or "image"."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Program:
    """A process in a sandbox, with all that it has written."""

    def __init__(self, machine: "Machine", command: Sequence[str], environment: dict[str, str]) -> None:
        self.machine, self.had_network, self.could_reach = machine, machine.has_network, machine.allowed_hosts
        self.output = bytearray()
        self.exit_code: int | None = None
        self._changed = threading.Condition()
        self._process: Any = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            cwd=machine.folder,
            bufsize=0,
        )
        threading.Thread(target=self._collect, daemon=True).start()

    def write(self, data: bytes) -> None:
        """Raises `BrokenPipeError` if the process has ended."""
        if (fatal := self.machine.cloud.killed_by) and fatal in data:
            self._process.kill()
            return
        try:
            unsent = memoryview(data)
            while unsent:
                unsent = unsent[self._process.stdin.write(unsent) :]
        except ValueError as error:
            raise BrokenPipeError from error

    def chunks(self, offset: int = 0) -> Iterator[bytes]:
        """The output in random pieces, and an empty one for each quiet spell. A cut raises `ConnectionError`."""
        sizes, cuts = random.Random(offset), self.machine.cuts
        while True:
            with self._changed:
                if len(self.output) == offset and self.exit_code is None:
                    self._changed.wait(_QUIET_SECONDS)
                chunk = bytes(self.output[offset : offset + sizes.choice((1, 7, 100, 5000, 60_000, 60_000))])
                finished = self.exit_code is not None
            if self.machine.cuts != cuts or not self.machine.is_alive:
                raise ConnectionAbortedError
            if finished and not chunk:
                return
            offset += len(chunk)
            self.machine.quiet_spells += not chunk
            yield chunk

    def wait(self) -> int:
        with self._changed:
            self._changed.wait_for(lambda: self.exit_code is not None)
            return self.exit_code or 0

    def stop(self) -> None:
        self._process.terminate()
        self._process.stdin.close()
        self._process.wait(_PATIENCE)

    def _collect(self) -> None:
        with self._process.stdout as stdout:
            while data := stdout.read(1 << 16):
                with self._changed:
                    self.output += data
                    self._changed.notify_all()
        code = self._process.wait()
        with self._changed:
            self.exit_code = code if code >= 0 else 128 - code
            self._changed.notify_all()


class Machine:
    """A sandbox. `request` is what the SDK sent, and `deadlines` the times at which it was in turn due to end.

    If it does not have the network, the vendor's rules may still leave it `allowed_hosts`.
    """

    def __init__(self, cloud: "CloudServer", name: str, request: Any, has_network: bool) -> None:
        self.cloud, self.name, self.request, self.has_network = cloud, name, request, has_network
        self.allowed_hosts: list[str] = []
        self.created = time.monotonic()
        self.deadlines: list[float] = []
        self.programs: list[Program] = []
        self.is_alive = True
        self.was_deleted = False
        self.cuts = self.quiet_spells = 0
        self.folder = Path(tempfile.mkdtemp(prefix="machine-"))
        self._lock = threading.Lock()
        (self.folder / "bin").mkdir()
        for program in ("sh", "env", "timeout"):
            (self.folder / "bin" / program).symlink_to(shutil.which(program) or program)

    def live_for(self, seconds: float) -> None:
        self.deadlines.append(time.monotonic() + seconds)

    def start(self, command: Sequence[str], building: bool = False) -> Program:
        """pip finds the cloud's `wheels` while the network is on or the image is being built, and nothing else ever."""
        packages = str(self.folder / "packages")
        path = [str(self.folder / "bin")]
        if self.cloud.has_python:
            path.append(os.path.dirname(sys.executable))
        environment = {"PATH": os.pathsep.join(path), "HOME": str(self.folder), "TMPDIR": str(self.folder)}
        environment |= {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_NO_DEPS": "1",  # or pip would check all that is installed here
            "PIP_TARGET": packages,
            "PYTHONPATH": packages,
        }
        if self.cloud.wheels and (self.has_network or building):
            environment["PIP_FIND_LINKS"] = str(self.cloud.wheels)
        with self._lock:
            if not self.is_alive:
                raise ConnectionAbortedError
            self.programs.append(Program(self, command, environment))
            return self.programs[-1]

    def cut_streams(self) -> None:
        """Drop the connections that carry output, as a gateway may."""
        self.cuts += 1

    def delete(self) -> None:
        self.end()
        self.was_deleted = True

    def end(self) -> None:
        """As at its deadline."""
        with self._lock:
            self.is_alive = False
            for program in self.programs:
                program.stop()
            shutil.rmtree(self.folder, ignore_errors=True)


class CloudServer:
    """A subclass speaks one vendor's protocol. Use it in a `with` block.

    Attributes:
        refusal: "quota" or "image", to refuse every new sandbox.
        has_python: Whether the image has `python3`.
        is_faulty: Commands cannot be started.
        killed_by: A process is killed, as for want of memory, when it is sent these bytes.
        wheels: The directory that stands in for the package index.
    """

    key_variable: str
    url: str

    def __init__(self) -> None:
        self.machines: list[Machine] = []
        self.reset()

    def environment(self) -> dict[str, str]:
        """The variables that give the SDK its key, and this server's address."""
        raise NotImplementedError

    def prelude(self) -> str:
        """Python that points the SDK at this server, where variables alone do not."""
        return ""

    def reset(self) -> None:
        for machine in self.machines:
            machine.end()
        self.machines = []
        self.refusal: str | None = None
        self.has_python, self.is_faulty = True, False
        self.killed_by: bytes | None = None
        self.wheels: Path | None = None

    def check_key(self, key: str | None) -> None:
        if key != KEY:
            raise Refused("key", f"The key {key} is not known")

    def create(self, request: Any, has_network: bool, name: str | None = None) -> Machine:
        if self.refusal:
            raise Refused(self.refusal, {"quota": "Too many sandboxes", "image": "No such image"}[self.refusal])
        self.machines.append(machine := Machine(self, name or os.urandom(8).hex(), request, has_network))
        return machine

    def find(self, name: str | None) -> Machine | None:
        return next((machine for machine in self.machines if machine.name == name and machine.is_alive), None)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError("The stand-in never came to the expected state.")
            time.sleep(0.02)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.reset()


class Handler(BaseHTTPRequestHandler):
    """One HTTP request to an `HttpCloudServer`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "_Server"
    body: bytes

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.body = self._read_body()
        self.server.cloud.answer(self)

    do_DELETE = do_POST = do_PUT = do_GET

    def reply(self, status: int, body: Any = None) -> None:
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, content_type: str, pieces: Iterator[bytes]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Stay silent."""

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return bytes(body)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64
    cloud: "HttpCloudServer"


class HttpCloudServer(CloudServer):
    """For a vendor that speaks HTTP/1.1. A subclass implements `answer`."""

    def answer(self, request: Handler) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._http = _Server(("127.0.0.1", 0), Handler)
        self._http.cloud = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        self._http.shutdown()
        self._http.server_close()
