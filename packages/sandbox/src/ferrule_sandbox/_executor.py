"""The host's side of every executor that runs the worker.

Building an agent builds one of these to check its options, so the machinery is in `_client`, imported on first use.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ferrule.errors import ConfigurationError, ExecutorError, InterpreterError, PolicyError
from ferrule.executors import Execution, ReplayLog, SandboxCall
from ferrule.policy import site_policy
from ferrule.snapshots import Blobs, FileState, Snapshot, Workspace
from ferrule_sandbox import options
from ferrule_sandbox._smolagents import SmolagentsExecutor
from ferrule_sandbox.description import HANDING_OVER, describe_hosts, describe_limits, list_names

if TYPE_CHECKING:
    from ferrule_sandbox._client import WorkerClient
    from ferrule_sandbox._state import Variables
    from ferrule_sandbox._streams import WorkerStream


class WorkerExecutor(SmolagentsExecutor):
    """Runs blocks in a worker that starts on first use. A subclass implements `start_worker`.

    With `restore_state`, a lost worker is replaced, and the earlier blocks are repeated in the new one, their tool
    calls answered from a record that is kept in memory.
    """

    file_access: ClassVar[Collection[str]] = ("send",)
    uses_proxy: ClassVar[bool] = False
    """Whether a list in `network` goes through the host's proxy, so that connections are reviewed and reported. Set
    it only if the worker has no network of its own whenever `network` is not True."""
    _transfer_seconds: ClassVar[float] = 0.0

    def __init__(
        self,
        additional_authorized_imports: Iterable[str] | None = None,
        max_print_outputs_length: int | None = None,
        additional_functions: Mapping[str, Callable[..., Any]] | None = None,
        timeout_seconds: float | None = 30,
        *,
        memory_mb: int = 2048,
        disk_mb: int = 1024,
        max_processes: int = 128,
        network: bool | Sequence[str] = False,
        env: Mapping[str, str] | None = None,
        restore_state: bool = False,
        require_confinement: bool = False,
    ) -> None:
        self.additional_authorized_imports = options.as_list(
            "additional_authorized_imports", additional_authorized_imports
        )
        self.authorized_imports = options.authorized_imports(self.additional_authorized_imports)
        self.max_print_outputs_length = options.print_limit(max_print_outputs_length)
        self.additional_functions = dict(additional_functions or {})
        self.timeout_seconds = options.seconds("timeout_seconds", timeout_seconds)
        self.memory_mb = options.whole_number("memory_mb", memory_mb, 32)
        self.disk_mb = options.whole_number("disk_mb", disk_mb, 1)
        self.max_processes = options.whole_number("max_processes", max_processes, 1)
        self.network = options.network(network)
        if isinstance(self.network, list):
            self.check_allow_list(self.network)
        self.env = options.environment(env)
        self.restore_state = options.flag("restore_state", restore_state)
        self.require_confinement = options.flag("require_confinement", require_confinement)
        options.tools(self.additional_functions)
        self._imports_when_opened: set[str] | None = None
        self._opened_client: WorkerClient | None = None
        self._opening = threading.Lock()

    def start_worker(self) -> WorkerStream:
        """Start a worker and return its stream. Raise `ExecutorError`, leaking nothing, if that fails."""
        raise NotImplementedError(f"{type(self).__name__} must implement start_worker.")

    def check_allow_list(self, hosts: list[str]) -> None:
        """Raise `ConfigurationError` unless code can be kept to these hosts. The constructor calls it."""
        if not self.uses_proxy:
            raise ConfigurationError(
                f"{type(self).__name__} cannot enforce a network allow-list: pass network=False or network=True, or "
                'use the executor "docker", or "local" on Linux.'
            )

    def worker_settings(self) -> dict[str, Any]:
        """What the worker is told first. A subclass may add "scratch", "cwd" and "write", as the worker sees them."""
        return {
            "imports": self.imports_in_effect,
            "max_prints": self.max_print_outputs_length,
            "memory_mb": self.memory_mb,
            "disk_mb": self.disk_mb,
            "max_processes": self.max_processes,
            **self._network_settings(),
            "env": self.env,
            "secrets": list(self.env),
            "write": [],
        }

    def worker_started(self, greeting: dict[str, Any]) -> None:
        """Called before any code reaches a new worker, with its "scratch" directory and its confinement's "gaps"."""

    @property
    def state(self) -> Variables:
        """The variables, as a mapping that copies each one out or in when it is used."""
        from ferrule_sandbox._state import Variables

        return Variables(self)

    @state.setter
    def state(self, variables: Mapping[str, Any]) -> None:
        if getattr(variables, "_executor", None) is self:  # as after `state |= ...`
            return
        replacement = dict(variables)
        self.state.clear()
        self._worker_client.send_variables(replacement)

    def send_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        self._worker_client.send_tools(options.tools(tools))
        self._list_tools(tools)

    def send_variables(self, variables: Mapping[str, Any]) -> None:
        self._worker_client.send_variables(variables)

    def forget_variable(self, name: str) -> None:
        self._worker_client.forget_variable(name)

    def variable_names(self) -> list[str]:
        return self._worker_client.variable_names()

    def describe(self) -> str:
        return describe_limits(self.timeout_seconds, self.memory_mb, self.network)

    def describe_files(self) -> str:
        sent = self._opened_client.sent_files if self._opened_client else []
        return f"{self._describe_directory(sent).strip()} {HANDING_OVER}"

    def execute(self, code: str, tape: ReplayLog | None = None) -> Execution:
        self._worker_client.send_tools(options.tools(self._take_edited_tools()))
        return (yield from self._worker_client.execute(options.code(code), tape))

    def allow_any_import(self) -> None:
        self._imports_when_opened = set(self.authorized_imports)

    @property
    def imports_anything(self) -> bool:
        opened = self._imports_when_opened  # whoever has taken a module off the list since means it to be refused
        return opened is not None and opened.issubset(self.authorized_imports) and getattr(self, "confined", False)

    @property
    def imports_in_effect(self) -> list[str]:
        return ["*"] if self.imports_anything else list(self.authorized_imports)

    def attach(self, blobs: Blobs, *, is_stored: bool) -> None:
        snapshots = self._worker_client.snapshots
        snapshots.blobs, snapshots.is_attached, snapshots.is_stored = blobs, True, is_stored

    def detach(self) -> None:
        if client := self._opened_client:
            client.snapshots.is_attached = client.snapshots.is_stored = False

    def is_alive(self) -> bool:
        return not self._opened_client or self._opened_client.is_alive()

    def load_workspace(self, directory: str) -> Snapshot:
        return self.import_workspace(directory, None)

    def import_workspace(self, directory: str, target: Path | None) -> Snapshot:
        """`target` is the sandbox's directory, if the host can write there and no code has run yet."""
        from ferrule_sandbox.workspace import import_directory

        snapshots = self._worker_client.snapshots
        imported = import_directory(Path(directory), snapshots.blobs, max_bytes=self.disk_mb << 20, target=target)
        workspace = Workspace(directory, imported.large, imported.instructions)
        workspace.instructions += self.share_workspace(workspace)
        try:
            snapshots.restore_files(imported.files, are_in_place=target is not None)
        except InterpreterError as error:
            raise ExecutorError(f"The workspace {directory} cannot be copied into the sandbox. {error}") from error
        return Snapshot(dict(imported.files), True, snapshots.directory, workspace)

    def share_workspace(self, workspace: Workspace) -> str:
        """Before a worker starts, let it read the files that are too large to copy. Returns a note for the model."""
        return "\nThis sandbox is on another machine, so those large files are not in it." if workspace.large else ""

    def snapshot(self) -> Snapshot | None:
        client = self._opened_client
        return client.snapshot() if client else None

    def restore_files(self, state: FileState) -> None:
        client = self._worker_client
        if state.workspace and not client.is_connected:
            self.share_workspace(state.workspace)
        client.snapshots.restore_files(state.files)
        client.is_provisioned |= state.has_sent_files

    def restore_variables(self, snapshot: Snapshot) -> None:
        self._worker_client.snapshots.restore_variables(snapshot)

    def call(self, request: SandboxCall) -> Any:
        return self._worker_client.call(request)

    def ask_worker(self, service: str, *args: Any, repeat: bool = False) -> Any:
        """Call one of the worker's services. With `repeat`, it is called again when a lost worker is restored."""
        return self._worker_client.ask(service, *args, repeat=repeat)

    def send_file(self, source: bytes | str | os.PathLike[str], path: str | None = None) -> str:
        """Copy bytes or a host file to `path`, by default the file's name. Returns where code finds it."""
        if isinstance(source, bytes):
            if path is None:
                raise ConfigurationError("send_file needs a path for these bytes: pass one as its second argument.")
            data = source
        else:
            with open(source, "rb") as file:
                data, path = file.read(), path or os.path.basename(source)
        return self._worker_client.write_file(os.fspath(path), data)

    def fetch_file(self, path: str | os.PathLike[str]) -> bytes:
        """The content of a file as code would read it, up to `disk_mb`."""
        return self._worker_client.read_file(os.fspath(path), self.disk_mb)

    def interrupt(self) -> None:
        if client := self._opened_client:
            client.interrupt()

    def reset(self) -> None:
        self.cleanup()
        self._opened_client = None
        self._forget_tools()

    def cleanup(self) -> None:
        if client := self._opened_client:
            client.end_worker()

    @property
    def _worker_client(self) -> WorkerClient:
        if client := self._opened_client:
            return client
        from ferrule_sandbox._client import WorkerClient

        with self._opening:
            self._opened_client = self._opened_client or WorkerClient(self)
            return self._opened_client

    def ungranted_paths(self, paths: Iterable[str], granted: Collection[str]) -> list[str]:
        """Those of the paths that `grant_read` has yet to add. Raises if they can no longer be added."""
        new = [path for path in paths if path not in granted]
        if new and site_policy().fixes("read"):
            raise PolicyError("The site policy fixes what code may read, so no file can be added.")
        if new and self._opened_client and self._opened_client.is_connected:
            raise ExecutorError("A running sandbox cannot be given more to read: grant it before the first block.")
        return new

    def _copyable_variables(self) -> dict[str, Any]:
        return self.state.copy()

    def _network_settings(self) -> dict[str, Any]:
        if isinstance(self.network, bool):
            return {"network": self.network}
        proxied = {"allowed_hosts": self.network} if self.uses_proxy else {}
        return {"network": not self.uses_proxy, "network_rule": describe_hosts(self.network), **proxied}

    def _describe_directory(self, sent: list[str]) -> str:
        return f"Your working directory starts {f'with {list_names(sent)}' if sent else 'empty'}."

    def _preamble(self) -> bytes:
        """What the worker's command reads before the first frame."""
        return b""
