"""The one gate that every tool call passes, from JSON or from code: validate, review, call, record."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ferrule._json_schema import Mismatch
from ferrule._managed import AgentTool
from ferrule._record_data import cause_data, cause_from, error_from
from ferrule.approvals import ActionRequest, Verdict
from ferrule.errors import (
    AgentError,
    AgentExecutionError,
    AgentGenerationError,
    AgentToolCallError,
    AgentToolExecutionError,
    ModelAccessError,
    PolicyError,
    RunPaused,
    ToolDenied,
)
from ferrule.events import Notice, ToolFinished, ToolStarted
from ferrule.flow import Call, Flow
from ferrule.memory import call_with_accepted
from ferrule.policy import site_policy
from ferrule.tools import Tool
from ferrule.utils import text_of, truncate_content

if TYPE_CHECKING:
    from ferrule._journal import Journal
    from ferrule.runs import Run


class CannotGoOn(AgentExecutionError):
    """Ends the block instead of being raised inside it, where a retry loop could repeat a side effect."""


class Diverged(CannotGoOn):
    """A block that is run again does not do what it did before."""


def call_tool(run: Run, tool: Tool, args: Sequence[Any], kwargs: Mapping[str, Any], name: str) -> Flow[Any]:
    """Raises `AgentExecutionError` for what the model should hear of; any other error ends the run."""
    identity = identify(run.journal, tool.name, args, kwargs)
    result = yield from _once(run, name, identity, partial(_pass_gate, run, tool, args, kwargs, name, identity))
    if tool.shown_images and run.step:
        run.session.show_images(tool, result, run.step)
    return result


def call_host_object(run: Run, label: str, call: Callable[[], Any], name: str, identity: dict[str, str]) -> Flow[Any]:
    """An operation on a handle has no schema and no reviewer, but it is not repeated either."""

    def operate() -> Flow[Any]:
        yield from _refuse_unknown_outcome(run, name, label)
        yield from run.journal.put("start", name, **identity, arguments={})
        return (yield from _guarded(run, label, iter(Call(call))))

    return _once(run, name, identity, operate)


def identify(journal: Journal, tool: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, str]:
    return {"tool": tool, "digest": journal.digest([list(args), dict(kwargs)])} if journal.log else {}


def recorded_result(journal: Journal, name: str, identity: dict[str, str]) -> dict[str, Any] | None:
    """What this call gave before a restart. Raises `Diverged` if another call was made in its place."""
    for kind in ("result", "start", "pause", "decision"):
        if (earlier := journal.get(kind, name)) and any(earlier[key] != value for key, value in identity.items()):
            how = "with other arguments" if earlier["tool"] == identity["tool"] else f"in place of {earlier['tool']}"
            raise Diverged(f"When run again after a restart, it called {identity['tool']} {how}.")
    return journal.get("result", name)


def unpack(result: dict[str, Any]) -> Any:
    """Return or raise what a "result" record holds."""
    if "error" not in result:
        return result["value"]
    error = error_from(result["error"])
    if result["cause"]:
        error.__cause__ = cause_from(*result["cause"])
    raise error


def review(
    run: Run, request: ActionRequest, required: bool, name: str, identity: dict[str, str]
) -> Flow[dict[str, Any]]:
    """The arguments to go ahead with. Raises `ToolDenied` or `RunPaused`."""
    verdicts = yield from run.hooks.verdicts("review_action", request=request, agent=run.agent)
    _raise_if_denied(request, verdicts)
    edits = {key: value for verdict in verdicts for key, value in (verdict.arguments or {}).items()}
    doubts = [verdict.reason for verdict in verdicts if verdict.decision == "ask"]
    request = replace(request, arguments=request.arguments | edits, reason="; ".join(filter(None, doubts)))
    if required or doubts or run.journal.get("pause", name):
        verdict = yield from _decide(run, request, name, identity)
        _raise_if_denied(request, [verdict])
        edits |= verdict.arguments or {}
        request = replace(request, arguments=request.arguments | edits)
        if verdict.arguments and request.kind == "tool":  # a hook's edits may hold what the model must not see
            run.remarks.append(
                f"The approver changed {request.tool_name}'s arguments: {text_of(verdict.arguments, 500)}"
            )
    if edits:  # an edit must not get past a reviewer that would have denied it
        _raise_if_denied(request, (yield from run.hooks.verdicts("review_action", request=request, agent=run.agent)))
    return request.arguments


def _once(run: Run, name: str, identity: dict[str, str], perform: Callable[[], Flow[Any]]) -> Flow[Any]:
    run.stop.check()
    if not run.journal.log:
        return (yield from perform())
    if result := recorded_result(run.journal, name, identity):
        return unpack(result)
    try:
        value = yield from perform()
    except CannotGoOn:
        raise
    except AgentExecutionError as error:
        yield from run.journal.put("result", name, **identity, error=error.dict(), cause=cause_data(error))
        raise
    yield from run.journal.put("result", name, **identity, value=value)
    return value


def _pass_gate(
    run: Run, tool: Tool, args: Sequence[Any], kwargs: Mapping[str, Any], name: str, identity: dict[str, str]
) -> Flow[Any]:
    if tool in getattr(run.agent, "tools", {}).values():  # it may have been added since the run began
        site_policy().check_tool(tool.name)
    arguments = _bind(tool, args, kwargs)
    if not tool.idempotent and run.journal.log:
        yield from _refuse_unknown_outcome(run, name, str(ActionRequest(tool.name, arguments)))
    reviewed = "review_action" in run.hooks and tool.name != "final_answer"
    if tool.requires_approval or reviewed or run.journal.get("pause", name):
        request = ActionRequest(tool.name, dict(arguments), "tool", run.path, run.id)
        required = yield from _needs_approval(tool, arguments)
        arguments = _bind(tool, (), (yield from review(run, request, required, name, identity)))
        run.stop.check()
    yield from run.journal.put("start", name, **identity, arguments=arguments)
    started = ToolStarted(run.journal.key(name), run.parent_span, tool.name, arguments)
    work = _guarded(run, tool.name, _invoke(run, tool, name, arguments), isinstance(tool, AgentTool))
    return (yield from run.span(started, work, ToolFinished))


def _invoke(run: Run, tool: Tool, name: str, arguments: dict[str, Any]) -> Flow[Any]:
    """A generator, so that the call sees the context variables that plugins set at `ToolStarted`."""
    if isinstance(tool, AgentTool):
        return (yield from tool.delegate(run, name, **arguments))
    return (yield from Call(partial(tool, **arguments)))


def _bind(tool: Tool, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return tool.bind(args, kwargs)
    except Mismatch as error:
        raise AgentToolCallError(f"Wrong call of {tool.signature()}: {error}.") from error


def _guarded(run: Run, label: str, work: Flow[Any], is_agent: bool = False) -> Flow[Any]:
    try:
        return (yield from work)
    except PolicyError:
        raise
    except (Exception, SystemExit) as error:
        # A helper's pause, budget or rejected key is its manager's too; its other failures are results.
        survivable = isinstance(error, AgentGenerationError) and not isinstance(error, ModelAccessError)
        if error is run.stop.error or (is_agent and isinstance(error, AgentError) and not survivable):
            raise
        message = f"{label} failed with {type(error).__name__}: {error}"
        raise AgentToolExecutionError(truncate_content(message, 5000)) from error


def _refuse_unknown_outcome(run: Run, name: str, call: str) -> Flow[None]:
    if run.journal.get("start", name):
        message = (
            f"The run stopped while {truncate_content(call, 500)} was under way, so its outcome is unknown. "
            "It was not called again: find out whether it took effect before you repeat it."
        )
        yield from run.emit(Notice("unknown_outcome", message))
        raise CannotGoOn(message)


def _needs_approval(tool: Tool, arguments: dict[str, Any]) -> Flow[bool]:
    """A predicate that fails, for whatever reason, asks."""
    predicate = tool.requires_approval
    if not callable(predicate):
        return bool(predicate)
    try:
        parameters = list(inspect.signature(predicate).parameters.values())
        whole = len(parameters) == 1 and parameters[0].name not in tool.inputs
        if whole and parameters[0].kind is not inspect.Parameter.VAR_KEYWORD:
            return bool((yield from Call(predicate, tool.defaults | arguments)))
        return bool((yield from Call(partial(call_with_accepted, predicate, **tool.defaults | arguments))))
    except Exception:
        return True


def _decide(run: Run, request: ActionRequest, name: str, identity: dict[str, str]) -> Flow[Verdict]:
    shown = run.journal.digest(request.arguments)
    if (decision := run.journal.get("decision", name)) and decision["shown"] == shown:
        return Verdict(**decision["verdict"])
    verdict = yield from _ask_approver(run, request)
    if verdict.decision != "ask":
        yield from run.journal.put("decision", name, **identity, shown=shown, verdict=vars(verdict))
        return verdict
    if not run.journal.log:
        raise ToolDenied(
            f"{request.tool_name} needs approval and nobody can be asked, so it did not run. "
            "The agent needs approver= to ask now, or store= to wait for an answer."
        )
    yield from run.journal.put("pause", name, **identity, shown=shown)
    message = f"The run {run.id!r} waits for approval of {truncate_content(str(request), 500)}"
    pause = RunPaused(f"{message}: resume it with approve=True or approve=False.", run.id, request)
    pause.key = run.journal.key(name)
    raise pause


def _ask_approver(run: Run, request: ActionRequest) -> Flow[Verdict]:
    if (approver := run.approver) is None:
        return Verdict.ask()

    def in_turn() -> object:
        with run.asking:  # with two questions open at one terminal, a yes could go to the wrong call
            run.stop.check()
            return approver(request)

    try:
        return Verdict.of((yield from Call(in_turn)))
    except Exception as error:
        run.stop.check()
        return Verdict.deny(f"the approver failed: {error!r}")


def _raise_if_denied(request: ActionRequest, verdicts: list[Verdict]) -> None:
    if denials := [verdict.reason for verdict in verdicts if verdict.decision not in ("allow", "ask")]:
        subject = "The code" if request.kind == "code" else f"The call of {request.tool_name}"
        reasons = "; ".join(filter(None, denials))
        raise ToolDenied(f"{subject} was denied and did not run{f': {reasons}' if reasons else '.'}")
