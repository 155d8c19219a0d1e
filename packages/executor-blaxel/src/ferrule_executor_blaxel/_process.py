"""A process in a Blaxel sandbox, through the SDK's own HTTP client.

The SDK's `stream_logs` gives up after five quiet seconds and mixes keep-alives into lines, and its `write_stdin` opens
a connection for each write.
"""

import json
import time
from base64 import b64decode
from collections.abc import Iterator
from secrets import token_hex
from typing import Any

import httpx

from ferrule_executor_blaxel._sdk import SyncSandboxInstance, settings

_TIMEOUT_SECONDS = 90  # a quiet stream has a keep-alive every 30
_RECONNECT_PAUSES = (0.1, 0.5, 2)


class BlaxelProcess:
    def __init__(self, sandbox: SyncSandboxInstance, client: httpx.Client, command: str) -> None:
        self._client, self._name = client, f"ferrule-{token_hex(4)}"
        # `keep_alive` holds off standby, and would kill the process after ten minutes but for the timeout.
        sandbox.process.exec({"name": self._name, "command": command, "stdin": True, "keep_alive": True, "timeout": 0})

    def write(self, data: bytes) -> None:
        headers = {**settings.headers, "Content-Type": "application/octet-stream"}
        path = f"/process/{self._name}/stdin"
        _check(self._client.post(path, content=data, headers=headers, timeout=_TIMEOUT_SECONDS))

    def exit_code(self) -> int | None:
        """None while it runs."""
        response = self._client.get(f"/process/{self._name}", headers=settings.headers, timeout=_TIMEOUT_SECONDS)
        _check(response)
        state = response.json()
        return None if state["status"] == "running" else int(state["exitCode"])

    def output(self) -> Iterator[bytes]:
        """Goes on over a new connection if one is cut. Each begins with the history, which is skipped."""
        delivered, pauses = 0, iter(_RECONNECT_PAUSES)
        while True:
            position, finished = 0, None
            try:
                for record in self._records():
                    data = _stdout(record)
                    position += len(data)
                    if position > delivered or record["type"] == "keepalive":
                        pauses = iter(_RECONNECT_PAUSES)
                    if position > delivered:
                        yield data[delivered - position :]
                        delivered = position
                finished = self.exit_code()
            except httpx.TransportError:
                pass
            if finished is not None:
                return
            if (pause := next(pauses, None)) is None:
                raise ConnectionError("the stream of output was cut, and could not be opened again")
            time.sleep(pause)

    def _records(self) -> Iterator[dict[str, Any]]:
        headers = {**settings.headers, "Accept": "application/x-ndjson"}
        path = f"/process/{self._name}/logs/stream"
        with self._client.stream("GET", path, headers=headers, timeout=_TIMEOUT_SECONDS) as response:
            _check(response)
            yield from map(json.loads, filter(None, response.iter_lines()))


def _stdout(record: dict[str, Any]) -> bytes:
    kind, data = record["type"], record.get("data", "")
    if kind in ("truncated", "restart", "error"):
        raise ConnectionError(f"part of the output is missing ({f'{kind} {data}'.strip()})")
    if kind != "stdout":
        return b""
    return b64decode(data) if record.get("encoding") == "base64" else str(data).encode()


def _check(response: httpx.Response) -> None:
    if not response.is_success:
        raise ConnectionError(f"HTTP {response.status_code}, {response.read()[:300].decode(errors='replace').strip()}")
