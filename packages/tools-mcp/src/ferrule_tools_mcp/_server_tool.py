"""A tool that is tied to its server: it calls through the link, and follows the server's list."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from mcp import Client, types
from mcp.shared.exceptions import MCPError

from ferrule.errors import ConfigurationError
from ferrule_tools_mcp._dialogue import Dialogue
from ferrule_tools_mcp._exchange import MCPCallError
from ferrule_tools_mcp._link import Link
from ferrule_tools_mcp._listing import pages
from ferrule_tools_mcp._tool import MCPTool

if TYPE_CHECKING:
    from ferrule_tools_mcp._toolbox import Toolbox


class ServerTool(MCPTool):
    """
    Attributes:
        handed_out_with: The server's names of the tools that came with it, for each server of its client.
        has_changed: Its definition is no longer the one that it was handed out with.
    """

    handed_out_with: Mapping["Toolbox", frozenset[str]]
    has_changed = False

    def __init__(self, name: str, definition: types.Tool, toolbox: "Toolbox", structured_output: bool) -> None:
        self.toolbox = toolbox
        super().__init__(name, definition, self._request, structured_output)

    @property
    def link(self) -> Link:
        return self.toolbox.link

    def follow(self) -> None:
        """Take up the server's latest definition."""
        if (latest := self.link.listing.tools.get(self.definition.name)) and latest != self.definition:
            self._define(latest)
            self.has_changed = True

    @property
    def is_withdrawn(self) -> bool:
        return self.definition.name not in self.link.listing.tools

    def _define(self, definition: types.Tool) -> None:
        try:
            super()._define(definition)
        except (TypeError, AttributeError) as error:
            raise ConfigurationError(
                f"The MCP server {self.link.settings.label!r} gives {definition.name!r} an invalid JSON Schema: "
                "correct or update the server."
            ) from error
        if self.link.settings.options.trust_hints:
            hints = definition.annotations or types.ToolAnnotations()
            self.read_only = bool(hints.read_only_hint)
            self.idempotent = bool(hints.read_only_hint or hints.idempotent_hint)

    def _call(self, arguments: dict[str, Any]) -> types.CallToolResult:
        return self._request(self.definition.name, arguments)  # `_send` is bound to the original of a copy

    def _request(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        result: types.CallToolResult = self._converse(arguments, partial(_call_tool, name, arguments))
        return result

    def _converse(self, arguments: dict[str, Any], request: Callable[..., Awaitable[Any]]) -> Any:
        timeout, is_repeatable = self.call_timeout or self.toolbox.timeout(), self.idempotent or self.read_only
        try:
            return Dialogue(self.link, self.definition.name, arguments, request, timeout, is_repeatable).complete()
        except MCPCallError as error:  # the model and its code see the class's name, so not that of a private one
            raise MCPCallError(str(error)) from error.__cause__

    def _error_text(self, result: types.CallToolResult) -> str:
        return self.link.redact(super()._error_text(result))


async def _call_tool(name: str, arguments: dict[str, Any], client: Client, **answers: Any) -> Any:
    send = partial(client.session.call_tool, name, arguments, allow_input_required=True, **answers)
    try:
        return await send()
    except MCPError as error:
        if error.code != types.HEADER_MISMATCH or not client.session.discover_result:
            raise
    # It was refused unread, because the arguments that are mirrored in headers have changed since the last list.
    async for _ in pages(client.list_tools):
        pass
    return await send()
