"""Opens the SDK's transport to one server, and keeps what would explain its failure."""

import logging
import os
import re
import shutil
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TextIO

import httpx2
from mcp import StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from ferrule.utils import printable
from ferrule_tools_mcp._exchange import current_exchange
from ferrule_tools_mcp._oauth import oauth_for
from ferrule_tools_mcp._settings import Remote, ServerSettings

MAX_EVENT_BYTES = 64 * 2**20

# The SDK makes the server a process group, but ends the group only if the server outstays its welcome. The children of
# one that exits would live on and hold its pipes open, hiding its death. This shell ends them.
_RUN_THEN_END_GROUP = '"$@"; kill -s KILL -- -$$'
# The protocol asks for HTTP 404 when a session is gone, but many servers answer 400 with words such as these.
_NO_SESSION = re.compile(
    r"(?i)session[- _]?id|(no valid|invalid|unknown) session|session (not found|expired)|not initialized"
)

logger = logging.getLogger("ferrule.mcp")
# Where logging is not set up, the SDK would print a traceback for a server's banner, or for a failure that we raise.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class Transport:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._last_lines: deque[str] = deque(maxlen=5)
        self._refusal = ""
        self._tokens: deque[str] = deque(maxlen=16)
        self.has_expired = False

    def redact(self, text: str) -> str:
        """The text without the server's secrets, among them the tokens that it was sent."""
        return self._settings.redact(text, list(self._tokens))

    @property
    def clue(self) -> str:
        """A sentence, with a leading space, on the server's last words; empty if it had none."""
        return f" Its last output: {' | '.join(self._last_lines)}" if self._last_lines else self._refusal

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        target = self._settings.target
        async with AsyncExitStack() as stack:
            if not isinstance(target, Remote):
                streams = stdio_client(_supervised(target), stack.enter_context(self._error_log()))
            elif target.sse:
                streams = sse_client(
                    target.url,
                    httpx_client_factory=lambda *_, **__: self._http(target),
                    max_sse_event_size=MAX_EVENT_BYTES,
                )
            else:
                http = await stack.enter_async_context(self._http(target))
                streams = streamable_http_client(
                    target.url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES, keep_open_on_network_error=True
                )
            yield await stack.enter_async_context(streams)

    def _http(self, target: Remote) -> httpx2.AsyncClient:
        # No read timeout: calls have their own deadline, and an event stream may be quiet for hours.
        return httpx2.AsyncClient(
            headers=target.headers,
            auth=oauth_for(self._settings.label, target.url, target.oauth) if target.oauth else target.auth,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"request": [self._note_request], "response": [partial(self._note_response, target)]},
        )

    async def _note_request(self, request: httpx2.Request) -> None:
        if (token := request.headers.get("authorization", "").rpartition(" ")[2]) not in self._tokens:
            self._tokens.append(token)
        if request.method == "POST" and (exchange := current_exchange.get()):
            exchange.posts += 1

    async def _note_response(self, target: Remote, response: httpx2.Response) -> None:
        self._refusal = "" if response.is_success else _advice(target, response)
        if response.request.method != "POST":
            return
        has_expired = await _ends_session(target, response)
        self.has_expired |= has_expired
        if exchange := current_exchange.get():
            if has_expired or response.is_redirect or response.status_code == 401:
                exchange.posts -= 1
            if has_expired and target.sse:  # the SDK would wait for an answer on the event stream
                exchange.result.cancel()

    @contextmanager
    def _error_log(self) -> Iterator[TextIO]:
        """A real pipe, which `sys.stderr` is not in a notebook."""
        source, sink = os.pipe()
        reader = threading.Thread(target=self._read_log, args=(source,), name="ferrule-mcp-log", daemon=True)
        reader.start()
        try:
            with open(sink, "w") as log:
                yield log
        finally:
            reader.join(1)

    def _read_log(self, source: int) -> None:
        with open(source, encoding="utf-8", errors="replace") as log:
            while raw := log.readline(10_000):
                if line := printable(self._settings.redact(raw.strip())):
                    logger.info("%s: %s", self._settings.label, line)
                    self._last_lines.append(line[:200])


def _advice(target: Remote, response: httpx2.Response) -> str:
    status = response.status_code
    if status not in (401, 403):
        return f" It answered HTTP {status}: check its url and transport."
    if target.oauth:
        return f' It answered HTTP {status}: check its "oauth" settings, and what the account may do.'
    return f' It answered HTTP {status}: check its headers or, to sign in, replace them with "oauth": true.'


async def _ends_session(target: Remote, response: httpx2.Response) -> bool:
    if response.status_code not in (400, 404) or not (target.sse or "mcp-session-id" in response.request.headers):
        return False
    await response.aread()
    return response.status_code == 404 or _NO_SESSION.search(response.text) is not None


def _supervised(server: StdioServerParameters) -> StdioServerParameters:
    env, command = server.env or {}, os.path.expanduser(server.command)
    if os.name != "posix" or not all(map(str.isidentifier, env)):  # a shell would drop such variables
        return server
    program = os.path.join(server.cwd or "", command) if os.sep in command else command
    if not shutil.which(program, path=env.get("PATH")):
        raise FileNotFoundError(f'there is no program {command!r}; install it, and give its arguments as "args"')
    return server.model_copy(
        update={"command": "/bin/sh", "args": ["-c", _RUN_THEN_END_GROUP, "sh", command, *server.args]}
    )
