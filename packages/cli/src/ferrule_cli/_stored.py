"""`ferrule runs` and `ferrule show`, which only read and delete: they build no agent."""

import argparse
import shutil
import sys
import time
from contextlib import closing

from ferrule.errors import ConfigurationError, StoreError
from ferrule.monitoring import AgentLogger
from ferrule.stores import RunStore, RunSummary, StoredRun, open_store, store_from_environment
from ferrule.utils import first_line, printable
from ferrule_cli._answers import as_text, print_json
from ferrule_cli._config_file import read_only
from ferrule_cli._data_directory import default_store
from ferrule_cli._exit import ExitCode, tell
from ferrule_cli._outcome import Outcome
from ferrule_cli._parser import Handler
from ferrule_cli._prune import add_prune_arguments, has_prune_arguments, prune
from ferrule_cli._settings import add_store_argument, count
from ferrule_cli._transcript import show_steps


def runs(parser: argparse.ArgumentParser) -> Handler:
    """List stored runs, or delete some."""
    parser.usage = "%(prog)s [list | delete ID... | prune --older-than AGE] [OPTIONS]"
    parser.add_argument(
        "action", nargs="?", choices=["list", "delete", "prune"], default="list", help="(default: list)"
    )
    parser.add_argument("ids", nargs="*", metavar="ID", help="the runs to delete")
    parser.add_argument("-n", "--limit", type=count, metavar="N", help="list only the latest N")
    parser.add_argument("--json", action="store_true", help="print JSON")
    _add_store_arguments(parser)
    add_prune_arguments(parser)
    return _runs


def show(parser: argparse.ArgumentParser) -> Handler:
    """Print a stored run: its steps, and how it ended."""
    add_run_arguments(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="the system prompt too")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return _show


def store_url(args: argparse.Namespace) -> str:
    """The flag, else the environment, else the config file, else the data directory."""
    chosen = args.store or store_from_environment() or read_only(args.config, "store")
    return chosen or default_store()


def opened_store(args: argparse.Namespace) -> closing[RunStore]:
    return closing(open_store(store_url(args)))


def load_run(run_id: str, args: argparse.Namespace) -> StoredRun:
    with opened_store(args) as store:
        return store.load(run_id)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="as `ferrule runs` lists it")
    _add_store_arguments(parser)


def _add_store_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser.add_argument)
    parser.add_argument("--config", metavar="FILE", help="use the store that this file names")


def _runs(args: argparse.Namespace) -> int:
    if args.action == "prune":
        with opened_store(args) as store:
            return prune(store, args)
    if has_prune_arguments(args):
        raise ConfigurationError("--older-than, --include-paused and --dry-run are only for `ferrule runs prune`.")
    return _delete(args) if args.action == "delete" else _list(args)


def _list(args: argparse.Namespace) -> int:
    if args.ids:
        raise ConfigurationError("`ferrule runs list` takes no id: use `ferrule show ID` for one run.")
    with opened_store(args) as store:
        summaries = store.runs()[: args.limit]
    if args.json:
        print_json(summaries)
    elif not summaries:
        tell("No runs are stored.")
    else:
        _print_table([("ID", "STATE", "UPDATED", "TASK"), *map(_row, summaries)])
    return ExitCode.OK


def _row(run: RunSummary) -> tuple[str, ...]:
    updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.updated))
    return run.run_id, run.state, updated, " ".join(first_line(run.task)[:200].split())


def _print_table(rows: list[tuple[str, ...]]) -> None:
    """Not rich's table, which would cut or wrap an id, and pad the lines that a script reads."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = max(20, shutil.get_terminal_size().columns - sum(widths[:-1]) - 6) if sys.stdout.isatty() else None
    for *cells, task in rows:
        task = printable(task)
        task = f"{task[: room - 3]}..." if room and len(task) > room else task
        print(*(printable(cell).ljust(width) for cell, width in zip(cells, widths, strict=False)), task, sep="  ")


def _delete(args: argparse.Namespace) -> int:
    if not args.ids:
        raise ConfigurationError("Name the runs to delete: `ferrule runs delete ID...`.")
    code = ExitCode.OK
    with opened_store(args) as store:
        for run_id in dict.fromkeys(args.ids):
            try:
                store.delete(run_id)
                tell(f"Deleted {run_id}.")
            except StoreError as error:
                tell(f"ferrule: {error}")
                code = ExitCode.FAILED
    return code


def _show(args: argparse.Namespace) -> int:
    run = load_run(args.id, args)
    outcome = Outcome.of_stored(run)
    if args.json:
        steps = [{"type": type(step).__name__, **step.dict()} for step in run.steps]
        print_json({"task": run.task, **outcome.as_json(), "steps": steps})
        return ExitCode.OK
    from ferrule_cli._render import standard_output

    logger = AgentLogger(console=standard_output())
    if args.verbose:
        logger.log_markdown(run.system_prompt, "System prompt")
    show_steps(run, logger)
    usage = run.token_usage
    cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
    logger.log_rule(f"{run.state}, {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out{cost}")
    if outcome.has_answer:
        logger.renderer.write("answer", printable(as_text(run.output)), "Answer")
    else:
        logger.log(outcome.problem() + outcome.advice(args))
    return ExitCode.OK
