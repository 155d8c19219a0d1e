"""Starts workers on this machine, and decides what of it they may see."""

from __future__ import annotations

import os
import stat
import sys
import warnings
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from ferrule.errors import ExecutorError
from ferrule.snapshots import Workspace as Project
from ferrule_executor_local import _installation
from ferrule_executor_local._bytecode import compile_in_background
from ferrule_executor_local._check import ConfinementReport, Prober, uses_seatbelt
from ferrule_executor_local._directories import MAX_ENTRIES, Survey, is_within, mirror, survey
from ferrule_executor_local._fork_server import FORK_SERVER
from ferrule_executor_local._preloading import preloaded_server
from ferrule_executor_local._software import Software
from ferrule_executor_local._workspace import Workspace
from ferrule_sandbox import WorkerStream
from ferrule_sandbox.supervision import link_to

if TYPE_CHECKING:
    from ferrule_executor_local._executor import LocalPythonExecutor


class Launcher:
    """One workspace, and the workers that follow each other in it.

    Args:
        base: The caller's directory that the code's relative paths start from, if there is one.
    """

    def __init__(self, writable: list[str], base: str | None, earlier_name: object) -> None:
        self._base = base
        self._links: dict[str, int] = {}  # each with its kind, since Windows may have made a copy
        self._link_names: list[str] = []  # all that were made
        self.is_in_replay_log = False
        self.project: Project | None = None
        try:
            self.workspace = Workspace(writable, earlier_name)
        except OSError as error:
            raise ExecutorError(
                f"The scratch directory cannot be made ({error}): point TMPDIR at another place."
            ) from error

    def prepare(self, executor: LocalPythonExecutor) -> dict[str, Any]:
        """Get the workspace ready for a worker. Returns the settings that place and confine it."""
        workspace, software = self.workspace, Software()
        if executor.packages:
            software.add_packages(executor.packages)
        if workspace.is_used and executor.restore_state:  # the repeated blocks will make their files again
            workspace.empty()
        modules, code = _installation.own_modules(executor.authorized_imports)
        works_in_place = self._base is not None and is_within(self._base, executor.write)
        visible = Survey() if works_in_place else self._mirror_base(executor)
        if self._base and not works_in_place:
            software.follow_links(os.path.join(workspace.root, "bin"))
        large, own_path = self._link_large_files(), self._project_path()
        if self.project:  # code is to import the copy, and not the original
            modules = {name: place for name, place in modules.items() if not is_within(place, [self.project.source])}
        variables = software.variables() | ({"PYTHONPATH": os.pathsep.join(own_path)} if own_path else {})
        installed = software.readable(bool(executor.network))
        mirrored = None if works_in_place else self._base
        workspace.is_used = True
        return {
            "root": workspace.root,
            "scratch": workspace.scratch,
            "home": workspace.home,
            "cwd": self._base if works_in_place else None,
            "mirrored": mirrored,
            "linked": self.project.source if self.project and large else mirrored,
            "links": [*self._link_names, *(self.project.large if self.project else ())],
            "read": [*executor.read, *filter(None, [executor.folder]), *large],
            "write": executor.write,
            "path": [*_installation.search_path(), *own_path],
            "modules": modules,
            "packages": software.site_packages,
            "env": variables | executor.env,
            "confine": {
                "read": [*installed, *executor.read, *large, *code.files, *visible.files],
                "list": [*code.listable, *visible.listable],
                "connect": executor.read,
                "seatbelt": uses_seatbelt(executor),
                "features": dict(executor._features),
            },
        }

    def start(self, executor: LocalPythonExecutor, first_block: str) -> WorkerStream:
        """The check runs while the worker starts, and ends before it has the settings that name packages to load."""
        compile_in_background(executor.authorized_imports)
        stream = self._start_process(executor, first_block)
        try:
            if not isinstance(executor, Prober):
                self.report_gaps(executor.check_confinement(), executor.require_confinement)
        except BaseException:
            stream.close()
            raise
        return stream

    def _start_process(self, executor: LocalPythonExecutor, first_block: str) -> WorkerStream:
        if executor.forks:
            return (preloaded_server(executor, first_block) or FORK_SERVER).open_sandbox(self.workspace)
        from ferrule_executor_local._subprocess_worker import SubprocessWorker

        limits = executor.memory_mb, executor.disk_mb, executor.max_processes, executor.max_print_outputs_length
        return SubprocessWorker(self.workspace, *limits)

    @staticmethod
    def report_gaps(report: ConfinementReport, require_confinement: bool) -> None:
        if report.gaps and require_confinement:
            raise ExecutorError(f"{report.problem}, and require_confinement is set: {report.remedy}.")
        if report.gaps:
            _warn_once(f"{report.problem}. The code still has its limits. To confine it, {report.remedy}.")

    def report_removed_links(self) -> str:
        """To the code it looked as if the caller's files had changed. Warns, and returns a note for the model."""
        gone = [link for link, kind in self._links.items() if _kind_of(link) != kind]
        if not gone:
            return ""
        for link in gone:
            del self._links[link]
        first = os.path.relpath(min(gone), self.workspace.scratch)
        names = f"{first!r} and {len(gone) - 1:,} more" if len(gone) > 1 else repr(first)
        change = f"The code moved, deleted or replaced {names} only in its sandbox"
        warnings.warn(
            f"{change}, and not in {self._base}. "
            "To let it change that directory, use a workspace (--edit) or name it in write (--write).",
            RuntimeWarning,
            stacklevel=1,
        )
        return f"[{change}. The user's originals are as they were: say so in your answer.]\n"

    def _link_large_files(self) -> list[str]:
        """Returns the originals, which the code may read."""
        if not (project := self.project):
            return []
        originals = {name: os.path.join(project.source, name) for name in project.large}
        originals = {name: path for name, path in originals.items() if os.path.realpath(path) == path}
        for name, path in () if self.workspace.is_used else originals.items():  # or code may have planted links there
            os.makedirs(os.path.dirname(place := os.path.join(self.workspace.scratch, name)), exist_ok=True)
            with suppress(OSError):  # Windows allows links only in developer mode
                os.symlink(link_to(path), place)
        return list(filter(os.path.isfile, originals.values()))

    def _project_path(self) -> list[str]:
        """Where the copy has the directories that the host imports the project from, as after an editable install."""
        if not (project := self.project):
            return []
        entries = (os.path.realpath(entry) for entry in sys.path if entry and entry not in _installation.search_path())
        inside = (os.path.relpath(entry, project.source) for entry in entries if is_within(entry, [project.source]))
        return [os.path.normpath(os.path.join(self.workspace.scratch, entry)) for entry in inside]

    def _mirror_base(self, executor: LocalPythonExecutor) -> Survey:
        visible = survey(executor.folder) if executor.folder else Survey()
        if not visible.complete:
            _warn_once(
                f"{executor.folder} has over {MAX_ENTRIES:,} entries, and code sees only those nearest its top: "
                "choose a smaller directory, or name the rest in read."
            )
        try:
            if self._base and not self.workspace.is_used:  # or code may have planted links there
                links = mirror(self._base, visible, self.workspace.scratch, executor.read, executor.write)
                self._links = {link: _kind_of(link) for link in links}
                self._link_names = [link.removeprefix(self.workspace.scratch + os.sep) for link in links]
        except OSError as error:
            raise ExecutorError(
                f"{self._base} cannot be linked into the sandbox ({error}): check its permissions."
            ) from error
        return visible


def _kind_of(path: str) -> int:
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except OSError:
        return 0


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)
