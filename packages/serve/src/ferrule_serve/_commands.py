"""`ferrule serve` and `ferrule worker`."""

import argparse
import logging
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from ferrule.agents import BaseAgent, MultiStepAgent
from ferrule.errors import ConfigurationError
from ferrule.monitoring import LogLevel
from ferrule_cli import ExitCode, add_agent_arguments, build_agent
from ferrule_config import json_schema, read_config
from ferrule_serve._limits import Limits

Handler = Callable[[argparse.Namespace], int]


def serve(parser: argparse.ArgumentParser) -> Handler:
    """Serve an agent over HTTP.

    The address goes to stdout. SIGTERM or Ctrl-C stops each run at its next call, and a restart goes on.
    """
    add = parser.add_argument_group("the server").add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: this computer only)")
    add("--port", type=int, default=8000, help="default: 8000; with 0, any free one")
    add("--token", help="the one user's bearer token; FERRULE_TOKEN keeps it out of the list of processes")
    add("--tokens", metavar="FILE", help="many users' tokens, as lines `USER: TOKEN`")
    add("--server-name", action="append", metavar="NAME", help="a name that it answers to, such as a proxy's")
    add("--origin", action="append", default=[], metavar="URL", help="a site whose pages may use it")
    add("--no-worker", action="store_true", help="leave the runs to `ferrule worker`")
    _add_shared_arguments(parser)
    return _serve


def worker(parser: argparse.ArgumentParser) -> Handler:
    """Work on the runs of servers that share a PostgreSQL store.

    Give it the same agent as them. SIGTERM or Ctrl-C hands each run to another worker at its next call.
    """
    _add_shared_arguments(parser)
    return _work


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("serving").add_argument
    add("--name", help="keeps apart the runs of agents that share a store (default: the agent's name)")
    add("--no-stream", action="store_true", help="ask the model for whole replies")
    for limit in fields(Limits):
        flag, meaning = (
            f"--max-{limit.name.replace('_', '-')}",
            f"{limit.metadata['help']} (default: {limit.default:,})",
        )
        add(flag, dest=f"limit_{limit.name}", type=int, default=limit.default, metavar="N", help=meaning)
    add_agent_arguments(parser)


def _serve(args: argparse.Namespace) -> int:
    from ferrule_serve._access import is_loopback
    from ferrule_serve._agents import refuse_if_readable
    from ferrule_serve._app import create_app
    from ferrule_serve._server import listen, run_server
    from ferrule_serve._tokens import bearer_tokens

    authenticate, is_local, limits = bearer_tokens(args.token, args.tokens), is_loopback(args.host), _limits(args)
    if not (authenticate or is_local):
        raise ConfigurationError(
            f"Anyone who can reach {args.host} could use the agent: set FERRULE_TOKEN, or give --tokens FILE."
        )
    with listen(args.host, args.port) as listener, _agent(args) as agent:
        if args.tokens:
            refuse_if_readable(Path(args.tokens).expanduser().resolve(), agent)
        app = create_app(
            agent,
            authenticate=authenticate,
            limits=limits,
            hosts=args.server_name or ([] if is_local else None),
            origins=args.origin,
            name=args.name,
            worker=not args.no_worker,
        )
        run_server(app, listener)
    return ExitCode.OK


def _work(args: argparse.Namespace) -> int:
    from ferrule_serve._service import run_worker

    limits = _limits(args)
    with _agent(args) as agent:
        run_worker(agent, limits=limits, name=args.name)
    return ExitCode.OK


def _limits(args: argparse.Namespace) -> Limits:
    return Limits(**{limit.name: getattr(args, f"limit_{limit.name}") for limit in fields(Limits)})


def _agent(args: argparse.Namespace) -> BaseAgent:
    if args.no_store:
        raise ConfigurationError("A served run is always stored: leave out --no-store.")
    if not (args.folder or _names_a_folder(args.config)):
        args.no_folder = True  # users get the working folder only if it is named
    _set_up_logging()
    agent = build_agent(args, verbosity_level=LogLevel.OFF)
    if isinstance(agent, MultiStepAgent):
        agent.stream_outputs = hasattr(agent.model, "generate_stream") and not args.no_stream
    return agent


def _set_up_logging() -> None:
    handler = logging.StreamHandler(sys.stderr)
    # The worker reports a failure of the queue in one line. Procrastinate would add a traceback for each job.
    handler.addFilter(
        lambda record: not (record.exc_info and type(record.exc_info[1]).__name__ == "ConnectorException")
    )
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("ferrule.serve").setLevel(logging.INFO)


def _names_a_folder(config: str | None) -> bool:
    others = set(json_schema()["properties"]) - {"executor"}
    return bool(config and read_config(config, ignore=others).get("executor", {}).get("folder"))
