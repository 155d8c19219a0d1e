"""The contract between a code agent and the place where its code runs."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

from ferrule._smolagents.overrides import warn_of_ignored_overrides
from ferrule._util.objects import overridable
from ferrule.errors import ConfigurationError
from ferrule.events import NetworkConnection
from ferrule.snapshots import Blobs, FileState, Snapshot

__all__ = [
    "BASE_BUILTIN_MODULES",
    "CallsPending",
    "CodeOutput",
    "ConnectionRequest",
    "Execution",
    "HostCall",
    "PendingResult",
    "Printed",
    "PythonExecutor",
    "ReplayEntries",
    "ReplayLog",
    "SandboxCall",
    "Tape",
    "TapeEntries",
    "describe_exception",
]

BASE_BUILTIN_MODULES = [
    "collections",
    "datetime",
    "itertools",
    "math",
    "queue",
    "random",
    "re",
    "stat",
    "statistics",
    "time",
    "unicodedata",
]


@dataclass
class CodeOutput:
    """What a block gave: its last expression's value or its final answer, what it printed, and the plots it showed.

    `assigned` has the variables that it set, each with the name of its type. After a replay, `differing` has those
    that did not come out as they had.
    """

    output: Any
    logs: str
    is_final_answer: bool
    images: list[Any] = field(default_factory=list, kw_only=True, repr=False)
    assigned: dict[str, str] = field(default_factory=dict, kw_only=True, repr=False, compare=False)
    differing: list[str] = field(default_factory=list, kw_only=True, repr=False, compare=False)


@dataclass
class HostCall:
    """Running code waits for the host to call `function`.

    `name` is a tool's name. When `is_tool` is false it describes an operation on a host object instead, such as
    "Connection.execute". If the code `has_threads`, its calls come in no fixed order. An operation that
    `reads_attribute` calls no method, and one that `is_lost` is on an object that did not survive a restart.
    """

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    is_tool: bool = True
    has_threads: bool = False
    reads_attribute: bool = field(default=False, kw_only=True)
    is_lost: bool = field(default=False, kw_only=True)


@dataclass
class PendingResult:
    """A future result of a call from code that `has_threads`. The other threads continue meanwhile."""

    is_done: bool = False
    value: Any = None
    error: BaseException | None = None

    def settle(self, value: Any, error: BaseException | None) -> None:
        self.is_done, self.value, self.error = True, value, error


@dataclass
class CallsPending:
    """The host is to work on the calls that have a `PendingResult`, and to wait up to `seconds` for one of them."""

    seconds: float


@dataclass
class ConnectionRequest:
    """Code waits to reach a host on its allow-list. `send(None)` permits it, and `throw(ToolDenied)` refuses."""

    host: str
    port: int


@dataclass
class SandboxCall:
    """What an `in_sandbox` tool returns: call `function` of the module `source` there, apart from the variables.

    The run sets `on_connection`, which the executor calls in place of yielding, and which raises to refuse.
    """

    source: str
    function: str
    arguments: dict[str, Any]
    on_connection: Callable[[ConnectionRequest | NetworkConnection], None] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )


@dataclass
class Printed:
    """What a block that is still running has printed since the last of these."""

    text: str


@dataclass
class ReplayEntries:
    """JSON values, opaque to the host, that must be stored before the block goes on."""

    entries: list[Any]


@dataclass
class ReplayLog:
    """Asks for a block to be repeatable: the same clock and random readings, and no outside effect made twice.

    `entries` are those that an earlier execution of the block yielded. When they run out the block goes on live and
    yields new ones, unless that execution had `finished`: then no outside effect is allowed at all.
    """

    entries: Sequence[Any] = ()
    finished: bool = False


def describe_exception(error: BaseException) -> dict[str, Any]:
    """JSON values from which a sandbox builds a tool's exception again: its classes by name, and its numbers.

    No text is among them, since a URL or a body may hold a key.
    """
    if (stored := getattr(error, "_ferrule_description", None)) is not None:
        return dict(stored)
    classes = [[kind.__module__, kind.__qualname__] for kind in type(error).__mro__ if kind.__module__ != "builtins"]
    found = {**vars(error), "errno": getattr(error, "errno", None)}
    found["response.status_code"] = getattr(vars(error).get("response"), "status_code", None)
    return {"classes": classes, "numbers": {name: value for name, value in found.items() if type(value) is int}}


Execution: TypeAlias = Generator[
    HostCall | CallsPending | ConnectionRequest | NetworkConnection | ReplayEntries | Snapshot | Printed,
    Any,
    CodeOutput,
]

# Released names
Tape = ReplayLog
TapeEntries = ReplayEntries


class PythonExecutor:
    """The base class of executors, which run an agent's code blocks one at a time in one namespace.

    Implement `send_tools`, `send_variables`, and either `execute` or `__call__`. An agent builds a registered executor
    as `factory(additional_authorized_imports=..., max_print_outputs_length=..., **executor_kwargs)`.

    Attributes:
        file_access: The ways in which host files can reach the code. "read", "folder" and "files" are options of the
            constructor, and "read" also promises `grant_read`; "send" promises `send_file`.
    """

    file_access: ClassVar[Collection[str]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        warn_of_ignored_overrides(cls)

    def send_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        """Make these callable from code. A successful call of "final_answer" ends the block with its result."""
        raise NotImplementedError(f"{type(self).__name__} must implement send_tools.")

    def send_variables(self, variables: Mapping[str, Any]) -> None:
        """Add these to the namespace."""
        raise NotImplementedError(f"{type(self).__name__} must implement send_variables.")

    def execute(self, code: str, tape: ReplayLog | None = None) -> Execution:
        """Run a block, yielding each time that it needs the host.

        A `HostCall` is answered with `send(result)`, or with `throw(error)`, which raises inside the code. Time spent
        suspended is not code time. Closing the generator abandons the block and restores the variables. It may be
        resumed from different threads, one at a time.

        Raises `InterpreterError` when the code is at fault, and `ExecutorError` when it cannot be run at all.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement execute or __call__.")

    @overridable
    def __call__(self, code_action: str) -> CodeOutput:
        """Run a block to its end, calling tools on this thread."""
        with closing(self.execute(code_action)) as execution:
            resume: Callable[[Any], Any] = execution.send
            reply: Any = None
            while True:
                try:
                    call = resume(reply)
                except StopIteration as finished:
                    output: CodeOutput = finished.value
                    return output
                try:
                    reply = call.function(*call.args, **call.kwargs) if isinstance(call, HostCall) else None
                    resume = execution.send
                except Exception as error:
                    resume, reply = execution.throw, error

    def grant_read(self, paths: Iterable[str]) -> None:
        """Before the first block, let code read these host files or directories at their own paths."""
        if not isinstance(granted := getattr(self, "read", None), list):
            raise NotImplementedError(f"{type(self).__name__} must implement grant_read.")
        granted += [path for path in paths if path not in granted]

    def describe(self) -> str:
        """For the prompt: the libraries, limits and network that code has here. Must not start anything."""
        return ""

    def describe_files(self) -> str:
        """For the prompt, before the first block: the working directory, and the files that code can reach."""
        return ""

    def variable_names(self) -> list[str]:
        """The names that code has defined so far. Must not block: they are read while a request is put together."""
        return []

    def allow_any_import(self) -> None:
        """Before the first block, let code import whatever is installed, if it is confined."""

    @property
    def imports_anything(self) -> bool:
        """Whether `allow_any_import` has taken effect."""
        return False

    # Files and checkpoints. An executor without them has no result files, and is resumed by replay alone.

    def attach(self, blobs: Blobs, *, is_stored: bool) -> None:
        """Keep content in `blobs` until `detach`. Only meanwhile may `execute` yield `Printed`, or a `Snapshot` of the
        files that the host has sent. If the run `is_stored`, `snapshot` is called after each block."""

    def detach(self) -> None:
        """The run has ended. The executor may serve another, or be called by the program."""

    def is_alive(self) -> bool:
        """Whether the sandbox still has its variables, for example after a pause."""
        return True

    def load_workspace(self, directory: str) -> Snapshot:
        """Before the first block, copy this host directory into the sandbox."""
        raise ConfigurationError(f'{type(self).__name__} has no directory of its own: use "local" for a workspace.')

    def snapshot(self) -> Snapshot | None:
        """What has changed since the last one, with a checkpoint if a replay would be slow or might differ."""
        return None

    def restore_files(self, state: FileState) -> None:
        """Replace the sandbox's files with these."""

    def restore_variables(self, snapshot: Snapshot) -> None:
        """Load its checkpoint. Raises `InterpreterError`, and leaves the variables alone, if that cannot be done.

        Raises `ReplayStopped`, once it is loaded, if a replay has made what it `lost` differently.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement restore_variables.")

    def call(self, request: SandboxCall) -> Any:
        """The function's result, or its exception. This and the methods on files work while code waits for a tool."""
        raise ConfigurationError(f'{type(self).__name__} cannot run a tool in its sandbox: use "local".')

    def interrupt(self) -> None:
        """From any thread, stop the running block, if any: it fails with `InterpreterError`."""

    def reset(self) -> None:
        """Forget the namespace and the tools."""

    def cleanup(self) -> None:
        """Release every process, file and remote resource. Safe to call twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cleanup()
