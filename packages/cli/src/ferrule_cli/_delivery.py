"""Hands over what a run left besides its answer: its files are saved, and its changes to a directory are offered."""

from __future__ import annotations

import argparse
import filecmp
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule.errors import AgentError
from ferrule.monitoring import LogLevel
from ferrule_cli._changes import count_files, readable
from ferrule_cli._exit import ExitCode, explain, tell
from ferrule_cli._outcome import Outcome, command_for
from ferrule_cli._progress import Progress

if TYPE_CHECKING:
    from ferrule_sandbox.results import Files
    from ferrule_sandbox.workspace import Changes

DEFAULT_OUTPUT_DIR = "ferrule-output"
MAX_FILES_LISTED = 20


class Delivery:
    """
    Args:
        confirm: Puts a question to the person; None if nobody is there.
        are_stored: Whether `ferrule apply` will find the changes later.
    """

    def __init__(
        self,
        args: argparse.Namespace,
        directory: str | None,
        progress: Progress,
        confirm: Callable[[str], bool] | None = None,
        *,
        are_stored: bool = True,
    ) -> None:
        self._args, self._directory = args, Path(directory or DEFAULT_OUTPUT_DIR).absolute()
        self._progress, self._confirm, self._are_stored = progress, confirm, are_stored
        self._declined = ""  # a chat does not offer the same patch after every message

    def deliver(self, outcome: Outcome, files: Files | None, changes: Changes | None, *, advise: bool) -> ExitCode:
        """Report the outcome too: an answer before the question about its changes, and JSON after it."""
        if outcome.requests:  # the files are half done, and the resumed run gives them all
            files = changes = None
        try:
            outcome.changes = [] if changes is None else changes.names
        except AgentError as error:
            changes = None
            _fail(outcome, explain(error))
        if files is not None:
            self._save(outcome, files, changes)
        if not self._args.json:
            outcome.report(self._args, advise=advise)
        _list_saved(outcome.files)
        try:
            if changes is not None and outcome.changes:
                self._offer(outcome, changes)
        finally:
            if self._args.json:
                outcome.report(self._args, advise=advise)
        return outcome.exit_code

    def _save(self, outcome: Outcome, files: Files, changes: Changes | None) -> None:
        wanted = None if changes is None else _left_out(files, set(outcome.changes), changes.source)
        try:
            outcome.files = files.copy_to(self._directory, wanted)
        except AgentError as error:
            _fail(outcome, f"The files cannot be saved in {self._directory}. {explain(error.__cause__ or error)}")
            outcome.files = files.copy_to(_lasting_directory(), wanted)
        outcome.output = _with_paths(outcome.output, partial(_lasting_path, files, outcome, changes))

    def _offer(self, outcome: Outcome, changes: Changes) -> None:
        if (patch := changes.diff()) == self._declined:
            return
        subject = f"{count_files(outcome.changes)} in {changes.source}"
        confirm = None if outcome.state == "interrupted" else self._confirm
        if confirm or self._progress.level >= LogLevel.INFO:
            self._progress.show("rule", "Changes")
            self._progress.show("diff", readable(patch))
        try:
            if confirm and confirm(f"Change {subject}?"):
                changes.apply()
                outcome.applied = True
        except AgentError as error:
            _fail(outcome, explain(error))
        finally:  # Ctrl-C at the question loses nothing either
            self._declined = "" if outcome.applied else patch
            tell(f"Changed {subject}." if outcome.applied else f"Not applied: {subject}. {self._later(outcome, patch)}")

    def _later(self, outcome: Outcome, patch: str) -> str:
        if outcome.stored and self._are_stored:
            show, apply = (command_for([word], outcome.run_id, self._args) for word in ("diff", "apply"))
            return f"`{show}` shows the changes, and `{apply}` makes them."
        try:
            path = _save_patch(patch, self._directory)
        except OSError:
            path = _save_patch(patch, _lasting_directory())
        return f"The changes are not stored, so here they are for `git apply`: {path}"


def _fail(outcome: Outcome, problem: str) -> None:
    outcome.undelivered = True
    tell(f"ferrule: {problem}")


def _left_out(files: Files, in_diff: set[str], project: Path) -> list[str]:
    """What neither the diff nor the project has: a sub-agent's files, and new ones that git ignores."""
    return [name for name in files if name not in in_diff and not _has(project / name, files[name])]


def _has(own: Path, made: Path) -> bool:
    with suppress(OSError):
        return filecmp.cmp(own, made, shallow=False)
    return False


def _list_saved(saved: dict[str, Path]) -> None:
    here = Path.cwd()
    for path in list(saved.values())[:MAX_FILES_LISTED]:
        tell(f"Saved {path.relative_to(here) if path.is_relative_to(here) else path}")
    if len(saved) > MAX_FILES_LISTED:
        tell(f"Saved {len(saved) - MAX_FILES_LISTED:,} more under {os.path.commonpath(list(saved.values()))}")


def _save_patch(patch: str, directory: Path) -> str:
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=directory, prefix="changes-", suffix=".patch", delete=False) as file:
        file.write(patch.encode())
    return file.name


def _lasting_directory() -> Path:
    return Path(tempfile.mkdtemp(prefix="ferrule-output-"))


def _lasting_path(files: Files, outcome: Outcome, changes: Changes | None, path: Path) -> Path:
    """An answer's paths lead to temporary copies, which are gone when the command ends."""
    if not path.is_relative_to(root := files.place(".", {})):
        return path
    name = path.relative_to(root).as_posix()
    if name in outcome.files:
        return outcome.files[name]
    if changes is not None:
        return changes.source / name
    copy = _lasting_directory() / path.name  # of a whole directory, or of an earlier task's file
    return Path(shutil.copytree(path, copy) if path.is_dir() else shutil.copy(path, copy))


def _with_paths(value: Any, replace: Callable[[Path], Path]) -> Any:
    if isinstance(value, Path):
        return replace(value)
    if type(value) is dict:
        return {key: _with_paths(item, replace) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(_with_paths(item, replace) for item in value)
    return value
