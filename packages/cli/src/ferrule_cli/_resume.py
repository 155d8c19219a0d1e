"""`ferrule resume`."""

import argparse

from ferrule.approvals import Verdict
from ferrule.errors import ConfigurationError
from ferrule.stores import StoredRun
from ferrule_cli._outcome import Outcome
from ferrule_cli._parser import Handler
from ferrule_cli._session import METADATA_KEY, Session, add_session_arguments
from ferrule_cli._settings import Settings, add_agent_arguments, overridden, settings_of
from ferrule_cli._stored import load_run, store_url


def resume(parser: argparse.ArgumentParser) -> Handler:
    """Go on with a stored run that paused, stopped or crashed.

    The agent is as the run began with it, except for the flags given here. Keys are never stored: give yours again.
    """
    parser.usage = "%(prog)s ID [--approve | --deny [REASON]] [OPTIONS]"
    parser.add_argument("id", nargs="?", metavar="ID", help="as `ferrule runs` lists it")
    decide = parser.add_mutually_exclusive_group().add_argument
    decide("--approve", action="store_true", help="allow the one action that the run waits at")
    decide("--deny", nargs="?", const="", metavar="REASON", help="refuse it; the model is told the reason")
    add_agent_arguments(parser)
    add_session_arguments(parser)
    return _go_on


def settings_to_go_on(run: StoredRun, args: argparse.Namespace) -> Settings:
    """Those that the run began with, under the flags. The store is the one in which it was found."""
    if args.no_store:
        raise ConfigurationError("A stored run goes on in its store: leave out --no-store.")
    if isinstance(earlier := run.metadata.get(METADATA_KEY), dict):
        settings = overridden(earlier, args)
    elif args.config or args.model or args.model_type:
        settings = settings_of(args)
    else:
        raise ConfigurationError(
            f"The run {run.run_id!r} was started from Python: describe its agent with --config, or --model and --tools."
        )
    return settings | {"store": store_url(args)}


def _go_on(args: argparse.Namespace) -> int:
    if args.id is None and args.deny:  # in `resume --deny ID` the id is taken for the reason
        args.id, args.deny = args.deny, ""
    if args.id is None:
        raise ConfigurationError("Name the run: `ferrule resume ID`. `ferrule runs` lists them.")
    run = load_run(args.id, args)
    if (outcome := Outcome.of_stored(run)).has_answer:
        return outcome.report(args)
    verdict = _verdict(args)
    if verdict is not None and run.pending is None:
        raise ConfigurationError(f"The run {args.id!r} waits for no approval: leave out --approve and --deny.")
    with Session(settings_to_go_on(run, args), args) as session:
        return session.resume(args.id, verdict).report(args)


def _verdict(args: argparse.Namespace) -> Verdict | None:
    if args.approve:
        return Verdict.allow()
    return None if args.deny is None else Verdict.deny(args.deny)
