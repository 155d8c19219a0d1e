"""One session with a server. It has a thread of its own, so that any thread or event loop can call it."""

import atexit
import threading
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import anyio
from anyio.from_thread import BlockingPortal
from mcp import Client, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from ferrule.errors import ConfigurationError
from ferrule.utils import first_line, printable, truncate_content
from ferrule_tools_mcp._exchange import (
    Clock,
    Exchange,
    MCPCallError,
    RequestLost,
    RequestNotTaken,
    current_exchange,
    stop_signal,
)
from ferrule_tools_mcp._listing import Listing, admit_loose_schemas
from ferrule_tools_mcp._oauth import remedy_for
from ferrule_tools_mcp._routing import QuestionRouter
from ferrule_tools_mcp._settings import Remote, ServerSettings
from ferrule_tools_mcp._transport import Transport


class ErrorReply(MCPCallError):
    """A protocol error from the server, which is kept as `reply`."""

    reply: types.ErrorData


class Connection:
    """Starts to connect when it is made. Once closed, it stays closed."""

    def __init__(self, settings: ServerSettings, connect_timeout: float) -> None:
        self.settings = settings
        self.server_name = settings.name
        self.listing = Listing(settings.options.use_resources)
        self.transport = Transport(settings)
        self._connect_timeout = connect_timeout
        self._portal: Future[BlockingPortal] = Future()
        self._opened: Future[None] = Future()
        self._thread = threading.Thread(target=anyio.run, args=(self._live,), name="ferrule-mcp", daemon=True)
        atexit.register(self.close)
        self._thread.start()

    @property
    def is_usable(self) -> bool:
        has_failed = self._opened.done() and self._opened.exception()
        return self._thread.is_alive() and not (has_failed or self.transport.has_expired)

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def wait_until_open(self) -> None:
        """Raises `ConfigurationError` if the server cannot be reached, or gives no list."""
        if not self._opened.done():
            stop, woken = stop_signal(), threading.Event()
            self._opened.add_done_callback(lambda _: woken.set())
            stop.listen(woken.set)
            woken.wait()
            stop.ignore(woken.set)
            stop.check()
        if (error := self._opened.exception()) is None:
            return
        late = f"no answer in {self._connect_timeout:g} s; if it is slow to start, raise connect_timeout"
        reason = late if isinstance(error, TimeoutError) else self._describe(error)
        clue = self._clue(error) or " Check its settings, and that it runs."
        message = f"The MCP server {self.settings.label!r} is not usable ({reason}).{clue}"
        raise ConfigurationError(message) from self._cause(error)

    def start(self, exchange: Exchange) -> None:
        try:
            exchange.follow(self._portal.result().start_task_soon(self._carry_out, exchange))
        except RuntimeError:
            raise RequestNotTaken(
                f"The MCP server {self.settings.label!r} is not connected: its tools work again after "
                "MCPClient.connect()."
            ) from None

    def result_of(self, exchange: Exchange) -> Any:
        """That of an exchange that has ended. Raises `MCPCallError`."""
        try:
            return exchange.result.result()
        except Exception as error:
            raise self._failure(exchange, error) from self._cause(error)

    def retire(self) -> None:
        """Close when the calls under way have ended, since their results can still arrive."""

        async def close_when_idle() -> None:
            await self._router.idle()
            self._lifetime.cancel()

        with suppress(RuntimeError):
            self._portal.result().start_task_soon(close_when_idle)

    def close(self) -> None:
        """Cancel calls under way, and return when the server's process has ended."""
        portal = self._portal.result()
        with suppress(RuntimeError, CancelledError):
            portal.call(self._lifetime.cancel)
        self._thread.join()

    async def _live(self) -> None:
        self._lifetime, self._router = anyio.CancelScope(), QuestionRouter()
        failure: BaseException = ConnectionError("it was disconnected")
        async with BlockingPortal() as portal:
            self._portal.set_result(portal)
            try:
                with self._lifetime:
                    await self._hold_session()
            except Exception as error:
                failure = _innermost(error)
            await portal.stop(cancel_remaining=True)
        atexit.unregister(self.close)
        if not self._opened.done():
            self._opened.set_exception(failure)

    async def _hold_session(self) -> None:
        self._client = Client(
            self.transport.open(),
            client_info=types.Implementation(name="ferrule", version=version("ferrule-tools-mcp")),
            elicitation_callback=self._router.ask if self.settings.options.use_elicitation else None,
            message_handler=self.listing.note_message,
            middleware=[admit_loose_schemas],
            cache=None,
            mode=self.settings.options.protocol,
        )
        start_up = Clock(self._connect_timeout)
        with start_up.running():
            async with self._client, anyio.create_task_group() as tasks:
                await self.listing.open(self._client, tasks)
                self.server_name = self.server_name or getattr(self._client.server_info, "name", None)
                with start_up.paused():
                    self._opened.set_result(None)
                    await anyio.sleep_forever()

    async def _carry_out(self, exchange: Exchange) -> Any:
        current_exchange.set(exchange)
        with exchange.clock.running():
            async with self._router.turn(exchange):
                return await exchange.send(self._client)

    def _failure(self, exchange: Exchange, error: Exception) -> MCPCallError:
        server, target = f"The MCP server {self.settings.label!r}", self.settings.target
        is_remote = isinstance(target, Remote)
        if isinstance(error, TimeoutError):
            seconds = exchange.clock.seconds
            return MCPCallError(
                f"{server} gave no answer in {seconds:g} s, so the call was cancelled. It may have taken effect."
            )
        is_broken = isinstance(error, ConnectionClosedError | SessionNotFoundError | CancelledError)
        if is_broken and (not isinstance(target, Remote) or target.sse):
            self.close()  # only streamable HTTP outlives a broken connection
        if is_remote and not self.is_usable and not exchange.posts:
            return RequestNotTaken(f"{server} has ended the session, and did not take the call. Try it again.")
        if is_broken:
            return RequestLost(
                f"{server} has stopped or cannot be reached. The call may have taken effect.{self._clue(error)}"
            )
        message = f"{server} failed the call: {self._describe(error)}.{self._clue(error) if is_remote else ''}"
        if not isinstance(error, MCPError):
            return MCPCallError(message)
        failure = ErrorReply(message)
        failure.reply = error.error
        return failure

    def _clue(self, error: BaseException) -> str:
        return remedy_for(error) if isinstance(error, OAuthError) else self.transport.clue

    def _describe(self, error: BaseException) -> str:
        text = error.message if isinstance(error, MCPError) else first_line(str(error))
        return printable(truncate_content(self.transport.redact(text or type(error).__name__), 2000)).rstrip(".")

    def _cause(self, error: BaseException) -> BaseException | None:
        """A traceback prints the cause as it is, so one that quotes a secret is left out."""
        return error if self.transport.redact(str(error)) == str(error) else None


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
