"""One server's session. It has a thread of its own, so that any thread or event loop can call it."""

import atexit
import math
import threading
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import anyio
from anyio.from_thread import BlockingPortal
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from ferrule.errors import AgentToolExecutionError, ConfigurationError
from ferrule.flow import CancelToken
from ferrule.runs import current_run
from ferrule.utils import first_line, printable, truncate_content
from ferrule_tools_mcp._settings import Remote, ServerSettings
from ferrule_tools_mcp._transport import Transport

MAX_LIST_PAGES = 1000


class MCPCallError(AgentToolExecutionError):
    """The server reported an error, missed the deadline, or is gone."""


class Connection:
    """Starts to connect when it is made. Once closed, it stays closed."""

    def __init__(self, settings: ServerSettings, connect_timeout: float) -> None:
        self.settings = settings
        self.server_name = settings.name
        self._connect_timeout = connect_timeout
        self._transport = Transport(settings)
        self._portal: Future[BlockingPortal] = Future()
        self._listing: Future[list[types.Tool]] = Future()
        self._thread = threading.Thread(target=anyio.run, args=(self._live,), name="ferrule-mcp", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    @property
    def is_open(self) -> bool:
        return self._thread.is_alive()

    def tools(self) -> list[types.Tool]:
        """Wait for the server's list. Raises `ConfigurationError` if it cannot be had."""
        error = self._listing.exception()
        if error is None:
            return self._listing.result()
        late = f"no answer in {self._connect_timeout:g} s; if it is slow to start, raise connect_timeout"
        reason = late if isinstance(error, TimeoutError) else self._describe(error)
        clue = self._transport.clue or " Check its settings, and that it runs."
        raise ConfigurationError(f"The MCP server {self.settings.label!r} is not usable ({reason}).{clue}") from error

    def call(self, name: str, arguments: dict[str, Any], timeout: float | None) -> types.CallToolResult:
        server = f"The MCP server {self.settings.label!r}"
        try:
            portal = self._portal.result()
            pending: Future[types.CallToolResult] = portal.start_task_soon(self._call, name, arguments, timeout)
        except RuntimeError:
            raise MCPCallError(f"{server} is not connected: its tools work again after MCPClient.connect().") from None
        stop = run.stop if (run := current_run.get()) else CancelToken()
        stop.listen(pending.cancel)
        try:
            return pending.result()
        except TimeoutError as error:
            raise MCPCallError(
                f"{server} gave no answer in {timeout:g} s, so the call was cancelled. It may have taken effect."
            ) from error
        except (ConnectionClosedError, SessionNotFoundError, CancelledError) as error:
            stop.check()
            target = self.settings.target
            if not isinstance(target, Remote) or target.sse or isinstance(error, SessionNotFoundError):
                self.close()  # only streamable HTTP outlives a broken connection
            raise MCPCallError(
                f"{server} has stopped or cannot be reached. The call may have taken effect.{self._transport.clue}"
            ) from error
        except Exception as error:
            clue = self._transport.clue if isinstance(self.settings.target, Remote) else ""
            raise MCPCallError(f"{server} failed the call: {self._describe(error)}.{clue}") from error
        finally:
            stop.ignore(pending.cancel)
            pending.cancel()

    def close(self) -> None:
        """Cancel calls under way, and return when the server's process has ended."""
        portal = self._portal.result()
        with suppress(RuntimeError, CancelledError):
            portal.call(self._lifetime.cancel)
        self._thread.join()
        atexit.unregister(self.close)

    async def _live(self) -> None:
        self._lifetime = anyio.CancelScope()
        failure: BaseException = ConnectionError("it was disconnected")
        async with BlockingPortal() as portal:
            self._portal.set_result(portal)
            try:
                with self._lifetime:
                    await self._hold_session()
            except Exception as error:
                failure = _innermost(error)
            await portal.stop(cancel_remaining=True)
        if not self._listing.done():
            self._listing.set_exception(failure)

    async def _hold_session(self) -> None:
        identity = types.Implementation(name="ferrule", version=version("ferrule-tools-mcp"))
        with anyio.fail_after(self._connect_timeout) as start_up:
            async with Client(self._transport.open(), client_info=identity) as self._client:
                tools = await self._list_tools()
                start_up.deadline = math.inf
                self.server_name = self.server_name or getattr(self._client.server_info, "name", None)
                self._listing.set_result(tools)
                await anyio.sleep_forever()

    async def _list_tools(self) -> list[types.Tool]:
        if self._client.server_capabilities.tools is None:
            return []
        tools: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(MAX_LIST_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools.update((tool.name, tool) for tool in page.tools)
            if not (cursor := page.next_cursor):
                return list(tools.values())
        raise ValueError(f"its list of tools has more than {MAX_LIST_PAGES} pages")

    async def _call(self, name: str, arguments: dict[str, Any], timeout: float | None) -> types.CallToolResult:
        with anyio.fail_after(timeout):
            return await self._client.call_tool(name, arguments)

    def _describe(self, error: BaseException) -> str:
        text = error.message if isinstance(error, MCPError) else first_line(str(error))
        return printable(truncate_content(self.settings.redact(text or type(error).__name__), 2000)).rstrip(".")


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
