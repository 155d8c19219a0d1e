"""Carries out an executor's commands in its worker, and replaces a worker that is lost."""

from __future__ import annotations

import weakref
from base64 import b64encode
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any, cast

from ferrule.agent_types import is_image
from ferrule.errors import ExecutorError, InterpreterError
from ferrule.executors import CodeOutput, Execution, ReplayLog, SandboxCall
from ferrule.snapshots import Snapshot
from ferrule_sandbox import options
from ferrule_sandbox._channel import Channel, WorkerLost
from ferrule_sandbox._exchange import Exchange, News, deny_connection
from ferrule_sandbox._handles import HostCodec
from ferrule_sandbox._snapshots import Snapshots
from ferrule_sandbox._steps import OnConnection, Reply, Step, Stopped
from ferrule_sandbox.guest.codec import Placeholder
from ferrule_sandbox.guest.interpreter.proxies import host_exception
from ferrule_sandbox.guest.interpreter.services import FILE_CHUNK_BYTES
from ferrule_sandbox.guest.wire import SerializationError, dump_json

if TYPE_CHECKING:
    from ferrule_sandbox._connections import Connections
    from ferrule_sandbox._executor import WorkerExecutor

_KEPT = "The variables are as they were before this block."
_LOST = "The variables of earlier blocks are lost: define them again."
_SERVICE_SECONDS = 600
_CHECKPOINT_SECONDS = 30
_MAX_PLOTS = 4

Conversation = Generator[News, Any, dict[str, Any]]


