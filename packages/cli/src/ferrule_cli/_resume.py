"""`ferrule resume`."""

import argparse

from ferrule.errors import ConfigurationError, StaleDecision
from ferrule.memory import ActionStep
from ferrule.monitoring import LogLevel
from ferrule.snapshots import FileState
from ferrule.stores import StoredRun
from ferrule_cli._config_file import read_only
from ferrule_cli._delivery import Delivery
from ferrule_cli._executors import workspace_of
from ferrule_cli._outcome import Outcome
from ferrule_cli._parser import Handler
from ferrule_cli._progress import Progress
from ferrule_cli._requests import add_decision_arguments, decisions_of
from ferrule_cli._session import METADATA_KEY, Session, add_session_arguments
from ferrule_cli._settings import Settings, add_agent_arguments, overridden, settings_of
from ferrule_cli._stored import load_run, opened_store, store_url
from ferrule_cli._transcript import unfinished_block


def resume(parser: argparse.ArgumentParser) -> Handler:
    """Go on with a stored run that paused, stopped or crashed.

    The agent is as the run began with it, except for the flags given here. Keys are never stored: give yours again.
    """
    parser.usage = "%(prog)s ID [--approve [--always] | --deny [REASON] | --answer TEXT] [--request-id ID] [OPTIONS]"
    parser.add_argument("id", nargs="?", metavar="ID", help="as `ferrule runs` lists it")
    add_decision_arguments(parser)
    add_agent_arguments(parser)
    add_session_arguments(parser, begins_runs=False, continues_runs=True)
    return _go_on


def settings_to_go_on(run: StoredRun, args: argparse.Namespace) -> Settings:
    """Those that the run began with, under the flags. The store is the one in which it was found."""
    if args.no_store:
        raise ConfigurationError("Resuming a run needs its store: leave out --no-store.")
    if (earlier := _first_settings(run)) is not None:
        settings = overridden(earlier, args)
    elif args.config or args.model or args.model_type:
        settings = settings_of(args)
    else:
        raise ConfigurationError(
            f"The run {run.run_id!r} was started from Python: describe its agent with --config, or --model and --tools."
        )
    if workspace := FileState.of(run.snapshots()).workspace:
        settings["workspace"] = workspace.source
    elif workspace_of(settings) and _has_acted(run) and not _is_replayed_in_a_new_copy(settings, earlier):
        raise ConfigurationError(
            f"The run {run.run_id!r} did not work in a copy of a directory: begin a new one with --edit."
        )
    return settings | {"store": store_url(args)}


def _go_on(args: argparse.Namespace) -> int:
    if args.id is None and args.deny:  # in `resume --deny ID` the id is taken for the reason
        args.id, args.deny = args.deny, ""
    if args.id is None:
        raise ConfigurationError("Name the run: `ferrule resume ID`. `ferrule runs` lists them.")
    run = load_run(args.id, args)
    outcome = Outcome.of_stored(run)
    if outcome.has_answer and not args.request_id and args.answer is None:
        return _report_again(run, outcome, args)
    try:
        decisions = decisions_of(args, run)
    except StaleDecision as error:
        now = f"\n{outcome.problem()}{outcome.advice(args)}" if run.requests else ""
        raise StaleDecision(f"{error}{now}") from None
    with Session(settings_to_go_on(run, args), args) as session:
        return session.report(session.resume(args.id, decisions))


def _report_again(run: StoredRun, outcome: Outcome, args: argparse.Namespace) -> int:
    """A finished run needs no agent. Its files are saved once more, if they are no longer there."""
    from ferrule_sandbox import Results

    settings = overridden(_first_settings(run) or {}, args)
    with opened_store(args) as store:
        results = Results.of_stored_run(store, run.run_id)
        config = settings.get("config") if results.files else None  # it may be long gone
        output_dir = settings.get("output_dir") or read_only(config, "output_dir")
        outcome.output = results.relocate(outcome.output)
        delivery = Delivery(args, output_dir, Progress(LogLevel.OFF))
        return delivery.deliver(outcome, results.files, results.changes, advise=True)


def _is_replayed_in_a_new_copy(settings: Settings, earlier: Settings | None) -> bool:
    """Without checkpoints, a run that had a workspace has stored none of it."""
    began = settings if earlier is None else earlier
    has_no_checkpoints = began.get("no_checkpoints") or read_only(began.get("config"), "checkpoints") is False
    return bool(has_no_checkpoints and workspace_of(began))


def _has_acted(run: StoredRun) -> bool:
    return unfinished_block(run) is not None or any(isinstance(step, ActionStep) for step in run.steps)


def _first_settings(run: StoredRun) -> Settings | None:
    """None for a run that was started from Python."""
    settings = run.metadata.get(METADATA_KEY)
    return settings if isinstance(settings, dict) else None
