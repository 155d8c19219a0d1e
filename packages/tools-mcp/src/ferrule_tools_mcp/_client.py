"""The tools of one or more MCP servers."""

import threading
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.tools import Tool
from ferrule_tools_mcp._link import Link
from ferrule_tools_mcp._names import free_name, tool_names
from ferrule_tools_mcp._run_plugin import SERVER_EXTRAS
from ferrule_tools_mcp._server_tool import ServerTool
from ferrule_tools_mcp._settings import ServerSettings, read_servers
from ferrule_tools_mcp._toolbox import Toolbox


class MCPClient:
    """A client that turns the tools of MCP servers into Ferrule tools.

    It connects when it is created, and stays connected until `disconnect`, the end of a `with` block or program exit.

    Args:
        server_parameters: `StdioServerParameters`, a dict with "command" or "url", a URL, an `mcpServers` table, the
            path of a file that holds one, or a list of these.
        adapter_kwargs: "connect_timeout" and "client_session_timeout_seconds", in place of the two deadlines.
        structured_output: Results are Python values instead of text.
        timeout: Seconds for each call, or None for no limit.
        connect_timeout: Seconds for a server to start and list its tools.
        trust_hints: Believe the servers when they call a tool read-only or idempotent.
    """

    def __init__(
        self,
        server_parameters: Any,
        adapter_kwargs: Mapping[str, Any] | None = None,
        structured_output: bool | None = None,
        *,
        timeout: float | None = 120,
        connect_timeout: float = 60,
        trust_hints: bool = False,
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
        taken: set[str] = set()
        self._toolboxes = [
            Toolbox(Link(_with_trust(server, trust_hints)), self.structured_output, lambda: self.timeout, taken)
            for server in read_servers(server_parameters)
        ]
        self._tools: list[ServerTool] = []
        self._handed_out: dict[Toolbox, frozenset[str]] | None = None
        self._is_connected = False
        self._lock = threading.RLock()
        self.connect()

    def connect(self) -> None:
        """Connect, side by side, to each server that is not connected. Tools handed out earlier work again."""
        with self._lock:
            closed = [toolbox.link for toolbox in self._toolboxes if not toolbox.link.is_connected]
            try:
                for link in closed:
                    link.start(self.connect_timeout)
                for link in closed:
                    link.wait_until_open()
                if self._handed_out is None:
                    self._name_tools()
                self._update_tools()
            except BaseException:
                for link in closed:
                    link.close()
                raise
            self._is_connected = True

    def get_tools(self) -> list[Tool]:
        """Those that the servers list now."""
        with self._lock:
            if not self._is_connected:
                raise ConfigurationError("The MCP client is disconnected: call connect() first.")
            for toolbox in self._toolboxes:
                toolbox.link.refresh()
            self._update_tools()
            return list(self._tools)

    def disconnect(self, exc_type: object = None, exc_value: object = None, exc_traceback: object = None) -> None:
        """End the sessions, and the processes that were started for them."""
        with self._lock:
            self._is_connected = False
            for toolbox in self._toolboxes:
                toolbox.link.close()

    def __enter__(self) -> list[Tool]:
        self.connect()
        return self.get_tools()

    def __exit__(self, *exc_info: object) -> None:
        self.disconnect()

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.get_tools())

    def _name_tools(self) -> None:
        names = iter(tool_names([(each.link.name, list(each.link.listing.tools)) for each in self._toolboxes]))
        for toolbox in self._toolboxes:
            toolbox.tools(names)

    def _update_tools(self) -> None:
        """Each tool knows the list that it came in, which shows whether an agent was given all of it."""
        offered = {each: frozenset(tool.definition.name for tool in each.tools()) for each in self._toolboxes}
        if offered == self._handed_out:
            return
        self._handed_out = offered
        self._tools = [tool for toolbox in self._toolboxes for tool in toolbox.renew_tools()] or self._resource_tools()
        for tool in self._tools:
            tool.handed_out_with, tool.plugins = offered, (SERVER_EXTRAS,)

    def _resource_tools(self) -> list[ServerTool]:
        """For servers without tools, whose resources could reach an agent in no other way."""
        tools: dict[str, ServerTool] = {}
        for tool in (copy(each) for toolbox in self._toolboxes for each in toolbox.resource_tools()):
            tool.name = free_name(tool.link.name, tool.name, tools)
            tools[tool.name] = tool
        return list(tools.values())


def _with_trust(server: ServerSettings, trust_hints: bool) -> ServerSettings:
    """A server's own setting comes first."""
    return server if "trust_hints" in server.options.model_fields_set else server.with_options(trust_hints=trust_hints)


def _check_timeout(seconds: object) -> None:
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise ConfigurationError(f"An MCP timeout must be a positive number of seconds, not {seconds!r}.")
