"""Runs the app in uvicorn."""

import asyncio
import signal
import socket
import sys
from types import FrameType

import uvicorn

from ferrule.errors import ConfigurationError
from ferrule_serve._app import AgentApp

CLOSING_SECONDS = 5  # for requests that are under way


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ConfigurationError(f"Cannot listen on {host}:{port}: choose another --port or --host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each response waits 40 ms for an ACK
    return listener


class _Server(uvicorn.Server):
    """uvicorn tells an app of its end only once the connections have closed, and new calls would start meanwhile."""

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        assert isinstance(self.config.app, AgentApp)
        asyncio.get_running_loop().call_soon_threadsafe(self.config.app.service.wind_down)
        super().handle_exit(sig, frame)


def run_server(app: AgentApp, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=CLOSING_SECONDS)

    async def serve() -> None:
        async with app.lifespan():
            print(f"http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
            print("The routes are described at /openapi.json. Ctrl-C stops the server.", file=sys.stderr)
            # uvicorn raises the signal again as it ends, which must not end the process before its runs have stopped.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: None)
            await _Server(config).serve([listener])

    asyncio.run(serve())
