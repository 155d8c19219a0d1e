"""One container's life, and the stream to its worker."""

import logging
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound

from ferrule.errors import ConfigurationError, ExecutorError
from ferrule.utils import printable, truncate_content
from ferrule_sandbox import ChunkStream

LABEL = "ferrule.sandbox"
ENGINE_ERRORS: tuple[type[Exception], ...] = (DockerException, OSError)  # the errors of `requests` are OSErrors
if sys.platform == "win32":
    import pywintypes

    ENGINE_ERRORS += (pywintypes.error,)  # those of a named pipe are not
_STREAM_ERRORS: tuple[type[Exception], ...] = (*ENGINE_ERRORS, RuntimeError)  # a closed named pipe raises that
STILLBORN_SECONDS = 600

_HEADER = struct.Struct(">BxxxL")
_CHUNK_BYTES = 1 << 16
_STDOUT = 1
_KILLED = 137
_ENGINE_SECONDS = 60

# Its standard input ends when the host does.
_REAPER = """\
import sys
sys.stdin.read()
import docker
docker.from_env().api.remove_container(sys.argv[1], v=True, force=True)
"""

_log = logging.getLogger("ferrule.docker")


def connect() -> docker.DockerClient:
    try:
        return docker.from_env(timeout=_ENGINE_SECONDS)
    except ENGINE_ERRORS as error:
        cause = _root_cause(error)
        fix = "start it, or set DOCKER_HOST to an engine that is running"
        if isinstance(cause, PermissionError):
            fix = "add this user to the group 'docker', or use a rootless engine"
        raise ExecutorError(f"Docker cannot be reached ({reason(cause)}): {fix}.") from error


def reason(error: BaseException) -> str:
    text = error.explanation if isinstance(error, APIError) and error.explanation else error
    return printable(truncate_content(str(text).strip(), 2000)).rstrip(".")


def run_attached(client: docker.DockerClient, image: str, settings: dict[str, Any]) -> ChunkStream:
    """Start a container. Closing the stream removes it, and closes the client."""
    try:
        container = _Container(client, client.containers.create(image, **settings).id or "")
    except (AttributeError, TypeError, ValueError) as error:
        raise ConfigurationError(f"container_run_kwargs holds a value that Docker cannot take: {error}") from error
    try:
        container.start()
    except BaseException:
        container.remove()
        raise
    return ChunkStream(container.output(), container.write, container.remove)


class _Container:
    def __init__(self, client: docker.DockerClient, container_id: str) -> None:
        self._client, self._id = client, container_id
        self._is_pipe = client.api.base_url == "http+docker://localnpipe"
        self._attachment: Any = None
        self._socket: Any = None
        self._reaper: subprocess.Popen[bytes] | None = None
        self._exit_code: int | None = None
        self._watcher = threading.Thread(target=self._watch, name="ferrule-docker", daemon=True)

    def start(self) -> None:
        # Attached first, or early output would be lost. Over a plain socket, the SDK returns a wrapper that only reads.
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self._attachment = self._client.api.attach_socket(self._id, params=streams)
        self._socket = getattr(self._attachment, "_sock", self._attachment)
        if self._is_pipe:  # a read that times out there can lose what it has just read
            self._socket.settimeout(None)
        if not self._client.api.inspect_container(self._id)["Config"].get("StdinOnce"):
            self._start_reaper()
        self._watcher.start()
        self._client.api.start(self._id)

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def output(self) -> Iterator[bytes]:
        """Standard output. If the container dies, an error with its last words."""
        said = b""
        for stream, data in self._frames():
            if stream == _STDOUT:
                yield data
            else:
                said = (said + data)[-1000:]
        self._watcher.join(_ENGINE_SECONDS)
        if self._exit_code == _KILLED:
            raise ConnectionError(
                "its container was killed, as happens when memory runs out. Use less, or raise memory_mb"
            )
        words = printable(said.decode(errors="replace").strip())
        raise ConnectionError(f"its container ended: {words}" if words else "its container ended")

    def remove(self) -> None:
        with suppress(*ENGINE_ERRORS):
            _remove_stillborn(self._client)
        try:
            self._client.api.remove_container(self._id, v=True, force=True)
        except ENGINE_ERRORS as error:
            if getattr(error, "status_code", None) not in (404, 409):  # the engine has done it, or is doing it
                _log.warning("Docker did not remove the container %s: %s.", self._id[:12], reason(error))
        if self._socket is not None:
            with suppress(*ENGINE_ERRORS):
                self._socket.shutdown(socket.SHUT_RDWR)
            if self._watcher.is_alive() and threading.current_thread() is not self._watcher:
                self._watcher.join(_ENGINE_SECONDS)
            getattr(self._attachment, "_response", self._attachment).close()
        if self._reaper:
            self._reaper.kill()
            self._reaper.communicate()
        self._client.close()

    def _start_reaper(self) -> None:
        """Podman keeps a container's input open when the host dies, so another process has to remove it then."""
        command, quiet = [sys.executable, "-P", "-c", _REAPER, self._id], subprocess.DEVNULL
        self._reaper = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        )

    def _watch(self) -> None:
        """A container that removes itself cannot be asked afterwards how it ended."""
        with suppress(*ENGINE_ERRORS):
            self._exit_code = self._client.api.wait(self._id, condition="removed")["StatusCode"]

    def _frames(self) -> Iterator[tuple[int, bytes]]:
        """The SDK's reader polls the descriptor, so over TLS it would wait for bytes that have already come."""
        buffer = bytearray()
        while chunk := self._receive():
            buffer += chunk
            while len(buffer) >= _HEADER.size:
                stream, size = _HEADER.unpack_from(buffer)
                if len(buffer) < (end := _HEADER.size + size):
                    break
                yield stream, bytes(buffer[_HEADER.size : end])
                del buffer[:end]

    def _receive(self) -> bytes:
        while True:
            try:
                return _read_pipe(self._socket) if self._is_pipe else bytes(self._socket.recv(_CHUNK_BYTES))
            except TimeoutError:  # the time-out is for writes; a worker may be quiet for as long as it likes
                continue
            except _STREAM_ERRORS:
                return b""


def _read_pipe(pipe: Any) -> bytes:
    """The SDK opens a named pipe for overlapped reads, which its `recv_into` makes and its `recv` does not."""
    chunk = bytearray(_CHUNK_BYTES)
    return bytes(chunk[: pipe.recv_into(chunk)])


def _remove_stillborn(client: docker.DockerClient) -> None:
    """Only a container that has run removes itself, so a host that died while starting one leaves it for the next."""
    for container in client.api.containers(all=True, filters={"label": LABEL, "status": "created"}):
        if container["Created"] < time.time() - STILLBORN_SECONDS:
            with suppress(NotFound):
                client.api.remove_container(container["Id"], v=True)


def _root_cause(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
        if isinstance(error, OSError) and error.errno:
            break
    return error
