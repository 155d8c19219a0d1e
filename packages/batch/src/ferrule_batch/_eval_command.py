"""`ferrule eval`."""

import argparse
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import ferrule_batch
from ferrule.errors import ConfigurationError
from ferrule.utils import printable
from ferrule_batch._columns import USUAL_NAMES
from ferrule_batch._files import refuse_to_overwrite
from ferrule_cli import ExitCode, add_agent_arguments, agent_settings, build_agent


def command(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Score an agent on a file of tasks, or compare two agents' results."""
    add = parser.add_argument
    add("tasks", nargs="?", metavar="TASKS", help="a CSV, Excel, JSON Lines or Parquet file")
    add("--out", metavar="FILE", help="the results, as JSON Lines; tasks that it has are not run again")
    add("--compare", nargs=2, metavar=("A", "B"), help="run nothing, and compare these two results files")
    add("--html", metavar="FILE", help="also write a report as one web page")
    add("--csv", metavar="FILE", help="also write the results for a spreadsheet")
    add("--output-dir", metavar="DIR", help="keep the files that each task makes, in a directory of its own here")

    reading = parser.add_argument_group("the file of tasks").add_argument
    for role, names in USUAL_NAMES.items():
        reading(f"--{role}-column", metavar="NAME", help=f"(default: {', '.join(names)})")
    reading("--sheet", metavar="NAME", help="of a workbook in which several hold tasks")
    reading("--encoding", metavar="NAME", help="of a text file that is not Unicode, such as shift_jis")
    reading("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',': how to read an answer such as 1,234")

    scoring = parser.add_argument_group("scoring").add_argument
    scoring("--scorer", metavar="NAME", help="exact (default), gaia, judge, none, or your own as module:function")
    scoring("--judge-model", metavar="NAME:ID", help="the judge's model (default: the agent's)")
    scoring("--judge-api-base", metavar="URL", help="the address of its server")

    running = parser.add_argument_group("running").add_argument
    running("--concurrency", type=int, default=8, metavar="N", help="how many tasks run at once (default: 8)")
    running("--limit", type=int, metavar="N", help="run only the first N tasks")
    running("--retry-failed", action="store_true", help="run again the tasks whose results have an error")
    running("--no-conversations", action="store_true", help="leave the messages out of the results")
    running("--no-progress", action="store_true", help="show no progress bar")
    running("--runner", default="local", metavar="NAME", help="local (default), ray, or a plugin's")
    running("--address", metavar="HOST:PORT", help="of the runner's cluster (default: Ray is started here)")
    running("--workers", type=int, metavar="N", help="the runner's processes (default: one for each CPU)")
    add_agent_arguments(parser)
    return _run


def _run(args: argparse.Namespace) -> int:
    if args.compare and (args.tasks or args.out):
        raise ConfigurationError("--compare runs nothing: give it without a file of tasks and without --out.")
    if not args.compare and not (args.tasks and args.out):
        raise ConfigurationError("Give the tasks and a file for the results: ferrule eval tasks.csv --out out.jsonl")
    results = args.compare or [args.out]
    taken = [path for path in (*results, args.tasks, args.config) if path]
    for report in filter(None, (args.html, args.csv)):
        refuse_to_overwrite(report, taken)
        taken.append(report)
    if args.compare:
        print(ferrule_batch.compare(*results))
        code = ExitCode.OK
    else:
        code = _evaluate(args)
    if args.html:
        ferrule_batch.write_html(args.html, *results)
    if args.csv:
        ferrule_batch.write_csv(args.csv, *results)
    return code


def _evaluate(args: argparse.Namespace) -> ExitCode:
    reading = [*(f"{role}_column" for role in USUAL_NAMES), "sheet", "encoding", "decimal"]
    tasks = ferrule_batch.TaskSet(args.tasks, **{name: getattr(args, name) for name in reading})
    options = {name: value for name in ("address", "workers") if (value := getattr(args, name)) is not None}
    try:
        with redirect_stdout(sys.stderr):  # what tools and Ray print is no part of the summary
            summary = ferrule_batch.evaluate(
                partial(build_agent, _settings(args), verbosity_level=-1),
                tasks,
                args.out,
                scorer=_scorer(args),
                concurrency=args.concurrency,
                limit=args.limit,
                retry_failed=args.retry_failed,
                conversations=not args.no_conversations,
                runner=args.runner,
                runner_options=options,
                progress=not args.no_progress,
            )
    except KeyboardInterrupt:
        _tell(f"The finished tasks are in {args.out}. The same command goes on with the rest.")
        raise
    print(summary)
    if summary.failed:
        _tell("To run the tasks with an error again, add --retry-failed.")
    return ExitCode.FAILED if summary.failed == summary.tasks else ExitCode.OK


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    """As for `ferrule run`, but with no store or directory unless one is named: the directory holds the answers."""
    settings = agent_settings(args)
    with_keys = {"api_key": args.api_key, "api_base": args.api_base, "store": args.store}
    with_keys["model_options"] = dict(args.model_option or ())
    settings |= {name: value for name, value in with_keys.items() if value}
    if not args.store:
        settings["no_store"] = True
    if not args.folder:
        settings["no_folder"] = True
    elif Path(args.tasks).expanduser().resolve().is_relative_to(Path(settings["folder"]).resolve()):
        warnings.warn(f"The agent's code can read the expected answers: {args.tasks} is in --folder.", stacklevel=1)
    return settings


def _scorer(args: argparse.Namespace) -> Any:
    if not args.judge_model:
        if args.judge_api_base:
            raise ConfigurationError("--judge-api-base needs --judge-model.")
        return args.scorer or "exact"
    if args.scorer not in (None, "judge"):
        raise ConfigurationError(f"--judge-model is for --scorer judge, not for {args.scorer}.")
    return ferrule_batch.Judge(args.judge_model, **({"api_base": args.judge_api_base} if args.judge_api_base else {}))


def _tell(message: str) -> None:
    print(printable(message), file=sys.stderr)
