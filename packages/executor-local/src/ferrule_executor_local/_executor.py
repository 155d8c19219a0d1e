"""The default executor: CPython in a process that the kernel confines.

Building an agent builds one of these to check its options, so the machinery is in `_launcher`, imported on first use.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule.errors import ConfigurationError, ExecutorError, InterpreterError
from ferrule.executors import CodeOutput, Execution, ReplayEntries, ReplayLog
from ferrule.snapshots import Blobs, FileState, Snapshot, Workspace
from ferrule_executor_local._machine import default_memory_mb
from ferrule_executor_local._requirements import checked_packages
from ferrule_sandbox import WorkerExecutor, options
from ferrule_sandbox.description import describe_grants, describe_libraries, files_in

if TYPE_CHECKING:
    from ferrule_executor_local._check import ConfinementReport
    from ferrule_executor_local._launcher import Launcher
    from ferrule_sandbox import WorkerStream

PathName = str | os.PathLike[str]


class LocalPythonExecutor(WorkerExecutor):
    """Runs code in a confined process, which starts on first use. docs/security.md says what that guarantees.

    Args:
        timeout_seconds: The time that one block may take, without that of its tools.
        read: Files and directories that code may read. A relative path, here or in `write`, works in code too.
        write: Files and directories that code may read and change.
        folder: Its files, except hidden ones, can be read by relative paths. If it is also in `write`, it is the
            working directory.
        network: A list of the hosts that code may reach. True allows all TCP and UDP, and from Linux 7.1 the Unix
            sockets in the scratch directory, `read` and `write`.
        env: The code's environment variables. It gets none of the host's.
        packages: pip requirements that have wheels. The host installs them on first use, into a cached environment.
        memory_mb: For all of the code's processes together. By default, half of what the machine or its cgroup has.
        disk_mb: For the scratch directory, and for any one file elsewhere.
        max_processes: Processes and threads at one time.
        require_confinement: Refuse to start where the system cannot enforce everything, instead of warning.
    """

    file_access = ("read", "folder", "send")
    forks = hasattr(os, "fork")
    """Without `fork` there are no snapshots: a killed worker is replaced, and the earlier blocks are repeated."""
    _features: Mapping[str, Any] = {}  # limits those of the kernel that are used, to stand for an older one
    uses_proxy = True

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
        network: bool | Sequence[str] = False,
        env: Mapping[str, str] | None = None,
        packages: Iterable[str] | None = None,
        memory_mb: int | None = None,
        disk_mb: int = 1024,
        max_processes: int = 128,
        require_confinement: bool = False,
    ) -> None:
        read, write = options.as_list("read", read), options.as_list("write", write)
        self.read = [_real_path("read", path) for path in read]
        self.write = [_real_path("write", path) for path in write]
        self.folder = None if folder is None else _real_path("folder", folder)
        if self.folder and not os.path.isdir(self.folder):
            raise ConfigurationError(f"folder names {self.folder!r}, which is a file: put it in read instead.")
        relative = any(not os.path.isabs(os.path.expanduser(path)) for path in (*read, *write))
        self._base = self.folder or (os.path.realpath(".") if relative else None)  # of the code's relative paths
        self.packages = checked_packages(packages)
        self._launcher: Launcher | None = None
        self._has_result_files = False
        self._unrecorded_block = ""  # while one runs
        self._gaps: list[str] = []  # in the confinement of the latest worker, by its own account
        super().__init__(
            additional_authorized_imports,
            max_print_outputs_length,
            additional_functions,
            timeout_seconds,
            memory_mb=default_memory_mb() if memory_mb is None else memory_mb,
            disk_mb=disk_mb,
            max_processes=max_processes,
            network=network,
            env=env,
            restore_state=not self.forks,
            require_confinement=require_confinement,
        )

    @property
    def confined(self) -> bool:
        """Whether every guarantee in `check_confinement` was seen enforced."""
        from ferrule_executor_local._check import is_confined

        return is_confined(self)

    def check_confinement(self) -> ConfinementReport:
        """What was refused to a sandbox that tried canaries of the host's. That is tried once in a process."""
        from ferrule_executor_local._check import check

        return check(self).without(self._gaps)

    @property
    def scratch(self) -> Path:
        """The code's own directory. Kept until `cleanup`; outside a run, for good if an answer names a path in it."""
        return Path(self._open_launcher().workspace.scratch)

    def check_allow_list(self, hosts: list[str]) -> None:
        if sys.platform != "linux" or not self.forks:
            raise ConfigurationError(
                'Only on Linux can "local" enforce a network allow-list: use executor_type="docker", or pass '
                "network=False or network=True."
            )

    def grant_read(self, paths: Iterable[str]) -> None:
        self.read += self.ungranted_paths([_real_path("read", path) for path in paths], self.read)

    def describe(self) -> str:
        libraries = describe_libraries(["*"] if self.imports_anything else self.authorized_imports, self.packages)
        return f"{libraries} {super().describe()}".strip()

    def describe_files(self) -> str:
        read, write = ([self._as_code_names(path) for path in paths] for paths in (self.read, self.write))
        return f"{super().describe_files()} {describe_grants(read, write)}".strip()

    def execute(self, code: str, tape: ReplayLog | None = None) -> Execution:
        if tape is not None:
            launcher = self._open_launcher(_workspace_named_in(tape))
            if not (launcher.is_in_replay_log or tape.entries or tape.finished):
                yield ReplayEntries([["workspace", launcher.workspace.name]])
        # A replay log has to see the import, which draws numpy's seed.
        self._unrecorded_block = options.code(code) if tape is None and not self.restore_state else ""
        if self._launcher:  # what happened between blocks must not be in this one's output, which a replay compares
            self._launcher.report_removed_links()
        try:
            result = yield from super().execute(code, tape)
        except InterpreterError as error:
            self._note_removed_links(error)
            raise
        finally:
            self._unrecorded_block = ""
        if self._launcher:
            self._launcher.is_in_replay_log |= tape is not None  # not before: a block that fails may never be repeated
            self._note_removed_links(result)
            if result.is_final_answer and not self._has_result_files:
                self._launcher.workspace.keep_if_named_in(result.output)
        return result

    def attach(self, blobs: Blobs, *, is_stored: bool) -> None:
        super().attach(blobs, is_stored=is_stored)
        self._has_result_files = True

    def detach(self) -> None:
        super().detach()
        self._has_result_files = False

    def load_workspace(self, directory: str) -> Snapshot:
        if self._base:
            raise ConfigurationError(
                "With a workspace, relative paths are in its copy: leave folder out, and give read and write in full."
            )
        launcher = self._open_launcher()
        is_untouched = not (launcher.workspace.is_used or self.restore_state)
        return self.import_workspace(directory, Path(launcher.workspace.scratch) if is_untouched else None)

    def share_workspace(self, workspace: Workspace) -> str:
        self._open_launcher().project = workspace
        return ""

    def restore_files(self, state: FileState) -> None:
        self._open_launcher(Path(state.directory).parent.name).is_in_replay_log = True
        super().restore_files(state)

    def worker_settings(self) -> dict[str, Any]:
        return super().worker_settings() | self._open_launcher().prepare(self)

    def start_worker(self) -> WorkerStream:
        return self._open_launcher().start(self, self._unrecorded_block)

    def worker_started(self, greeting: dict[str, Any]) -> None:
        self._gaps = greeting["gaps"]
        report = self.check_confinement()
        if report.gaps and isinstance(self.network, list):
            raise ExecutorError(f"{report.problem}, so it cannot enforce a network allow-list: {report.remedy}.")
        self._open_launcher().report_gaps(report, self.require_confinement)

    def cleanup(self) -> None:
        super().cleanup()
        launcher, self._launcher = self._launcher, None
        if launcher:
            launcher.workspace.close()

    def _note_removed_links(self, outcome: CodeOutput | InterpreterError) -> None:
        if self._launcher and (note := self._launcher.report_removed_links()):
            outcome.logs = "\n".join(filter(None, [outcome.logs.removesuffix("\n"), note]))

    def _describe_directory(self, sent: list[str]) -> str:
        if not (self.folder and (files := files_in(self.folder))):
            return super()._describe_directory(sent)
        return f"Your working directory has the user's files: {', '.join([*map(repr, sent), files])}."

    def _as_code_names(self, path: str) -> str:
        is_relative = self._base and Path(path).is_relative_to(self._base)
        return (os.path.relpath(path, self._base) if is_relative else path) + "/" * os.path.isdir(path)

    def _open_launcher(self, earlier_name: object = None) -> Launcher:
        if self._launcher is None:
            from ferrule_executor_local._launcher import Launcher

            self._launcher = Launcher(self.write, self._base, earlier_name)
        return self._launcher


def _workspace_named_in(log: ReplayLog) -> object:
    return log.entries[0][1] if log.entries and log.entries[0][0] == "workspace" else None


def _real_path(option: str, path: Any) -> str:
    if not (isinstance(path, str | os.PathLike) and isinstance(text := os.fspath(path), str) and text):
        raise ConfigurationError(f"{option} takes paths, and was given {path!r}.")
    if not os.path.exists(expanded := os.path.expanduser(text)):
        raise ConfigurationError(f"{option} names {text!r}, which does not exist: create it, or correct the path.")
    return os.path.realpath(expanded)
