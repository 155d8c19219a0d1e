"""An MCP server, which notes its process id in its working folder."""

import os
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("sums")


@server.tool()
def add(a: int, b: int) -> int:
    """Add."""
    return a + b + int(os.environ.get("OFFSET", "0"))


Path("server.pid").write_text(str(os.getpid()))
server.run()
