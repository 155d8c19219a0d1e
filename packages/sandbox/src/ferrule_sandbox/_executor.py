"""The host's side of every executor that runs the worker."""

import os
import threading
from base64 import b64encode
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ferrule.errors import ConfigurationError, ExecutorError, InterpreterError
from ferrule.executors import CodeOutput, Execution, HostCall, PythonExecutor, Tape, TapeEntries
from ferrule_sandbox import options
from ferrule_sandbox._channel import Channel, WorkerLost
from ferrule_sandbox._exchange import Exchange, Step, Stopped
from ferrule_sandbox._handles import HostCodec
from ferrule_sandbox._state import Variables
from ferrule_sandbox._streams import WorkerStream
from ferrule_sandbox.guest.codec import Placeholder
from ferrule_sandbox.guest.services import FILE_CHUNK_BYTES
from ferrule_sandbox.guest.wire import SerializationError, dump_json

_KEPT = "The variables are as they were before this block."
_LOST = "The variables of earlier blocks are lost: define them again."
_SERVICE_SECONDS = 600

Conversation = Generator[HostCall | TapeEntries, Any, dict[str, Any]]


class WorkerExecutor(PythonExecutor):
    """Runs blocks in a worker that starts on first use. A subclass implements `start_worker`.

    With `restore_state`, a lost worker is replaced, and the earlier blocks are repeated in the new one, their tool
    calls answered from a record that is kept in memory.
    """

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
        network: bool = False,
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
        self.network = options.flag("network", network)
        self.env = options.environment(env)
        self.restore_state = options.flag("restore_state", restore_state)
        self.require_confinement = options.flag("require_confinement", require_confinement)
        self._channel: Channel | None = None
        self._busy = threading.Lock()
        self._interrupted = False
        self._forget()

    def start_worker(self) -> WorkerStream:
        """Start a worker and return its stream. Raise `ExecutorError`, leaking nothing, if that fails."""
        raise NotImplementedError(f"{type(self).__name__} must implement start_worker.")

    def worker_settings(self) -> dict[str, Any]:
        """What the worker is told first. A subclass may add "scratch", "cwd" and "write", as the worker sees them."""
        return {
            "imports": self.authorized_imports,
            "max_prints": self.max_print_outputs_length,
            "memory_mb": self.memory_mb,
            "disk_mb": self.disk_mb,
            "max_processes": self.max_processes,
            "network": self.network,
            "env": self.env,
            "write": [],
        }

    def worker_started(self, greeting: dict[str, Any]) -> None:
        """Called before any code reaches a new worker, with its "scratch" folder and its confinement's "gaps"."""

    def _preamble(self) -> bytes:
        return b""

    @property
    def state(self) -> Variables:
        """The variables, as a mapping that copies each one out or in when it is used."""
        return Variables(self)

    def send_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        tools = options.tools(tools)
        self._unsent_tools.update(name for name in tools if name not in self._tools)
        self._tools.update(tools)

    def send_variables(self, variables: Mapping[str, Any]) -> None:
        trees = {}
        for name, value in variables.items():
            try:
                trees[name] = self._codec.encode(value)
                dump_json(trees[name])
            except SerializationError as error:
                raise SerializationError(f"The variable {name!r} cannot be sent. {error}") from error
        self._variables.update(trees)
        self._unsent_variables.update(trees)

    def forget_variable(self, name: str) -> None:
        self._variables.pop(name, None)
        self._unsent_variables.pop(name, None)
        self._finish(self._perform(self._step({"service": ["nothing"], "forget": [name]}, _SERVICE_SECONDS)))

    def variable_names(self) -> list[str]:
        return list(dict.fromkeys([*self._names, *self._unsent_variables]))

    def execute(self, code: str, tape: Tape | None = None) -> Execution:
        step = self._step({"code": options.code(code)}, self.timeout_seconds)
        step.tape, step.yields_tape = tape or (Tape() if self.restore_state else None), tape is not None
        try:
            result = yield from self._perform(step)
        except InterpreterError as error:
            if not step.answer:
                raise
            result, step.logs = {}, error.logs  # the answer stands, though the block would not unwind
        if step.answer:
            return CodeOutput(step.answer[0], step.logs, True)
        if "error" in result:
            raise InterpreterError(str(result["error"]), logs=step.logs)
        try:
            return CodeOutput(self._codec.decode(result.get("value")), step.logs, False)
        except SerializationError as error:
            return CodeOutput(Placeholder("object", str(result.get("text") or f"<{error}>")), step.logs, False)

    def ask_worker(self, service: str, *args: Any, repeat: bool = False) -> Any:
        """Call one of `guest.services`. With `repeat`, it is called again when a lost worker's state is restored."""
        step = self._step({"service": [service, *args]}, _SERVICE_SECONDS)
        result = self._finish(self._perform(step, keep=repeat))
        if "error" in result:
            raise InterpreterError(str(result["error"]))
        return self._codec.decode(result.get("value"))

    def send_file(self, source: bytes | str | os.PathLike[str], path: str | None = None) -> str:
        """Copy bytes or a host file to `path`, by default the file's name. Returns where code finds it."""
        if isinstance(source, bytes):
            if path is None:
                raise ConfigurationError("send_file needs a path for these bytes: pass one as its second argument.")
            data = source
        else:
            with open(source, "rb") as file:
                data, path = file.read(), path or os.path.basename(source)
        for offset in range(0, len(data) or 1, FILE_CHUNK_BYTES):
            chunk = b64encode(data[offset : offset + FILE_CHUNK_BYTES]).decode()
            placed = self.ask_worker("write_file", os.fspath(path), offset, chunk, repeat=True)
        return str(placed)

    def fetch_file(self, path: str | os.PathLike[str]) -> bytes:
        """The content of a file as code would read it, up to `disk_mb`."""
        data = bytearray()
        while len(data) <= self.disk_mb << 20:
            chunk = self.ask_worker("read_file", os.fspath(path), len(data))
            if not isinstance(chunk, bytes):
                raise InterpreterError(f"The sandbox did not send the content of {path}.")
            data += chunk
            if len(chunk) < FILE_CHUNK_BYTES:
                return bytes(data)
        raise InterpreterError(f"{path} is larger than disk_mb, which is {self.disk_mb}: raise that option.")

    def interrupt(self) -> None:
        self._interrupted = True

    def reset(self) -> None:
        self.cleanup()
        self._forget()

    def cleanup(self) -> None:
        self._interrupted = True
        self._journal.clear()
        self._drop_worker()

    def _forget(self) -> None:
        self._codec = HostCodec()
        self._tools = options.tools({"final_answer": options.final_answer, **self.additional_functions})
        self._variables: dict[str, Any] = {}
        self._journal: list[Step] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._unsent_tools = set(self._tools)
        self._unsent_variables = dict(self._variables)
        self._names: list[str] = []

    def _drop_worker(self) -> None:
        channel, self._channel = self._channel, None
        if not self._journal:
            self._start_afresh()
        if channel:
            channel.close()

    def _step(self, command: dict[str, Any], timeout: float | None) -> Step:
        return Step(command, timeout, replies=[] if self.restore_state else None)

    def _perform(self, step: Step, keep: bool = True) -> Conversation:
        """Carry out a command. If it raises, the worker's state is as before, or the error says that it is lost."""
        if not self._busy.acquire(blocking=False):
            raise ExecutorError("This executor is already running a block: give each concurrent run its own executor.")
        try:
            self._interrupted = False
            for retries in (int(self.restore_state), 0):
                try:
                    return (yield from self._attempt(step, keep))
                except WorkerLost as lost:
                    had_variables = bool(self._names)
                    self._drop_worker()
                    if self._interrupted or not retries:
                        kept = bool(self._journal) or not had_variables
                        message = f"The sandbox was lost: {lost}. {_KEPT if kept else _LOST}"
                        raise InterpreterError(message, logs=step.logs, rolled_back=kept) from lost
            raise AssertionError("the last attempt returns or raises")
        finally:
            self._busy.release()

    def _attempt(self, step: Step, keep: bool) -> Conversation:
        channel = self._channel or self._connect()
        # Definitions travel with the command, and again with the next one if this one is undone.
        tools = {name: options.description(self._tools[name]) for name in self._unsent_tools}
        variables = dict(self._unsent_variables)
        if tools or variables:
            step.command.update(tools=tools, variables=variables)
        exchange = self._exchange(channel, step)
        try:
            result = yield from exchange.run()
            yield from exchange.store(result.get("tape", []))
        except Stopped as stop:
            report = channel.abort() if stop.report is None else stop.report
            kept = self._recover(report)
            message, logs = f"{stop} {_KEPT if kept else _LOST}", str(report.get("logs", step.logs))
            raise stop.kind(message, logs=logs, rolled_back=kept) from stop.__cause__
        except WorkerLost:
            raise
        except BaseException:
            self._recover(channel.abort())
            raise
        self._unsent_tools -= tools.keys()
        for name, tree in variables.items():
            if self._unsent_variables.get(name) is tree:
                self._unsent_variables.pop(name, None)
        if isinstance(result.get("names"), list):
            self._names = [str(name) for name in result["names"]]
        if self.restore_state and (keep or tools or variables):
            self._journal.append(_for_replay(step, keep, failed="error" in result))
        return result

    def _exchange(self, channel: Channel, step: Step) -> Exchange:
        return Exchange(channel, step, self._codec, self._tools, lambda: self._interrupted)

    def _recover(self, report: dict[str, Any]) -> bool:
        """Whether the variables are, or will again be, as they were before the command."""
        if report.get("kept"):
            return True
        had_variables = bool(self._names)
        self._drop_worker()
        return bool(self._journal) or not had_variables

    def _connect(self) -> Channel:
        settings = self.worker_settings()
        channel = Channel(self.start_worker())
        try:
            self.worker_started(channel.start(self._preamble(), settings))
            self._replay(channel)
        except BaseException:
            channel.close()
            raise
        self._channel = channel
        return channel

    def _replay(self, channel: Channel) -> None:
        try:
            for step in self._journal:
                result = self._finish(self._exchange(channel, replace(step, answer=[])).run())
                if "error" in result and not step.command["failed"]:
                    raise Stopped(str(result["error"]))
        except Stopped as stop:
            if self._interrupted:
                raise InterpreterError(f"{stop} {_KEPT}", rolled_back=True) from None
            self._journal.clear()
            self._start_afresh()
            raise InterpreterError(f"The sandbox was lost, and could not be restored. {stop}\n{_LOST}") from None

    @staticmethod
    def _finish(conversation: Conversation) -> dict[str, Any]:
        """Run a conversation that needs nothing from the caller."""
        try:
            next(conversation)
        except StopIteration as finished:
            return dict(finished.value)
        conversation.close()
        raise InterpreterError(f"The sandbox called a tool outside a block. {_KEPT}", rolled_back=True)


def _for_replay(step: Step, keep: bool, failed: bool) -> Step:
    command = step.command | {"replayed": True, "failed": failed} | ({} if keep else {"service": ["nothing"]})
    tape = Tape([*step.tape.entries, *step.recorded], finished=True) if step.tape else None
    return Step(command, step.timeout and 2 * step.timeout, tape, replies=step.replies)
