"""Starts workers on this machine, and decides what of it they may see."""

from __future__ import annotations

import os
import warnings
from functools import cache
from typing import TYPE_CHECKING, Any

from ferrule.errors import ExecutorError
from ferrule_executor_local import _installation
from ferrule_executor_local._bytecode import compile_in_background
from ferrule_executor_local._folders import MAX_ENTRIES, Survey, is_within, mirror, survey
from ferrule_executor_local._fork_server import FORK_SERVER
from ferrule_executor_local._software import Software
from ferrule_executor_local._workspace import Workspace
from ferrule_sandbox import WorkerStream

if TYPE_CHECKING:
    from ferrule_executor_local._executor import LocalPythonExecutor


class Launcher:
    """One workspace, and the workers that follow each other in it.

    Args:
        base: The caller's folder that the code's relative paths start from, if there is one.
    """

    def __init__(self, writable: list[str], base: str | None, earlier_name: object) -> None:
        self._base = base
        self.is_on_tape = False
        try:
            self.workspace = Workspace(writable, earlier_name)
        except OSError as error:
            raise ExecutorError(
                f"The scratch folder cannot be made ({error}): point TMPDIR at another place."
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
        workspace.is_used = True
        return {
            "root": workspace.root,
            "scratch": workspace.scratch,
            "home": workspace.home,
            "cwd": self._base if works_in_place else None,
            "read": [*executor.read, executor.folder] if executor.folder else executor.read,
            "write": executor.write,
            "path": _installation.search_path(),
            "modules": modules,
            "packages": software.site_packages,
            "env": software.variables() | executor.env,
            "confine": {
                "read": [*software.readable(executor.network), *executor.read, *code.files, *visible.files],
                "list": [*code.listable, *visible.listable],
                "connect": executor.read,
            },
        }

    def start(self, executor: LocalPythonExecutor) -> WorkerStream:
        compile_in_background(executor.authorized_imports)
        if executor.forks:
            return FORK_SERVER.open_sandbox(self.workspace)
        from ferrule_executor_local._subprocess_worker import SubprocessWorker

        limits = executor.memory_mb, executor.disk_mb, executor.max_processes, executor.max_print_outputs_length
        return SubprocessWorker(self.workspace, *limits)

    @staticmethod
    def report_gaps(gaps: list[str], require_confinement: bool) -> None:
        problem = f"This system cannot {', or '.join(gaps)}"
        remedy = 'use Linux 5.13 or later with Landlock and seccomp on, or executor_type="docker"'
        if require_confinement:
            raise ExecutorError(f"{problem}, and require_confinement is set: {remedy}.")
        _warn_once(f"{problem}. The code still has its limits. To confine it, {remedy}.")

    def _mirror_base(self, executor: LocalPythonExecutor) -> Survey:
        visible = survey(executor.folder) if executor.folder else Survey()
        if not visible.complete:
            _warn_once(
                f"{executor.folder} has over {MAX_ENTRIES:,} entries, and code sees only those nearest its top: "
                "choose a smaller folder, or name the rest in read."
            )
        try:
            if self._base and not self.workspace.is_used:  # or code may have planted links there
                mirror(self._base, visible, self.workspace.scratch, [*executor.read, *executor.write])
        except OSError as error:
            raise ExecutorError(
                f"{self._base} cannot be linked into the sandbox ({error}): check its rights."
            ) from error
        return visible


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)
