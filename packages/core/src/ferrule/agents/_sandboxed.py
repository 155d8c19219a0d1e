"""An agent with an executor: the place where its code, its workspace and its file tools are."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from ferrule._smolagents.executor_edits import HandedOut
from ferrule._util.objects import Fallback, is_overridden, overridable
from ferrule.agents._multi_step import MultiStepAgent
from ferrule.errors import ConfigurationError, StoreError
from ferrule.executors import PythonExecutor
from ferrule.flow import Call, Flow
from ferrule.policy import site_policy
from ferrule.registry import Registry
from ferrule.runs import Run
from ferrule.runs._resume import stored_files
from ferrule.runs._sandbox import save_snapshot
from ferrule.runs._session import Session

_used_executors: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by any agent's run


class SandboxedAgent(MultiStepAgent):
    """The base class of `CodeAgent` and `ToolCallingAgent`, which manages their sandbox.

    `MultiStepAgent` describes the other arguments.

    Args:
        executor: An executor that you built and will clean up. It serves one run at a time.
        executor_type: A registered name. Each run gets its own executor, built with `executor_kwargs`.
        workspace: A directory that the sandbox gets a private copy of. `RunResult.changes` has the diff.
        checkpoints: With False, a stored run holds no files or variables, and is resumed by replay alone.
    """

    workspace = Fallback[str | None]("_workspace")
    checkpoints = Fallback[bool]("_checkpoints")
    _sample_executor: PythonExecutor | None = None
    _handed_out: HandedOut | None = None

    def __init__(
        self,
        *args: Any,
        executor: PythonExecutor | None = None,
        executor_type: str = "local",
        executor_kwargs: Mapping[str, Any] | None = None,
        workspace: str | os.PathLike[str] | None = None,
        checkpoints: bool = True,
        **kwargs: Any,
    ) -> None:
        self.executor, self.executor_type, self.executor_kwargs = executor, executor_type, dict(executor_kwargs or {})
        self._workspace, self._checkpoints = site_policy().workspace(_directory(workspace)), checkpoints
        self._executor_user: list[Session] = []  # at most one; a list, so that copies of the agent share it
        self._executor_lock = threading.Lock()
        super().__init__(*args, **kwargs)
        if self._needs_executor() and executor is None and not is_overridden(self, "create_python_executor"):
            # Executors start lazily, so this only finds a wrong name or option early, and describes a run's own
            self._sample_executor = self.create_python_executor()
            self._sample_executor.cleanup()

    @property
    def python_executor(self) -> PythonExecutor:
        """The interpreter of the caller's current or latest run. One that you patch serves later runs as `executor`."""
        self._keep_edited_executor()
        sandbox = self._session.sandbox
        if sandbox.suspended and not self._run:
            sandbox.abandon_block()
        executor = sandbox.open(self.executor, self.create_python_executor)
        if not (self._run or self.executor or (self._handed_out and self._handed_out.executor is executor)):
            self._handed_out = HandedOut(executor)
        return executor

    @python_executor.setter
    def python_executor(self, executor: PythonExecutor) -> None:
        self._session.close()
        if executor is not self.executor:  # it no longer takes turns with its copies
            self.executor, self._executor_user = executor, []

    @overridable
    def create_python_executor(self) -> PythonExecutor:
        return self._create_executor()

    def _prepare_parts(self, run: Run) -> Flow[None]:
        if self._needs_executor():
            yield from Call(self._equip_executor, run)
            yield from run.hooks.collect("prepare_executor", run, executor=self.python_executor)
        is_rebuilt = run.journal.position and not run.session.sandbox.is_current
        stored = stored_files(run).workspace if self._workspace and is_rebuilt else None
        if stored and stored.source != self._workspace:
            raise StoreError(f"The run {run.id!r} has a copy of {stored.source}: give that as its workspace, or none.")
        if is_rebuilt and not stored:
            yield from self._load_workspace(run)  # the store has no copy, and the blocks to be replayed need one
        if is_rebuilt and not run.session.sandbox.is_stored:
            yield from self._attach_files(run)

    def solve(self, run: Run) -> Flow[Any]:
        yield from self._load_workspace(run)  # only now, since a store takes blobs only for a run that has begun
        yield from self._attach_files(run)
        return (yield from super().solve(run))

    def _load_workspace(self, run: Run) -> Flow[None]:
        if self._workspace and not run.session.sandbox.state.workspace:
            copied = yield from Call(self.python_executor.load_workspace, self._workspace)
            yield from save_snapshot(run, copied, "workspace")

    def _attach_files(self, run: Run) -> Flow[None]:
        files, sandbox = run.top.options.files or {}, run.session.sandbox
        names = [name for name in files if name not in sandbox.state.given]
        if not (names and (send := getattr(sandbox.executor, "send_file", None))):
            return
        yield from Call(lambda: [send(files[name], name) for name in names])
        if snapshot := (yield from Call(self.python_executor.snapshot)):
            yield from save_snapshot(run, replace(snapshot, are_given=True), "attached")

    def _needs_executor(self) -> bool:
        plugins = self._run.hooks.plugins if self._run else self.plugins
        return (
            bool(self._workspace)
            or any(tool.in_sandbox for tool in self.tools.values())
            or any(getattr(plugin, "needs_sandbox", False) for plugin in plugins)
        )

    def _create_executor(self, **options: Any) -> PythonExecutor:
        options |= site_policy().executor_options(self.executor_type, self.executor_kwargs)
        executor: PythonExecutor = Registry("executor").create(self.executor_type, **options)
        return executor

    def _keep_edited_executor(self) -> None:
        """A new executor would lack the edit, which may be a guard."""
        if self.executor is None and self._handed_out and self._handed_out.is_edited():
            self.executor, self._executor_user = self._handed_out.executor, self._handed_out.user
            if not self._is_copy:  # other copies may be using it
                self.on_cleanup(self.executor.cleanup)

    def _equip_executor(self, run: Run) -> None:
        self._keep_edited_executor()
        if self.executor is not None:
            site_policy().executor_options(None, {})
            self._take_shared_executor(run)
        sandbox, executor = run.session.sandbox, self.python_executor
        is_stored = bool(run.journal.log and self._checkpoints)
        sandbox.attach(run.top.session.sandbox.blobs, run.journal.log if is_stored else None)
        if sandbox.state.files and not (sandbox.is_current or run.journal.log):  # after `cleanup`
            executor.restore_files(sandbox.state)

    def _take_shared_executor(self, run: Run) -> None:
        with self._executor_lock:
            is_used = id(self.executor) in _used_executors
            if self._executor_user and self._executor_user[0] is not run.session:
                if self._executor_user[0].busy.locked():
                    raise ConfigurationError(
                        "An executor= instance serves one run at a time: use executor_type to run several."
                    )
                getattr(self.executor, "reset", lambda: None)()
                self._executor_user[0].close()
            elif run.journal.position and not (run.session.sandbox.is_current or run.outer) and is_used:
                getattr(self.executor, "reset", lambda: None)()  # a replay must not build on another run's variables
            _used_executors[id(self.executor)] = self.executor
            self._executor_user[:] = [run.session]


def _directory(workspace: str | os.PathLike[str] | None) -> str | None:
    if workspace is None:
        return None
    if not isinstance(workspace, str | os.PathLike) or not os.path.isdir(path := os.path.expanduser(workspace)):
        raise ConfigurationError(f"workspace must be a directory that exists, not {workspace!r}.")
    return os.path.realpath(path)
