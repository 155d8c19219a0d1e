"""One tool call, from JSON or from code: validated, reviewed, passed through middleware, made and recorded."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import PurePath
from threading import RLock
from typing import TYPE_CHECKING, Any

from ferrule._util.text import truncate_content
from ferrule.approvals import ActionRequest
from ferrule.default_tools import AskUserTool
from ferrule.errors import (
    AgentError,
    AgentExecutionError,
    AgentGenerationError,
    AgentToolCallError,
    AgentToolExecutionError,
    BudgetExceeded,
    ConfigurationError,
    ModelAccessError,
    PolicyError,
)
from ferrule.events import NetworkConnection, Notice, ToolFinished, ToolStarted
from ferrule.executors import ConnectionRequest, HostCall, SandboxCall
from ferrule.flow import Call, Flow, _sync, current_stop
from ferrule.policy import site_policy
from ferrule.runs._journal import Journal
from ferrule.runs._overlap import AbortBlock, may_overlap, note_queue, one_at_a_time
from ferrule.runs._review import Connections, ask_question, review_call, review_handle
from ferrule.runs._sandbox import SANDBOX_PATH, save_snapshot
from ferrule.runs._subagent import AgentTool
from ferrule.runs._tool_context import ToolContext, waits_for_an_answer
from ferrule.snapshots import Snapshot
from ferrule.stores._records import CallRecord, DecisionRecord, PauseRecord, ResultRecord, SnapshotRecord, StartRecord
from ferrule.tools import Tool, ToolRequest
from ferrule.tools._json_schema import ValidationError

if TYPE_CHECKING:
    from ferrule.runs._run import Run


class Diverged(AbortBlock):
    """A block that is replayed does not do what it did before."""


def call_tool(
    run: Run, tool: Tool, args: Sequence[Any], kwargs: Mapping[str, Any], key: str, identity: CallRecord | None = None
) -> Flow[Any]:
    """Raises `AgentExecutionError` for what the model should hear of; any other error ends the run."""
    identity = identity or identify(run.journal, key, tool.name, digest_of(run.journal, args, kwargs))
    result = yield from _recorded(run, key, identity, _review_and_call(run, tool, args, kwargs, key, identity))
    if tool.shown_images and run.step:
        run.session.show_images(tool, result, run.step)
    if tool.return_direct:
        run.note_direct_answer(result)
    return result


def call_host_object(run: Run, call: HostCall, key: str, identity: CallRecord) -> Flow[Any]:
    """An operation on a handle has no schema and no middleware, but it is not repeated either."""

    def operate() -> Flow[Any]:
        yield from _refuse_unknown_outcome(run, key, call.name)
        approved = yield from review_handle(run, call, key, identity)
        run.check_winding_down()
        yield from run.journal.write(StartRecord(identity.tool, identity.digest), key)
        making = Call(lambda: call.function(*approved["args"], **approved["kwargs"]), abandon_on=BudgetExceeded)
        return (yield from _guarded(run, call.name, iter(making)))

    return _recorded(run, key, identity, operate())


def digest_of(journal: Journal, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    return journal.digest([list(args), dict(kwargs)])


def identify(journal: Journal, key: str, tool: str, digest: str) -> CallRecord:
    """What tells this call from any other. Raises `Diverged` if another was made in its place before a restart."""
    identity = CallRecord(tool, digest)
    for kind in (ResultRecord, StartRecord, PauseRecord, DecisionRecord) if journal.records else ():
        if (earlier := journal.find(kind, key)) and (earlier.tool, earlier.digest) != (tool, identity.digest):
            how = "with other arguments" if earlier.tool == tool else f"in place of {earlier.tool}"
            raise Diverged(f"When run again after a restart, it called {tool} {how}.")
    return identity


def _recorded(run: Run, key: str, identity: CallRecord, work: Flow[Any]) -> Flow[Any]:
    def outcome() -> Flow[ResultRecord]:
        try:
            return ResultRecord(identity.tool, identity.digest, (yield from work))
        except AbortBlock:
            raise
        except AgentExecutionError as error:
            return ResultRecord(identity.tool, identity.digest, error=error)

    run.stop.check()
    return (yield from run.journal.once(ResultRecord, key, outcome())).result()


def _review_and_call(
    run: Run, tool: Tool, args: Sequence[Any], kwargs: Mapping[str, Any], key: str, identity: CallRecord
) -> Flow[Any]:
    if tool in getattr(run.agent, "tools", {}).values():  # it may have been added since the run began
        site_policy().check_tool(tool.name)
    arguments = _bind(tool, args, kwargs)
    if run.journal.log and not (tool.idempotent or tool.read_only or waits_for_an_answer(run.journal, key)):
        yield from _refuse_unknown_outcome(run, key, str(ActionRequest(tool.name, arguments)))
    if (reviewed := (yield from review_call(run, tool, arguments, key, identity))) is not arguments:
        arguments = _bind(tool, (), reviewed)
    if isinstance(tool, AskUserTool):
        return (yield from ask_question(run, arguments["question"], key, identity))
    run.check_winding_down()
    yield from run.journal.write(StartRecord(identity.tool, identity.digest, arguments), key)
    # A sub-agent resumes inside its call, so middleware around that would run twice. Its own calls are wrapped.
    if "wrap_tool_call" in run.hooks and tool.name != "final_answer" and not isinstance(tool, AgentTool):
        calling = _wrapped(run, tool, arguments, key, identity)
    else:
        calling = _invoke(run, tool, arguments, key, identity)
    try:
        result = yield from calling
    except AgentExecutionError:
        yield from _after_call(run, ToolRequest(tool, arguments, key))
        raise
    yield from _after_call(run, ToolRequest(tool, arguments, key))
    return result


def _after_call(run: Run, call: ToolRequest) -> Flow[None]:
    if "after_tool_call" in run.hooks:
        yield from run.hooks.chain("after_tool_call", run, "call", call=call)


def _wrapped(run: Run, tool: Tool, approved: dict[str, Any], key: str, identity: CallRecord) -> Flow[Any]:
    keys = chain([key], (f"{key}#{number}" for number in count(2)))

    def invoke(call: ToolRequest) -> Flow[Any]:
        run.stop.check()
        if call.tool is not tool:
            raise ConfigurationError("wrap_tool_call may change a call's arguments, but not its tool.")
        attempt, arguments = next(keys), approved
        if not _are_equal(call.arguments, approved):  # an approval covers only the arguments that were shown
            changed = _bind(tool, (), call.arguments)
            arguments = _bind(tool, (), (yield from review_call(run, tool, changed, f"{attempt}.changed", None)))
        return (yield from _invoke(run, tool, arguments, attempt, identity))

    request = ToolRequest(tool, _copy_of(approved), key)
    return run.hooks.wrap("wrap_tool_call", run, "call", request, invoke, AgentExecutionError)


def _invoke(run: Run, tool: Tool, arguments: dict[str, Any], key: str, identity: CallRecord) -> Flow[Any]:
    context = ToolContext(run, key, identity, seconds=tool.call_timeout)

    def call() -> Flow[Any]:  # a generator, so that the tool sees the context variables that plugins set at ToolStarted
        if isinstance(tool, AgentTool):
            return (yield from tool.delegate(run, key, **arguments))
        function = partial(tool, **arguments)
        if (lock := one_at_a_time.get()) and not may_overlap(tool, run):
            function = partial(_in_turn, lock, function, tool, run)
        making = Call(function, abandon=tool.call_timeout is not None, abandon_on=BudgetExceeded)
        result = yield from context.call(making)
        if tool.in_sandbox and isinstance(result, SandboxCall):
            return (yield from Call(_call_in_sandbox, run, result, key, cancel=run.session.sandbox.interrupt))
        holds_up_the_code = not (one_at_a_time.get() and may_overlap(tool, run))
        if run.session.sandbox.is_stored and holds_up_the_code and _names_a_sandbox_file(arguments):
            yield from Call(_save_files, run, key)  # which the tool may have written, and a replay will not
        return result

    started = ToolStarted(run.call_id(key), run.parent_span, tool.name, arguments)
    return run.span(started, _guarded(run, tool.name, call(), context, isinstance(tool, AgentTool)), ToolFinished)


def _in_turn(lock: RLock, function: Callable[[], Any], tool: Tool, run: Run) -> Any:
    if not lock.acquire(blocking=False):
        _sync.complete(note_queue(tool, run))
        lock.acquire()
    try:
        (current_stop.get() or run.stop).check()
        one_at_a_time.set(None)  # an agent that the tool runs has its turn already
        return function()
    finally:
        lock.release()


def _call_in_sandbox(run: Run, request: SandboxCall, key: str) -> Any:
    sandbox = run.session.sandbox
    if sandbox.executor is None:
        raise ConfigurationError(
            "This tool works in a sandbox, and the agent has none: put it in the agent's tools, "
            "or set needs_sandbox = True on the plugin that provides it."
        )
    connections = Connections(f"{key}.", may_pause=False)

    def on_connection(news: ConnectionRequest | NetworkConnection) -> None:
        _sync.complete(connections.review(run, news) if isinstance(news, ConnectionRequest) else run.emit(news))

    with sandbox.lock:  # parallel calls take turns, so that their snapshots are recorded in order
        try:
            return sandbox.executor.call(replace(request, on_connection=on_connection))
        finally:
            key = key.partition("#")[0]
            if sandbox.is_stored:
                _sync.complete(save_snapshot(run, sandbox.executor.snapshot(), key))
            elif run.journal.log:  # a resume will not make this call again, and has to know what it lacks
                _sync.complete(run.journal.write(SnapshotRecord(Snapshot(lost=["the sandbox's files"])), key))


def _names_a_sandbox_file(arguments: dict[str, Any]) -> bool:
    return any(isinstance(each, str | PurePath) and re.search(SANDBOX_PATH, str(each)) for each in arguments.values())


def _save_files(run: Run, key: str) -> None:
    with (sandbox := run.session.sandbox).lock:
        if sandbox.executor:
            _sync.complete(save_snapshot(run, sandbox.executor.snapshot(), key.partition("#")[0]))


def _bind(tool: Tool, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return tool.bind(args, kwargs)
    except ValidationError as error:
        raise AgentToolCallError(f"Wrong call of {tool.signature()}: {error}.") from error


def _copy_of(value: Any) -> Any:
    """Of its containers, so that an edit in place shows when it is compared with what was approved."""
    if type(value) is dict:
        return {name: _copy_of(each) for name, each in value.items()}
    return type(value)(map(_copy_of, value)) if type(value) in (list, tuple, set) else value


def _are_equal(arguments: dict[str, Any], others: dict[str, Any]) -> bool:
    with suppress(Exception):  # two arrays have no plain equality
        return arguments == others
    return False


def _guarded(
    run: Run, label: str, work: Flow[Any], context: ToolContext | None = None, is_agent: bool = False
) -> Flow[Any]:
    """Turns a tool's exception into an error for the model."""
    try:
        return (yield from work)
    except PolicyError:
        raise
    except (Exception, SystemExit) as error:
        # A sub-agent's pause, budget or rejected key is its manager's too; its other failures are results.
        survivable = isinstance(error, AgentGenerationError) and not isinstance(error, ModelAccessError)
        if error in (run.stop.error, context and context.failure) or (
            is_agent and isinstance(error, AgentError) and not survivable
        ):
            raise
        message = f"{label} failed with {type(error).__name__}: {error}"
        raise AgentToolExecutionError(truncate_content(message, 5000)) from error


def _refuse_unknown_outcome(run: Run, key: str, call: str) -> Flow[None]:
    if run.journal.find(StartRecord, key):
        message = (
            f"The run stopped while {truncate_content(call, 500)} was under way, so its outcome is unknown. "
            "It was not called again: find out whether it took effect before you repeat it."
        )
        yield from run.emit(Notice("unknown_outcome", message))
        raise AbortBlock(message)
