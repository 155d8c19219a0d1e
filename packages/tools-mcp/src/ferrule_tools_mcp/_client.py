"""The tools of one or more MCP servers."""

import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from mcp import types

from ferrule.errors import ConfigurationError
from ferrule.tools import Tool
from ferrule_tools_mcp._connection import Connection
from ferrule_tools_mcp._names import tool_names
from ferrule_tools_mcp._settings import read_servers
from ferrule_tools_mcp._tool import MCPTool


class MCPClient:
    """Connects when it is made, until `disconnect`, the end of a `with` block or the end of the program.

    Args:
        server_parameters: `StdioServerParameters`, a dict with "command" or "url", a URL, an `mcpServers` table, the
            path of a file that holds one, or a list of these.
        adapter_kwargs: "connect_timeout" and "client_session_timeout_seconds", in place of the two deadlines.
        structured_output: Results are Python values instead of text.
        timeout: Seconds for each call, or None for no limit.
        connect_timeout: Seconds for a server to start and list its tools.
    """

    def __init__(
        self,
        server_parameters: Any,
        adapter_kwargs: Mapping[str, Any] | None = None,
        structured_output: bool | None = None,
        *,
        timeout: float | None = 120,
        connect_timeout: float = 60,
    ) -> None:
        options = dict(adapter_kwargs or {})
        self.timeout = options.pop("client_session_timeout_seconds", timeout)
        self.connect_timeout = options.pop("connect_timeout", connect_timeout)
        if options:
            raise ConfigurationError(
                f"adapter_kwargs has no {next(iter(options))!r}: use timeout= or connect_timeout=."
            )
        _check_timeout(self.connect_timeout)
        if self.timeout is not None:
            _check_timeout(self.timeout)
        self.structured_output = bool(structured_output)
        self._servers = read_servers(server_parameters)
        self._connections: dict[int, Connection] = {}
        self._tools: list[Tool] | None = None
        self._lock = threading.RLock()
        self.connect()

    def connect(self) -> None:
        """Connect, side by side, to each server that is not connected. Tools handed out earlier work again."""
        with self._lock:
            closed = [index for index in range(len(self._servers)) if not self._is_connected(index)]
            if self._tools is not None and not closed:
                return
            try:
                for index in closed:
                    self._connections[index] = Connection(self._servers[index], self.connect_timeout)
                self._tools = self._make_tools()
            except BaseException:
                self._close(closed)
                raise

    def get_tools(self) -> list[Tool]:
        if self._tools is None:
            raise ConfigurationError("The MCP client is disconnected: call connect() first.")
        return list(self._tools)

    def disconnect(self, exc_type: object = None, exc_value: object = None, exc_traceback: object = None) -> None:
        """End the sessions, and the processes that were started for them."""
        with self._lock:
            self._tools = None
            self._close(list(self._connections))

    def __enter__(self) -> list[Tool]:
        self.connect()
        return self.get_tools()

    def __exit__(self, *exc_info: object) -> None:
        self.disconnect()

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.get_tools())

    def _is_connected(self, index: int) -> bool:
        return index in self._connections and self._connections[index].is_open

    def _close(self, indexes: list[int]) -> None:
        for connection in filter(None, map(self._connections.get, indexes)):
            connection.close()

    def _make_tools(self) -> list[Tool]:
        listings = {index: connection.tools() for index, connection in self._connections.items()}
        servers = [
            (self._connections[index].server_name or "server", [tool.name for tool in tools])
            for index, tools in listings.items()
        ]
        names = iter(tool_names(servers))
        return [self._make_tool(next(names), tool, index) for index, tools in listings.items() for tool in tools]

    def _make_tool(self, name: str, definition: types.Tool, index: int) -> Tool:
        try:
            return MCPTool(name, definition, partial(self._send, index), self.structured_output)
        except (TypeError, AttributeError) as error:
            raise ConfigurationError(
                f"The MCP server {self._servers[index].label!r} gives {definition.name!r} an invalid JSON Schema: "
                "correct or update the server."
            ) from error

    def _send(self, index: int, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        return self._connections[index].call(name, arguments, self.timeout)


def _check_timeout(seconds: object) -> None:
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise ConfigurationError(f"An MCP timeout must be a positive number of seconds, not {seconds!r}.")
