"""Runs a server on stdin and stdout, or on streamable HTTP."""

import hmac
import socket
from typing import Any

import anyio
import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule.errors import ConfigurationError

TOKEN_VARIABLE = "FERRULE_MCP_TOKEN"

_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")  # those for which the SDK checks the Host and Origin headers
_SHUTDOWN_SECONDS = 5


def serve_stdio(server: Server[Any]) -> None:
    """Until the client closes stdin. The SDK turns stray output to stderr."""

    async def serve() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(serve)


def listen(host: str, port: int, token: str) -> socket.socket:
    if host not in _LOCAL_HOSTS and not token:
        raise ConfigurationError(f"Anyone who can reach {host} could use the agent: set {TOKEN_VARIABLE} to a secret.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(error).partition(" (while")[0].rstrip(".")
        raise ConfigurationError(
            f"Cannot listen on {host}, port {port} ({reason}): change --port or --host."
        ) from error


def serve_http(server: Server[Any], listener: socket.socket, host: str, token: str) -> None:
    app: ASGIApp = server.streamable_http_app(host=host)
    guarded = _requiring(token, app) if token else app
    config = uvicorn.Config(guarded, log_level="warning", ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
    uvicorn.Server(config).run([listener])


def _requiring(token: str, app: ASGIApp) -> ASGIApp:
    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        if scope["type"] == "lifespan" or (scheme.lower() == b"bearer" and hmac.compare_digest(given, token.encode())):
            await app(scope, receive, send)
        else:
            refusal = PlainTextResponse(
                "Send the header Authorization: Bearer TOKEN.", 401, {"WWW-Authenticate": "Bearer"}
            )
            await refusal(scope, receive, send)

    return check
