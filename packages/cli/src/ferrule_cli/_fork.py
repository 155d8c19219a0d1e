"""`ferrule fork`, and the fork that takes back a chat's latest message."""

import argparse

from ferrule.agents import BaseAgent
from ferrule.memory import ActionStep, TaskStep
from ferrule.stores import RunStore
from ferrule.utils import printable
from ferrule_cli._exit import ExitCode, tell
from ferrule_cli._outcome import Outcome, command_for
from ferrule_cli._parser import Handler
from ferrule_cli._stored import add_run_arguments, opened_store

NOT_UNDONE = "Tool calls that were already made stay made, and files that were saved or applied stay as they are."


def fork(parser: argparse.ArgumentParser) -> Handler:
    """Copy a stored run up to a step, to go on differently from there.

    The new run has the history, variables and files of that moment, and its id is printed. The original is not
    changed. Tool calls that it made stay made.
    """
    add_run_arguments(parser)
    parser.add_argument("--step", type=int, metavar="N", help="the last to keep, counted from the first task's; or 0")
    parser.add_argument("--new-id", metavar="ID", help="the new run's name (default: a random one)")
    return _fork


def without_latest_task(store: RunStore, run_id: str) -> str | None:
    """The id of a fork that ends before that task, or None if no step came before it."""
    steps = store.load(run_id).steps
    latest = max(index for index, step in enumerate(steps) if isinstance(step, TaskStep))
    kept = sum(isinstance(step, ActionStep) for step in steps[:latest])
    new_id = _forked(store, run_id, kept)  # even of no step, since it is refused if files cannot be rolled back
    if not kept:
        store.delete(new_id)
    return new_id if kept else None


def _fork(args: argparse.Namespace) -> int:
    with opened_store(args) as store:
        new_id = _forked(store, args.id, args.step, args.new_id)
        has_answer = Outcome.of_stored(store.load(new_id)).has_answer
    print(printable(new_id), flush=True)
    chat = f"a new message in `{command_for(['chat', '--continue'], new_id, args)}`"
    resume = "" if has_answer else f"`{command_for(['resume'], new_id, args)}`, or with "
    tell(f"{NOT_UNDONE}\nGo on with {resume}{chat}.")
    return ExitCode.OK


def _forked(store: RunStore, run_id: str, step: int | None, new_id: str | None = None) -> str:
    """Forking takes only a store, so no model is loaded and none of the run's tools is imported."""
    with BaseAgent(store=store) as agent:
        return agent.fork(run_id, step, new_id=new_id)
