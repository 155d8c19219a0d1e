"""Servers on the real SDK for the tests, and a way to put one on loopback."""

import socket
import threading
from contextlib import contextmanager
from io import BytesIO
from typing import Literal

import anyio
import uvicorn
from mcp import types
from mcp.server import MCPServer, Server
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from PIL import Image as Picture
from pydantic import BaseModel
from starlette.responses import Response

from ferrule import CodeAgent
from ferrule.testing import ScriptedModel, code, tool_call


class Point(BaseModel):
    x: int
    y: int = 0


class Tree(BaseModel):
    value: int
    children: list["Tree"] = []


class Verdict(BaseModel):
    result: str


def png(colour):
    Picture.new("RGB", (2, 2), colour).save(saved := BytesIO(), "PNG")
    return saved.getvalue()


def awkward(waiting=None, cancelled=None):
    server = MCPServer("awkward", log_level="CRITICAL")

    @server.tool(name="add-up")
    def add_up(a: int, b: int = 1) -> int:
        """Add two numbers."""
        return a + b

    @server.tool(name="files.list")
    def list_files() -> list[str]:
        return ["a", "b"]

    @server.tool(name="import")
    def import_(value: int | str | None = "unset", mode: Literal["x", "y"] = "x") -> str:
        return f"{value!r} {mode}"

    @server.tool()
    def move(point: Point, by: Point | None = None) -> Point:
        return Point(x=point.x + (by.x if by else 1), y=point.y)

    @server.tool()
    def total(tree: Tree) -> int:
        return tree.value + sum(map(total, tree.children))

    @server.tool()
    def digits() -> str:
        return "007"

    @server.tool()
    def judge() -> Verdict:
        return Verdict(result="guilty")

    @server.tool()
    def nothing() -> None:
        return None

    @server.tool()
    def picture() -> Image:
        return Image(data=png("red"), format="png")

    @server.tool(structured_output=False)
    def report():
        return ["Before", Image(data=png("blue"), format="png"), "After"]

    @server.tool()
    def fail() -> str:
        raise ToolError("The ledger is locked.")

    @server.tool()
    async def wait() -> str:
        try:
            waiting.set()
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    return server


def listing(*pages, name="listing", result=None):
    """Lists these pages of {name: schema}. A call gives `result`, or else its own name and arguments."""

    async def list_tools(context, params):
        index = int(params.cursor) if params and params.cursor else 0
        tools = [types.Tool(name=key, input_schema={"type": "object", **each}) for key, each in pages[index].items()]
        return types.ListToolsResult(tools=tools, next_cursor=str(index + 1) if index + 1 < len(pages) else None)

    async def call_tool(context, params):
        return result or types.CallToolResult(content=[], structured_content={name: [params.name, params.arguments]})

    return Server(name, on_list_tools=list_tools, on_call_tool=call_tool)


def with_handshake(app):
    """Makes the client fall back to a protocol version that has sessions."""

    async def older(scope, receive, send):
        is_probe = (b"mcp-method", b"server/discover") in scope.get("headers", ())
        await (Response(status_code=400) if is_probe else app)(scope, receive, send)

    return older


def named(tools):
    return {tool.name: tool for tool in tools}


def agent_of(kind, tools, *calls, **options):
    """Makes each (name, arguments) call in a step of its own, and answers with what it saw last."""

    def reply(messages):
        done = sum(message.role == "assistant" for message in messages)
        seen = next(each.text for each in reversed(messages) if each.role != "assistant")
        name, arguments = calls[done] if done < len(calls) else ("final_answer", {"answer": seen})
        return code(f"print({name}(**{arguments!r}))") if kind is CodeAgent else tool_call(name, **arguments)

    return kind(tools, ScriptedModel(reply), verbosity_level=-1, **options)


def told(agent, request=-1):
    return "\n".join(message.text for message in agent.model.requests[request].messages)


@contextmanager
def on_loopback(app, path="/mcp", port=0, is_factory=False):
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        app = app(url) if is_factory else app
        config = uvicorn.Config(app, log_level="critical", ws="none", interface="asgi3", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


if __name__ == "__main__":
    awkward().run()
