"""The link to one server, which outlasts its sessions."""

import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from mcp import Client

from ferrule.errors import ConfigurationError
from ferrule.runs import Run, current_run
from ferrule_tools_mcp._connection import Connection
from ferrule_tools_mcp._exchange import Exchange, MCPCallError, Question, RequestNotTaken, tell_model
from ferrule_tools_mcp._listing import Listing
from ferrule_tools_mcp._settings import Remote, ServerSettings

MAX_PARKED = 100
REFRESH_SECONDS = 10

logger = logging.getLogger("ferrule.mcp")


@dataclass
class Sent:
    """A request, and the question that it waits at. Without one it has ended."""

    connection: Connection
    exchange: Exchange
    question: Question | None

    def result(self) -> Any:
        return self.connection.result_of(self.exchange)


class Link:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.name = "server"
        self.listing = Listing(wants_resources=False)
        self._connections: list[Connection] = []  # the last is the current one
        self._parked: dict[str, Sent] = {}
        self._last_used: WeakKeyDictionary[Run, Listing] = WeakKeyDictionary()  # a listing stands for its session
        self._is_wanted = False
        self._lock, self._refreshing = threading.Lock(), threading.Lock()

    @property
    def is_connected(self) -> bool:
        return self._is_wanted and self._connections[-1].is_usable

    def start(self, connect_timeout: float) -> None:
        """Begin to connect. `wait_until_open` gives the outcome."""
        with self._lock:
            self._connect_timeout = connect_timeout
            self._replace_connection()
            self._is_wanted = True

    def wait_until_open(self) -> None:
        connection = self._connections[-1]
        connection.wait_until_open()
        self.name, self.listing = connection.server_name or "server", connection.listing

    def use_legacy_protocol(self) -> None:
        with self._lock:
            if self._is_wanted and self.settings.options.protocol != "legacy":
                self.settings = self.settings.with_options(protocol="legacy")
                self._replace_connection()

    def close(self) -> None:
        with self._lock:
            self._is_wanted = False
            self._parked.clear()
        for connection in self._connections:
            connection.close()

    def redact(self, text: str) -> str:
        return self._connections[-1].transport.redact(text)

    def send(self, request: Callable[[Client], Awaitable[Any]], timeout: float | None, subject: str | None) -> Sent:
        """Wait for the result or the first question. A request that an expired session refused is sent once more."""

        def attempt() -> Sent:
            connection, exchange = self._session(), Exchange(request, timeout, subject)
            connection.start(exchange)
            sent = Sent(connection, exchange, exchange.next_question())
            if sent.question is None:
                sent.result()
            return sent

        with suppress(RequestNotTaken):
            return attempt()
        return attempt()

    def refresh(self) -> None:
        """Read the lists again if they may have changed. If that fails, the last ones stand."""
        with self._refreshing:
            if not (self._is_wanted and self.listing.is_stale):
                return
            try:
                self.send(self.listing.read, REFRESH_SECONDS, None)
            except MCPCallError as error:
                logger.info("The list of tools was not read again. %s", error)

    def park(self, key: str, sent: Sent) -> None:
        """Keep a request open while its run is paused."""
        with self._lock:
            self._parked[key] = sent
            if len(self._parked) > MAX_PARKED:
                self._parked.pop(next(iter(self._parked))).exchange.result.cancel()

    def unpark(self, key: str) -> Sent | None:
        with self._lock:
            return self._parked.pop(key, None)

    def _session(self) -> Connection:
        """Callers that find the session gone share one new one. A program that has ended stays so until `start`."""
        with self._lock:
            if self._is_wanted and not self.is_connected and isinstance(self.settings.target, Remote):
                self._replace_connection()
            connection, before = self._connections[-1], self.listing
        try:
            connection.wait_until_open()
        except ConfigurationError as error:
            raise MCPCallError(f"The call was not sent, as no new session could be started. {error}") from error
        with self._lock:
            last = self._last_used.get(run, before) if (run := current_run.get()) else before
            if connection is self._connections[-1]:
                self.listing = connection.listing
            if run:
                self._last_used[run] = connection.listing
        if last is not connection.listing:
            tell_model(f"The MCP server {self.name!r} has a new session: what it kept for the last one is gone.")
        return connection

    def _replace_connection(self) -> None:
        earlier = [each for each in self._connections if not each.has_ended]
        for connection in earlier:
            connection.retire()
        self._connections = [*earlier, Connection(self.settings, self._connect_timeout)]
