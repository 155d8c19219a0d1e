"""The default executor: CPython in a process that the kernel confines."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ferrule.errors import ConfigurationError, ExecutorError
from ferrule.executors import Execution, Tape, TapeEntries
from ferrule_executor_local import _installation
from ferrule_executor_local._bytecode import compile_in_background
from ferrule_executor_local._folders import MAX_ENTRIES, Survey, is_within, mirror, real_path, survey
from ferrule_executor_local._workspace import Workspace
from ferrule_sandbox import WorkerExecutor, WorkerStream, options

PathName = str | os.PathLike[str]


class LocalPythonExecutor(WorkerExecutor):
    """Runs code in a confined process, which starts on first use. docs/security.md says what that guarantees.

    Args:
        timeout_seconds: The time that one block may take, without that of its tools.
        read: Files and folders that code may read. A relative path, here or in `write`, works in code too.
        write: Files and folders that code may read and change.
        folder: Its files, except hidden ones, can be read by relative paths. If it is also in `write`, it is the
            working folder.
        network: Allow TCP and UDP, and from Linux 7.1 the Unix sockets in the scratch folder, `read` and `write`.
        env: The code's environment variables. It gets none of the host's.
        memory_mb: For all of the code's processes together.
        disk_mb: For the scratch folder, and for any one file elsewhere.
        max_processes: Processes and threads at one time.
        require_confinement: Refuse to start where the system cannot enforce everything, instead of warning.
    """

    forks = hasattr(os, "fork")
    """Without `fork` there are no snapshots: a killed worker is replaced, and the earlier blocks are repeated."""

    def __init__(
        self,
        additional_authorized_imports: Iterable[str] | None = None,
        max_print_outputs_length: int | None = None,
        additional_functions: Mapping[str, Callable[..., Any]] | None = None,
        timeout_seconds: float | None = 30,
        *,
        read: Iterable[PathName] | None = None,
        write: Iterable[PathName] | None = None,
        folder: PathName | None = None,
        network: bool = False,
        env: Mapping[str, str] | None = None,
        memory_mb: int = 2048,
        disk_mb: int = 1024,
        max_processes: int = 128,
        require_confinement: bool = False,
    ) -> None:
        read, write = options.as_list("read", read), options.as_list("write", write)
        self.read = [real_path("read", path) for path in read]
        self.write = [real_path("write", path) for path in write]
        self.folder = None if folder is None else real_path("folder", folder)
        if self.folder and not os.path.isdir(self.folder):
            raise ConfigurationError(f"folder names {self.folder!r}, which is a file: put it in read instead.")
        relative = any(not os.path.isabs(os.path.expanduser(path)) for path in (*read, *write))
        self._base = self.folder or (os.path.realpath(".") if relative else None)  # of the code's relative paths
        self._workspace: Workspace | None = None
        self._workspace_is_on_tape = False
        super().__init__(
            additional_authorized_imports,
            max_print_outputs_length,
            additional_functions,
            timeout_seconds,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            max_processes=max_processes,
            network=network,
            env=env,
            restore_state=not self.forks,
            require_confinement=require_confinement,
        )

    @property
    def scratch(self) -> Path:
        """The code's own folder. It lasts until `cleanup`, or for good if a final answer names a path in it."""
        return Path(self._open_workspace().scratch)

    def execute(self, code: str, tape: Tape | None = None) -> Execution:
        if tape is not None:
            noted = [entry[1] for entry in tape.entries[:1] if entry[0] == "workspace"]
            workspace = self._open_workspace(*noted)
            if not (self._workspace_is_on_tape or tape.entries or tape.finished):
                yield TapeEntries([["workspace", workspace.name]])
        result = yield from super().execute(code, tape)
        self._workspace_is_on_tape |= tape is not None  # not before: a block that fails may never be repeated
        if result.is_final_answer and self._workspace:
            self._workspace.keep_if_named_in(result.output)
        return result

    def start_worker(self) -> WorkerStream:
        compile_in_background(self.authorized_imports)
        if not self.forks:
            from ferrule_executor_local._lone_process import LoneProcess

            limits = self.memory_mb, self.disk_mb, self.max_processes, self.max_print_outputs_length
            return LoneProcess(self._open_workspace(), *limits)
        from ferrule_executor_local._fork_server import FORK_SERVER

        return FORK_SERVER.open_sandbox(self._open_workspace())

    def worker_settings(self) -> dict[str, Any]:
        workspace = self._open_workspace()
        if workspace.is_used and self.restore_state:  # the repeated blocks will make their files again
            workspace.empty()
        modules, code = _installation.own_modules(self.authorized_imports)
        works_in_place = self._base is not None and is_within(self._base, self.write)
        visible = Survey() if works_in_place else self._mirror_base(workspace)
        workspace.is_used = True
        return super().worker_settings() | {
            "root": workspace.root,
            "scratch": workspace.scratch,
            "home": workspace.home,
            "cwd": self._base if works_in_place else None,
            "read": [*self.read, *filter(None, [self.folder])],
            "write": self.write,
            "path": _installation.search_path(),
            "modules": modules,
            "confine": {
                "read": [*_installation.readable(self.network), *self.read, *code.files, *visible.files],
                "list": [*code.listable, *visible.listable],
                "connect": self.read,
            },
        }

    def worker_started(self, greeting: dict[str, Any]) -> None:
        if gaps := greeting["gaps"]:
            problem = f"This system cannot {', or '.join(gaps)}"
            remedy = 'use Linux 5.13 or later with Landlock and seccomp on, or executor_type="docker"'
            if self.require_confinement:
                raise ExecutorError(f"{problem}, and require_confinement is set: {remedy}.")
            _warn_once(f"{problem}. The code still has its limits. To confine it, {remedy}.")

    def cleanup(self) -> None:
        super().cleanup()
        workspace, self._workspace, self._workspace_is_on_tape = self._workspace, None, False
        if workspace:
            workspace.close()

    def _open_workspace(self, earlier: object = None) -> Workspace:
        try:
            self._workspace = self._workspace or Workspace(self.write, earlier)
        except OSError as error:
            raise ExecutorError(
                f"The scratch folder cannot be made ({error}): point TMPDIR at another place."
            ) from error
        return self._workspace

    def _mirror_base(self, workspace: Workspace) -> Survey:
        visible = survey(self.folder) if self.folder else Survey()
        if not visible.complete:
            _warn_once(
                f"{self.folder} has over {MAX_ENTRIES:,} entries, and code sees only those nearest its top: "
                "choose a smaller folder, or name the rest in read."
            )
        try:
            if self._base and not workspace.is_used:  # or code may have planted links there
                mirror(self._base, visible, workspace.scratch, [*self.read, *self.write])
        except OSError as error:
            raise ExecutorError(
                f"{self._base} cannot be linked into the sandbox ({error}): check its rights."
            ) from error
        return visible


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)
