"""Runs code in the host itself, unconfined."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from contextvars import Context, copy_context
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from ferrule.errors import (
    AgentToolExecutionError,
    ConfigurationError,
    ExecutionTimeoutError,
    ExecutorError,
    InterpreterError,
)
from ferrule.executors import CodeOutput, SandboxCall
from ferrule.snapshots import Blobs, Snapshot
from ferrule_executor_local._capture import capturing, print_to
from ferrule_executor_local._watchdog import Watchdog
from ferrule_executor_local._written import WrittenFiles
from ferrule_sandbox import BlockEnded, Interpreter, Prints, SmolagentsExecutor, exception_for_code, options
from ferrule_sandbox.description import HANDING_OVER, describe_libraries, describe_limits, files_in


class InProcessExecutor(SmolagentsExecutor):
    """Runs trusted code in your own process, without a sandbox, so that it can use live objects.

    The code runs on the caller's thread and can do whatever the host can.

    Nothing is undone when a block is stopped, and a block that is inside one long C call stops only after it.
    """

    def __init__(
        self,
        additional_authorized_imports: Iterable[str] | None = None,
        max_print_outputs_length: int | None = None,
        additional_functions: Mapping[str, Callable[..., Any]] | None = None,
        timeout_seconds: float | None = 30,
        *,
        network: bool = True,
        require_confinement: bool = False,
    ) -> None:
        if network is not True:
            raise ConfigurationError('"inprocess" cannot limit the network: use "local", or remove network.')
        if options.flag("require_confinement", require_confinement):
            raise ConfigurationError('"inprocess" confines nothing: use "local", or remove require_confinement.')
        self.additional_authorized_imports = options.as_list(
            "additional_authorized_imports", additional_authorized_imports
        )
        self.authorized_imports = options.authorized_imports(self.additional_authorized_imports)
        self.max_print_outputs_length = options.print_limit(max_print_outputs_length)
        self.additional_functions = dict(additional_functions or {})
        self.timeout_seconds = options.seconds("timeout_seconds", timeout_seconds)
        self._busy = threading.Lock()
        self._block: _Block | None = None
        self._written = WrittenFiles()
        self._start_afresh()

    @property
    def state(self) -> dict[str, Any]:
        """The namespace itself."""
        return self._namespace

    @state.setter
    def state(self, variables: Mapping[str, Any]) -> None:
        replacement = dict(variables)
        for name in self.variable_names():
            del self._namespace[name]
        self._namespace.update(replacement)

    def send_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        self._add_tools(tools)
        self._list_tools(tools)

    def send_variables(self, variables: Mapping[str, Any]) -> None:
        self.state.update(variables)

    def variable_names(self) -> list[str]:
        return self._interpreter.variable_names()

    def describe(self) -> str:
        return f"{describe_libraries(self.authorized_imports)} {describe_limits(self.timeout_seconds)}".strip()

    def describe_files(self) -> str:
        return f"Your working directory is the user's own, with: {files_in('.') or 'no files'}. {HANDING_OVER}"

    def __call__(self, code_action: str) -> CodeOutput:
        code = options.code(code_action)
        if not self._busy.acquire(blocking=False):
            raise ExecutorError("This executor is already running a block: give each concurrent run its own executor.")
        try:
            self._prints.clear()
            self._add_tools(self._take_edited_tools())
            self._interpreter.imports = self.authorized_imports
            self._block = _Block(self._interpreter, self._prints, self.timeout_seconds)
            with self._written.watching():
                return self._block.run(code)
        finally:
            self._block = None
            self._busy.release()

    def grant_read(self, paths: Iterable[str]) -> None:
        """It can read them already."""

    def call(self, request: SandboxCall) -> Any:
        module: dict[str, Any] = {"__name__": "tool"}
        exec(compile(request.source, "<tool>", "exec"), module)
        return module[request.function](**request.arguments)

    def attach(self, blobs: Blobs, *, is_stored: bool) -> None:
        self._written.blobs = blobs

    def detach(self) -> None:
        self._written.blobs = None

    def snapshot(self) -> Snapshot | None:
        return self._written.take()

    def interrupt(self) -> None:
        if block := self._block:
            block.watchdog.fire(InterpreterError("The code was interrupted."))

    def reset(self) -> None:
        self.cleanup()
        self._start_afresh()

    def cleanup(self) -> None:
        self.interrupt()
        self._interpreter.close()

    def _copyable_variables(self) -> dict[str, Any]:
        variables = {name: self.state[name] for name in self.variable_names()}
        return {name: value for name, value in variables.items() if not isinstance(value, ModuleType | FunctionType)}

    def _start_afresh(self) -> None:
        self._namespace: dict[str, Any] = {}
        self._forget_tools()
        self._prints = Prints(self.max_print_outputs_length)
        self._interpreter = Interpreter(self.state, self.authorized_imports)
        self._interpreter.builtins["print"] = partial(print_to, self._prints)
        self._add_tools(given := {"final_answer": options.final_answer, **self.additional_functions})
        self._list_tools(given)

    def _add_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        for name, tool in options.tools(tools).items():
            self._interpreter.add_tool(name, self._stub(name, tool), options.describe_tool(tool))

    def _stub(self, name: str, tool: Callable[..., Any]) -> Callable[..., Any]:
        def stub(*args: Any, **kwargs: Any) -> Any:
            if (block := self._block) is None:
                raise RuntimeError(f"{name} can be called only while a block is running.")
            with nullcontext() if hasattr(tool, "tool") else block.one_call_at_a_time:  # an agent limits its own
                return block.call(name, partial(tool, *args, **kwargs))

        return stub


class _Block:
    def __init__(self, interpreter: Interpreter, prints: Prints, seconds: float | None) -> None:
        self._interpreter, self._prints = interpreter, prints
        late = ExecutionTimeoutError(f"The code ran past its time limit of {seconds} seconds.")
        self.watchdog = Watchdog(seconds, late, interpreter.mark_ended)
        self._caller: Context = copy_context()
        self.one_call_at_a_time = threading.RLock()
        self._answer: list[Any] = []
        self._fatal: BaseException | None = None

    def run(self, source: str) -> CodeOutput:
        value = failure = None
        try:
            code = self._interpreter.compile(source)
            with capturing(self._prints):
                value = self.watchdog.run(partial(self._interpreter.run, *code))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            failure = error
        if self._fatal:
            raise self._fatal
        logs = self._prints.text()
        if self._answer:
            return CodeOutput(self._answer[0], logs, True)
        if stop := self.watchdog.reason:
            raise type(stop)(f"{stop} What it had changed by then stays changed.", logs=logs)
        if failure:
            raise InterpreterError(self._interpreter.describe(failure), logs=logs) from failure
        return CodeOutput(value, logs, False, assigned=self._interpreter.assigned())

    def call(self, name: str, function: Callable[[], Any]) -> Any:
        """Tools run in the caller's context, from whichever thread, so that they pass its gate and print as usual."""
        with self.watchdog.paused():
            if self._answer or self._fatal or self.watchdog.reason:
                self._end()
            try:
                result = self._caller.copy().run(function)
            except AgentToolExecutionError as error:
                raise exception_for_code(error) from None
            except Exception:
                raise
            except BaseException as error:  # a pause or Ctrl-C, which the code must not swallow
                self._fatal = error
                self._end()
            if name == "final_answer":
                self._answer.append(result)
                self._end()
            return result

    def _end(self) -> NoReturn:
        self._interpreter.mark_ended()
        if threading.get_ident() != self._interpreter.thread:
            self.watchdog.fire(InterpreterError("The block was ended from one of its threads."))
        raise BlockEnded