class WorkerClient:
    """Knows what the worker holds, so that a new one can be given the same.

    Attributes:
        is_provisioned: For the executor to set. It is cleared whenever the next worker would start empty.
    """

    def __init__(self, executor: WorkerExecutor) -> None:
        self._executor = cast("WorkerExecutor", weakref.proxy(executor))  # so that dropping it ends the worker at once
        self._tools = options.tools({"final_answer": options.final_answer, **executor.additional_functions})
        self._variables: dict[str, Any] = {}
        self._unedited_imports: list[str] | None = list(executor.authorized_imports)
        self.sent_files: list[str] = []
        self._journal: list[Step] = []
        self._codec = HostCodec(executor.memory_mb)
        self._channel: Channel | None = None
        self._connections: Callable[[Step], Connections] | None = None  # of that channel, under an allow-list
        self._busy = Lock()
        self._interrupted = False
        self._exchange_under_way: Exchange | None = None
        client = weakref.proxy(self)
        self.snapshots = Snapshots(lambda *service: client._ask_for_state(*service), executor.disk_mb << 20)
        self._start_afresh()

    @property
    def is_connected(self) -> bool:
        return self._channel is not None

    def is_alive(self) -> bool:
        exchange = self._exchange_under_way
        if exchange and exchange.connections and not exchange.is_waiting:  # paused at a connection, so it cannot answer
            return exchange.connections.has_worker
        try:
            if self.is_connected:
                self.ask("nothing")
        except InterpreterError:
            return False
        return True

    def send_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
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
        self._sent_since_block.update(trees)

    def forget_variable(self, name: str) -> None:
        self._variables.pop(name, None)
        self._unsent_variables.pop(name, None)
        _finish(self._perform(self._step({"service": ["nothing"], "forget": [name]}, _SERVICE_SECONDS)))

    def variable_names(self) -> list[str]:
        return list(dict.fromkeys([*self._names, *self._unsent_variables]))

    def execute(self, code: str, replay_log: ReplayLog | None) -> Execution:
        snapshots = self.snapshots
        yield from snapshots.before_block()
        command: dict[str, Any] = {"code": code, "watch": True} if snapshots.is_attached else {"code": code}
        if self._executor.authorized_imports != self._unedited_imports:  # the program has changed the list
            command["imports"], self._unedited_imports = self._executor.imports_in_effect, None
        step = self._step(command, self._executor.timeout_seconds)
        step.replay_log = replay_log or (ReplayLog() if self._executor.restore_state else None)
        step.yields_entries, step.has_blobs = replay_log is not None, replay_log is not None and snapshots.is_stored
        if replay_log is None:  # nothing is recorded, so a replay could differ
            snapshots.require_checkpoint()
        try:
            result = yield from self._perform(step)
        except InterpreterError as error:
            if not step.answer:
                raise
            result, step.logs = {}, error.logs  # the answer stands, though the block would not unwind
        value = step.answer[0] if step.answer else self._last_value(result)
        hints = result["hints"] if isinstance(result.get("hints"), list) else []
        if result:
            snapshots.note_block(hints, step.seconds)
            self._sent_since_block &= self._unsent_variables.keys()
        if "error" in result and not step.answer:
            raise InterpreterError(str(result["error"]), logs=step.logs)
        plots = self._plots() if "figures" in hints and snapshots.is_attached else []
        assigned = result["assigned"].items() if isinstance(result.get("assigned"), dict) else ()
        kinds = {str(name): str(kind) for name, kind in assigned}
        differing = [str(name) for name in result["differing"]] if isinstance(result.get("differing"), list) else []
        return CodeOutput(value, step.logs, bool(step.answer), images=plots, assigned=kinds, differing=differing)

    def snapshot(self) -> Snapshot | None:
        has_worker = self.is_connected or self._journal  # or one that would be restored
        return self.snapshots.take(self._exchange_under_way is None) if has_worker else None

    def call(self, request: SandboxCall) -> Any:
        self.snapshots.note_change()
        service = ["call_function", request.source, request.function, request.arguments]
        on_connection = request.on_connection or (lambda news: None)
        match self._codec.decode(self._serve(service, self._executor.timeout_seconds, True, on_connection)):
            case {"value": value}:
                return value
            case {"error": [str(name), str(base), str(message)]}:
                error = host_exception(name[:100], base, message)
                raise error if isinstance(error, Exception) else InterpreterError(message)
        raise InterpreterError("The sandbox did not send the tool's result.")

    def ask(self, service: str, *args: Any, repeat: bool = False) -> Any:
        is_the_codes_work = service in ("shown_figures", "call_function")
        seconds = self._executor.timeout_seconds if is_the_codes_work else _SERVICE_SECONDS
        return self._codec.decode(self._serve([service, *args], seconds, repeat))

    def write_file(self, path: str, data: bytes) -> str:
        """Returns its absolute path in the sandbox."""
        for offset in range(0, len(data) or 1, FILE_CHUNK_BYTES):
            chunk = b64encode(data[offset : offset + FILE_CHUNK_BYTES]).decode()
            placed = self.ask("write_file", path, offset, chunk, repeat=True)
        self.snapshots.note_sent(str(placed))
        self.sent_files.append(path)
        return str(placed)

    def read_file(self, path: str, disk_mb: int) -> bytes:
        data = bytearray()
        while len(data) <= disk_mb << 20:
            chunk = self.ask("read_file", path, len(data))
            if not isinstance(chunk, bytes):
                raise InterpreterError(f"The sandbox did not send the content of {path}.")
            data += chunk
            if len(chunk) < FILE_CHUNK_BYTES:
                return bytes(data)
        raise InterpreterError(f"{path} is larger than disk_mb, which is {disk_mb}: raise that option.")

    def interrupt(self) -> None:
        self._interrupted = True

    def end_worker(self) -> None:
        """The next command starts a new one, with the tools and the variables that were sent."""
        self.interrupt()
        self._journal.clear()
        self._drop_worker()

    def _last_value(self, result: dict[str, Any]) -> Any:
        try:
            return self._codec.decode(result.get("value"))
        except SerializationError as error:
            return Placeholder("object", str(result.get("text") or f"<{error}>"))

    def _plots(self) -> list[Any]:
        with suppress(InterpreterError, SerializationError, TypeError):
            return list(filter(is_image, self.ask("shown_figures")))[:_MAX_PLOTS]
        return []

    def _ask_for_state(self, service: str, *args: Any) -> Any:
        # Pickling runs the code's own methods and its libraries', which may hang.
        is_saving = service == "save_checkpoint"
        seconds = max(_CHECKPOINT_SECONDS, self._executor.timeout_seconds or 0) if is_saving else _SERVICE_SECONDS
        return self._serve([service, *args], seconds, repeat=service in ("restore_files", "load_checkpoint"))

    def _serve(
        self, service: list[Any], seconds: float | None, repeat: bool, on_connection: OnConnection | None = None
    ) -> Any:
        exchange = self._exchange_under_way
        if exchange and exchange.is_waiting and service[0] != "variable":
            result = exchange.serve(service, seconds or float("inf"), repeat, on_connection)
        else:
            step = self._step({"service": service}, seconds)
            step.on_connection = on_connection
            result = _finish(self._perform(step, repeat))
        if "error" in result:
            raise InterpreterError(str(result["error"]))
        return result.get("value")

    def _start_afresh(self) -> None:
        self._sent_since_block: set[str] = set()
        self._must_restart = False
        self._unsent_tools = set(self._tools)
        self._unsent_variables = dict(self._variables)
        self._names: list[str] = []
        self.is_provisioned = False

    def _drop_worker(self) -> bool:
        """Returns whether the next worker will have the same variables."""
        kept = bool(self._journal) or not self._names
        channel, self._channel = self._channel, None
        self.snapshots.rescue = None
        if not self._journal:
            self.snapshots.require_checkpoint()  # a replay would bring back what the run itself has lost
            self._start_afresh()
        if channel:
            channel.close()
        return kept

    def _step(self, command: dict[str, Any], timeout: float | None) -> Step:
        replies: list[Reply] | None = [] if self._executor.restore_state else None
        return Step(command, timeout, transfer_seconds=self._executor._transfer_seconds, replies=replies)

    def _perform(self, step: Step, repeat: bool = True) -> Conversation:
        """Carry out a command. If it raises, the worker's state is as before, or the error says that it is lost."""
        if not self._busy.acquire(blocking=False):
            raise ExecutorError("This executor is already running a block: give each concurrent run its own executor.")
        try:
            self._interrupted = False
            may_retry = self._executor.restore_state
            while True:
                try:
                    return (yield from self._attempt(step, repeat))
                except WorkerLost as lost:
                    kept = self._drop_worker()
                    if self._interrupted or not may_retry:
                        raise _failure(f"The sandbox was lost: {lost}.", kept, step.logs) from lost
                    may_retry = False
        finally:
            self._busy.release()

    def _attempt(self, step: Step, repeat: bool) -> Conversation:
        channel = self._channel or self._connect()
        if self._must_restart:
            self._restart(channel)
        # Definitions travel with the command, and again with the next one if this one is undone.
        tools = {name: options.describe_tool(self._tools[name]) for name in self._unsent_tools}
        variables = dict(self._unsent_variables)
        if tools or variables:
            step.command.update(tools=tools, variables=variables)
        result = yield from self._run_or_undo(channel, step)
        self._unsent_tools -= tools.keys()
        for name, tree in variables.items():
            if self._unsent_variables.get(name) is tree:  # or a tool has sent a newer value meanwhile
                self._unsent_variables.pop(name, None)
        if isinstance(result.get("names"), list):
            self._names = [str(name) for name in result["names"]]
        if self._executor.restore_state and (repeat or tools or variables):
            self._journal.append(_for_replay(step, repeat, failed="error" in result))
        return result

    def _run_or_undo(self, channel: Channel, step: Step) -> Conversation:
        exchange = self._exchange_under_way = self._exchange(channel, step)
        try:
            result = yield from exchange.run()
            yield from exchange.store(result.get("tape", []))
            step.logs = exchange.with_notes(step.logs)
        except Stopped as stop:
            report = channel.abort() if stop.report is None else stop.report
            logs, kept = exchange.with_notes(str(report.get("logs", step.logs))), self._recover(report)
            error = _failure(str(stop), kept, logs, stop.kind)
            if "code" in step.command and not self._interrupted:
                self.snapshots.require_checkpoint()  # a replay skips the block, which may have moved open files on
            if (rescue := self.snapshots.rescue) and rescue.lost:
                error.args = (f"{error} Only these are lost, so make them again: {', '.join(rescue.lost)}.",)
            raise error from stop.__cause__
        except WorkerLost:
            raise
        except BaseException:
            self._recover(channel.abort())
            raise
        finally:
            self._exchange_under_way = None
        return result

    def _exchange(self, channel: Channel, step: Step) -> Exchange:
        runs_code = "code" in step.command or step.on_connection
        connections = self._connections(step) if self._connections and runs_code else None
        return Exchange(channel, step, self._codec, self._tools, self.snapshots, lambda: self._interrupted, connections)

    def _recover(self, report: dict[str, Any]) -> bool:
        """Whether the variables are, or will again be, as they were before the command."""
        self.snapshots.note_change()
        self._must_restart = self.snapshots.rescue is not None
        return True if report.get("kept") else self._drop_worker()

    def _restart(self, channel: Channel) -> None:
        """The forked copy that has taken over lacks a library's threads, so a fresh worker loads a checkpoint."""
        rescue, self._must_restart = self.snapshots.rescue, False
        if rescue is None:
            return
        if not channel.abort("restart").get("kept"):
            raise WorkerLost("it could not be restarted")
        tools = {name: options.describe_tool(tool) for name, tool in self._tools.items()}
        command = {
            "service": ["load_checkpoint", rescue.checkpoint, True],
            "tools": tools,
            "variables": self._variables,
        }
        try:
            result = _finish(self._exchange(channel, Step(command, _SERVICE_SECONDS)).run())
        except Stopped as stop:
            result = {"error": str(stop)}
        if "error" in result:
            raise WorkerLost(f"its variables could not be loaded ({str(result['error']).splitlines()[-1]})")
        self._unsent_variables |= {
            name: self._variables[name] for name in self._sent_since_block & self._variables.keys()
        }

    def _connect(self) -> Channel:
        executor = self._executor
        settings = executor.worker_settings()
        self._codec.connect(settings)
        stream, self._connections = executor.start_worker(), None
        if hosts := settings.get("allowed_hosts"):
            from ferrule_sandbox._connections import Connections
            from ferrule_sandbox._gateway import Gateway

            stream = Gateway(stream, hosts)
            self._connections = partial(Connections, stream, has_outputs=bool(settings["write"]))
        channel = Channel(stream)
        try:
            greeting = channel.start(executor._preamble(), settings)
            self.snapshots.directory = str(greeting.get("scratch"))
            executor.worker_started(greeting)
            self._replay(channel)
        except BaseException:
            channel.close()
            raise
        self._channel = channel
        return channel

    def _replay(self, channel: Channel) -> None:
        try:
            for step in self._journal:
                result = _finish(self._exchange(channel, replace(step, answer=[])).run())
                if "error" in result and not step.command["failed"]:
                    raise Stopped(str(result["error"]))
        except Stopped as stop:
            if self._interrupted:
                raise _failure(str(stop), kept=True) from None
            self._journal.clear()
            self._start_afresh()
            raise InterpreterError(f"The sandbox was lost, and could not be restored. {stop}\n{_LOST}") from None


def _failure(reason: str, kept: bool, logs: str = "", kind: type[InterpreterError] = InterpreterError) -> Exception:
    return kind(f"{reason} {_KEPT if kept else _LOST}", logs=logs, rolled_back=kept)


def _finish(conversation: Conversation) -> dict[str, Any]:
    """Run a conversation that needs nothing from the caller."""
    try:
        next(conversation)
    except StopIteration as finished:
        return dict(finished.value)
    conversation.close()
    raise _failure("The sandbox called a tool outside a block.", kept=True)


def _for_replay(step: Step, repeat: bool, failed: bool) -> Step:
    """Without `repeat`, only the definitions that travelled with the command are kept."""
    command = step.command | {"replayed": True, "failed": failed}
    if not repeat:
        command["service"] = ["nothing"]
    replay_log = ReplayLog(step.entries, finished=True) if step.replay_log else None
    fresh: dict[str, Any] = {"yields_entries": False, "answer": [], "recorded": []}
    fresh["on_connection"] = step.on_connection and deny_connection  # and let go of the run
    return replace(step, command=command, timeout=step.timeout and 2 * step.timeout, replay_log=replay_log, **fresh)
