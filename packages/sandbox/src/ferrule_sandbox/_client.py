"""Carries out an executor's commands in its worker, and replaces a worker that is lost."""

from __future__ import annotations

import weakref
from base64 import b64encode
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from threading import Lock
from typing import TYPE_CHECKING, Any, cast

from ferrule.errors import ExecutorError, InterpreterError
from ferrule.executors import CodeOutput, Execution, HostCall, ReplayEntries, ReplayLog
from ferrule_sandbox import options
from ferrule_sandbox._channel import Channel, WorkerLost
from ferrule_sandbox._exchange import Exchange, Step, Stopped
from ferrule_sandbox._handles import HostCodec
from ferrule_sandbox.guest.codec import Placeholder
from ferrule_sandbox.guest.interpreter.services import FILE_CHUNK_BYTES
from ferrule_sandbox.guest.wire import SerializationError, dump_json

if TYPE_CHECKING:
    from ferrule_sandbox._executor import WorkerExecutor

_KEPT = "The variables are as they were before this block."
_LOST = "The variables of earlier blocks are lost: define them again."
_SERVICE_SECONDS = 600

Conversation = Generator[HostCall | ReplayEntries, Any, dict[str, Any]]


class WorkerClient:
    """Knows what the worker holds, so that a new one can be given the same.

    Attributes:
        is_provisioned: For the executor to set. It is cleared whenever the next worker would start empty.
    """

    def __init__(self, executor: WorkerExecutor) -> None:
        self._executor = cast("WorkerExecutor", weakref.proxy(executor))  # so that dropping it ends the worker at once
        self._tools = options.tools({"final_answer": options.final_answer, **executor.additional_functions})
        self._variables: dict[str, Any] = {}
        self._journal: list[Step] = []
        self._codec = HostCodec()
        self._channel: Channel | None = None
        self._busy = Lock()
        self._interrupted = False
        self._start_afresh()

    @property
    def is_connected(self) -> bool:
        return self._channel is not None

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

    def forget_variable(self, name: str) -> None:
        self._variables.pop(name, None)
        self._unsent_variables.pop(name, None)
        _finish(self._perform(self._step({"service": ["nothing"], "forget": [name]}, _SERVICE_SECONDS)))

    def variable_names(self) -> list[str]:
        return list(dict.fromkeys([*self._names, *self._unsent_variables]))

    def execute(self, code: str, tape: ReplayLog | None) -> Execution:
        step = self._step({"code": code}, self._executor.timeout_seconds)
        step.tape = tape or (ReplayLog() if self._executor.restore_state else None)
        step.yields_tape = tape is not None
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

    def ask(self, service: str, *args: Any, repeat: bool = False) -> Any:
        # Drawing figures finishes the block's work, so it has the block's limit.
        seconds = self._executor.timeout_seconds if service == "shown_figures" else _SERVICE_SECONDS
        step = self._step({"service": [service, *args]}, seconds)
        result = _finish(self._perform(step, repeat))
        if "error" in result:
            raise InterpreterError(str(result["error"]))
        return self._codec.decode(result.get("value"))

    def write_file(self, path: str, data: bytes) -> str:
        """Returns its absolute path in the sandbox."""
        for offset in range(0, len(data) or 1, FILE_CHUNK_BYTES):
            chunk = b64encode(data[offset : offset + FILE_CHUNK_BYTES]).decode()
            placed = self.ask("write_file", path, offset, chunk, repeat=True)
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

    def _start_afresh(self) -> None:
        self._unsent_tools = set(self._tools)
        self._unsent_variables = dict(self._variables)
        self._names: list[str] = []
        self.is_provisioned = False

    def _drop_worker(self) -> bool:
        """Returns whether the next worker will have the same variables."""
        kept = bool(self._journal) or not self._names
        channel, self._channel = self._channel, None
        if not self._journal:
            self._start_afresh()
        if channel:
            channel.close()
        return kept

    def _step(self, command: dict[str, Any], timeout: float | None) -> Step:
        return Step(command, timeout, replies=[] if self._executor.restore_state else None)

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
        # Definitions travel with the command, and again with the next one if this one is undone.
        tools = {name: options.description(self._tools[name]) for name in self._unsent_tools}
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
        exchange = self._exchange(channel, step)
        try:
            result = yield from exchange.run()
            yield from exchange.store(result.get("tape", []))
        except Stopped as stop:
            report = channel.abort() if stop.report is None else stop.report
            logs = str(report.get("logs", step.logs))
            raise _failure(str(stop), self._recover(report), logs, stop.kind) from stop.__cause__
        except WorkerLost:
            raise
        except BaseException:
            self._recover(channel.abort())
            raise
        return result

    def _exchange(self, channel: Channel, step: Step) -> Exchange:
        return Exchange(channel, step, self._codec, self._tools, lambda: self._interrupted)

    def _recover(self, report: dict[str, Any]) -> bool:
        """Whether the variables are, or will again be, as they were before the command."""
        return True if report.get("kept") else self._drop_worker()

    def _connect(self) -> Channel:
        executor = self._executor
        settings = executor.worker_settings()
        self._codec.connect(settings)
        channel = Channel(executor.start_worker())
        try:
            executor.worker_started(channel.start(executor._preamble(), settings))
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
    tape = ReplayLog([*step.tape.entries, *step.recorded], finished=True) if step.tape else None
    return Step(command, step.timeout and 2 * step.timeout, tape, replies=step.replies)
