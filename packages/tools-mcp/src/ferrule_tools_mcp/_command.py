"""`ferrule mcp`. The SDK is slow to import, so it is left until the command runs."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from typing import Any

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError
from ferrule.models import Model
from ferrule.monitoring import LogLevel
from ferrule_cli import ExitCode, add_agent_arguments, build_agent

DEFAULT_PORT = 8000


def mcp(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Serve an agent, or its tools, to MCP clients."""
    serving = parser.add_argument_group("serving").add_argument
    serving(
        "--expose", choices=["agent", "tools", "both"], default="agent", help="what clients can call (default: agent)"
    )
    serving("--transport", choices=["stdio", "http"], help="default: stdio, or http if --host or --port is given")
    serving("--host", help="default: 127.0.0.1; any other needs FERRULE_MCP_TOKEN")
    serving("--port", type=int, help=f"default: {DEFAULT_PORT}; 0 takes a free one")
    serving("-v", "--verbose", action="store_true", help="show each step on stderr")
    add_agent_arguments(parser)
    return _serve


def _serve(args: argparse.Namespace) -> int:
    from ferrule_tools_mcp._server import agent_server
    from ferrule_tools_mcp._serving import TOKEN_VARIABLE, listen, serve_http, serve_stdio

    has_address = args.host is not None or args.port is not None
    if has_address and args.transport == "stdio":
        raise ConfigurationError("--host and --port are for --transport http: leave them out for stdio.")
    host, token = args.host or "127.0.0.1", os.environ.get(TOKEN_VARIABLE, "").strip()
    with ExitStack() as resources:
        listener = None
        if has_address or args.transport == "http":
            listener = resources.enter_context(listen(host, DEFAULT_PORT if args.port is None else args.port, token))
        server = agent_server(resources.enter_context(_build(args)), args.expose)
        if listener:
            name = f"[{host}]" if ":" in host else host
            print(f"Serving MCP at http://{name}:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
            serve_http(server, listener, host, token)
        else:
            if sys.stdin.isatty():
                print("Waiting for an MCP client on stdin. For HTTP, add --port 8000.", file=sys.stderr)
            # A read of standard input cannot be cancelled, so Python's own Ctrl-C would wait for the next line.
            previous_handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
            resources.callback(signal.signal, signal.SIGINT, previous_handler)
            serve_stdio(server)
    return ExitCode.OK


def _build(args: argparse.Namespace) -> BaseAgent:
    overrides: dict[str, Any] = {"verbosity_level": LogLevel.INFO if args.verbose else LogLevel.ERROR}
    if args.expose == "tools":
        overrides |= {"model": Model(), "store": None}  # never asked, so no model need be installed or have a key
    with redirect_stdout(sys.stderr):  # a config file's modules may print as they are imported
        return build_agent(args, **overrides)
