"""`ferrule diff` and `ferrule apply`: the changes that a stored run made to its copy of a directory."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ferrule.errors import ConfigurationError
from ferrule_cli._exit import ExitCode, tell
from ferrule_cli._outcome import Outcome
from ferrule_cli._parser import Handler
from ferrule_cli._stored import add_run_arguments, opened_store

if TYPE_CHECKING:
    from ferrule_sandbox.workspace import Changes

_BINARY_PATCH = re.compile(r"(?m)^GIT binary patch\n(?:literal \d+\n(?:.+\n)+\n)+")


def diff(parser: argparse.ArgumentParser) -> Handler:
    """Show what a run with --edit would change.

    In a pipe this is a patch for `git apply`.
    """
    add_run_arguments(parser)
    return _print_diff


def apply(parser: argparse.ArgumentParser) -> Handler:
    """Make the changes of a run with --edit in its directory.

    All are made, or none: a file that you have changed since the run began is not overwritten.
    """
    add_run_arguments(parser)
    return _apply


def readable(patch: str) -> str:
    """For a person: without binary data, and with the carriage returns that a terminal would hide."""
    return _BINARY_PATCH.sub("(a binary file)\n", patch).replace("\r", "\\r").removesuffix("\n")


def count_files(names: list[str]) -> str:
    return f"{len(names):,} file{'' if len(names) == 1 else 's'}"


def _print_diff(args: argparse.Namespace) -> int:
    with _stored_changes(args) as changes:
        patch = changes.diff()
    if not patch:
        tell(_nothing_in(changes))
    elif sys.stdout.isatty():
        from ferrule_cli._render import RichRenderer, standard_output

        RichRenderer(standard_output()).write("diff", readable(patch))
    else:
        sys.stdout.buffer.write(patch.encode())
    return ExitCode.OK


def _apply(args: argparse.Namespace) -> int:
    with _stored_changes(args) as changes:
        names = changes.names
        changes.apply()
    tell("\n  ".join([f"Changed {count_files(names)} in {changes.source}:", *names]) if names else _nothing_in(changes))
    return ExitCode.OK


def _nothing_in(changes: Changes) -> str:
    return f"The run has no change that {changes.source} does not have already."


@contextmanager
def _stored_changes(args: argparse.Namespace) -> Iterator[Changes]:
    from ferrule_sandbox import Results

    with opened_store(args) as store:
        run, changes = store.load(args.id), Results.of_stored_run(store, args.id).changes
        if changes is None:
            raise ConfigurationError(
                f"The run {args.id!r} has no workspace: begin one with --edit, and without --no-checkpoints."
            )
        if not Outcome.of_stored(run).has_answer:
            tell(f"The run has no answer (it is {run.state}), so these are only its changes so far.")
        yield changes
