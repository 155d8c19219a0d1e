"""`ferrule run`."""

import argparse
import sys

from ferrule.errors import ConfigurationError
from ferrule_cli._executors import executor_name, is_remote
from ferrule_cli._inputs import add_attachment_arguments, attached_file, load_image, read_task, take_task_from_lists
from ferrule_cli._parser import Handler
from ferrule_cli._preview import describe_files, files_named
from ferrule_cli._session import Session, add_session_arguments
from ferrule_cli._settings import add_agent_arguments, settings_of


def run(parser: argparse.ArgumentParser) -> Handler:
    """Solve one task.

    The answer alone goes to stdout, and the steps to stderr. Files that the code makes are saved.
    """
    parser.usage = "%(prog)s [TASK] [OPTIONS]"
    parser.add_argument("task", nargs="?", metavar="TASK", help="what to do (default, or -: stdin)")
    parser.add_argument("--run-id", metavar="ID", help="the run's name in the store (default: a random one)")
    add_attachment_arguments(parser)
    add_agent_arguments(parser)
    add_session_arguments(parser, begins_runs=True, continues_runs=False)
    return _solve


def _solve(args: argparse.Namespace) -> int:
    take_task_from_lists(args)
    settings = settings_of(args) | {"files": [attached_file(name) for name in args.file]}
    images = [load_image(name) for name in args.image]
    task = read_task(args.task)
    if is_remote(executor_name(settings)):
        settings["files"] += [str(path) for path in files_named(task, settings)]
    task = describe_files(task, settings, settings["files"])
    if args.plan and args.task in (None, "-") and not sys.stderr.isatty():
        raise ConfigurationError("--plan needs your reply: use a terminal, or give the task as an argument.")
    with Session(settings, args) as session:
        return session.report(session.run(task, images=images or None, run_id=args.run_id))
