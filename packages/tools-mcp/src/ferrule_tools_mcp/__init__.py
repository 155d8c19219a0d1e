"""The Model Context Protocol, as a client and as a server."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_tools_mcp._client import MCPClient
    from ferrule_tools_mcp._exchange import MCPCallError
    from ferrule_tools_mcp._server import agent_server
    from ferrule_tools_mcp._tool import MCPTool

__all__ = ["MCPCallError", "MCPClient", "MCPTool", "agent_server"]
__getattr__ = lazy_exports(
    __name__, {"MCPCallError": "._exchange", "MCPClient": "._client", "MCPTool": "._tool", "agent_server": "._server"}
)
