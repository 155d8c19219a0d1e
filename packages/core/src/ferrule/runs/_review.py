"""Whether an action may go ahead: the plugins' reviews, then the approver or a pause."""

from __future__ import annotations

import inspect
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ferrule._util.objects import call_with_accepted
from ferrule._util.text import text_of, truncate_content
from ferrule.approvals import ActionRequest, Verdict
from ferrule.errors import RunPaused, ToolDenied
from ferrule.executors import ConnectionRequest, HostCall
from ferrule.flow import Call, Flow
from ferrule.runs import _standing
from ferrule.snapshots import blob_digest
from ferrule.stores._records import BlockRecord, CallRecord, DecisionRecord, PauseRecord
from ferrule.tools import Tool

if TYPE_CHECKING:
    from ferrule.runs._run import Run

Arguments = dict[str, Any]

_HOW_TO_APPROVE = "approve=True or approve=False"


def review_call(run: Run, tool: Tool, arguments: Arguments, key: str, identity: CallRecord | None) -> Flow[Arguments]:
    """The arguments to go ahead with. Raises `ToolDenied`, or `RunPaused` unless the call has no `identity`."""
    has_reviewer = "review_action" in run.hooks and tool.name != "final_answer"
    if tool.requires_approval or has_reviewer or run.journal.find(PauseRecord, key):
        request = ActionRequest(tool.name, dict(arguments), "tool", run.path, run.id)
        required = yield from _needs_approval(tool, arguments)
        arguments = yield from _review(run, request, required, key, identity, tool)
        run.stop.check()
    return arguments


def review_handle(run: Run, call: HostCall, key: str, identity: CallRecord) -> Flow[Arguments]:
    """The `args` and `kwargs` to go ahead with. Raises `ToolDenied` or `RunPaused`."""
    arguments: Arguments = {"args": list(call.args), "kwargs": call.kwargs}
    if "review_handle" in run.hooks or run.journal.find(PauseRecord, key):
        request = ActionRequest(call.name, {} if call.reads_attribute else arguments, "handle", run.path, run.id)
        arguments = arguments | (yield from _review(run, request, False, key, identity))
        run.stop.check()
    return arguments


def review_code(run: Run, code: str, required: bool) -> Flow[BlockRecord]:
    """The block to go ahead with. Raises `ToolDenied` or `RunPaused`."""
    if required or "review_action" in run.hooks or run.journal.find(PauseRecord, "review"):
        request = ActionRequest("python_interpreter", {"code": code}, "code", run.path, run.id)
        code = str((yield from _review(run, request, required, "review", CallRecord()))["code"])
    return BlockRecord(code)


def ask_question(run: Run, question: str, key: str, identity: CallRecord) -> Flow[str]:
    """The user's answer. Raises `ToolDenied` or `RunPaused`."""
    request = ActionRequest(identity.tool, {"question": question}, "question", run.path, run.id)
    verdict = yield from _decision(run, request, f"{key}.answer", identity)
    if verdict.answer is None:
        raise ToolDenied(f"The user gave no answer{f': {verdict.reason}' if verdict.reason else '.'}")
    return verdict.answer


class Connections:
    """Reviews those of one block or one call. Threads connect in any order, so each is known by its destination."""

    def __init__(self, key: str = "", may_pause: bool = True) -> None:
        self._key, self._identity = key, CallRecord("network") if may_pause else None
        self._reviewed: Counter[str] = Counter()

    def review(self, run: Run, wanted: ConnectionRequest) -> Flow[None]:
        """Raises `ToolDenied` or `RunPaused`."""
        destination = blob_digest(f"{wanted.host}:{wanted.port}".encode(errors="replace"))[:12]
        key = f"{self._key}connect.{destination}.{self._reviewed[destination]}"
        self._reviewed[destination] += 1
        if "review_action" in run.hooks or run.journal.find(PauseRecord, key):
            request = ActionRequest("network", dict(vars(wanted)), "connection", run.path, run.id)
            try:
                if (yield from _review(run, request, False, key, self._identity)) != vars(wanted):
                    raise ToolDenied("The connection was denied: a reviewer cannot change where it leads.")
            except RunPaused:
                self._reviewed[destination] -= 1
                raise


def request_approval(run: Run, request: ActionRequest, key: str) -> Flow[Verdict]:
    return _decision(run, replace(request, run_id=run.id), key, CallRecord(request.tool_name))


def _review(
    run: Run, request: ActionRequest, required: bool, key: str, identity: CallRecord | None, tool: Tool | None = None
) -> Flow[Arguments]:
    hook = "review_handle" if request.kind == "handle" else "review_action"
    verdicts = yield from run.hooks.verdicts(hook, run, request=request, tool=tool)
    _raise_if_denied(request, verdicts)
    edits = {name: value for verdict in verdicts for name, value in (verdict.arguments or {}).items()}
    doubts = [verdict.reason for verdict in verdicts if verdict.decision == "ask"]
    request = replace(request, arguments=request.arguments | edits, reason="; ".join(filter(None, doubts)))
    if required or doubts or run.journal.find(PauseRecord, key):
        verdict = yield from _decision(run, request, key, identity)
        _raise_if_denied(request, [verdict])
        edits |= verdict.arguments or {}
        request = replace(request, arguments=request.arguments | edits)
        if verdict.arguments and request.kind == "tool":  # a hook's edits may hold what the model must not see
            run.note_on_step(f"The approver changed {request.tool_name}'s arguments: {text_of(verdict.arguments, 500)}")
    if edits:  # an edit must not get past a reviewer that would have denied it
        _raise_if_denied(request, (yield from run.hooks.verdicts(hook, run, request=request, tool=tool)))
    return request.arguments


def _decision(run: Run, request: ActionRequest, key: str, identity: CallRecord | None) -> Flow[Verdict]:
    """A verdict covers only the arguments that were shown."""
    shown = run.journal.digest(request.arguments)
    if run.journal.log:
        request = replace(request, id=blob_digest(f"{run.top.nonce} {run.id} {run.call_id(key)} {shown}".encode())[:16])
    asking = _decide(run, request, key, identity, shown)
    return (yield from run.journal.once(DecisionRecord, key, asking, lambda old: old.shown == shown)).verdict


def _decide(
    run: Run, request: ActionRequest, key: str, identity: CallRecord | None, shown: str
) -> Flow[DecisionRecord]:
    if (given := run.journal.take_decision(key)) and given.shown == shown:
        return given
    if (verdict := (yield from _ask_approver(run, request))).decision != "ask":
        return DecisionRecord(**vars(identity or CallRecord()), shown=shown, verdict=verdict)
    if identity is None and request.kind == "connection":
        raise ToolDenied(
            f"A tool cannot pause for approval of {request}: connect from code, or give the agent approver=."
        )
    if identity is None:
        raise ToolDenied(
            f"A plugin changed this call of {request.tool_name} so that it needs another approval, which a run cannot "
            "pause for, so it did not run. The agent needs approver=, or the plugin must edit it in review_action."
        )
    if not run.journal.log:
        raise ToolDenied(
            f"{request.tool_name} needs {'an answer' if request.kind == 'question' else 'approval'} and nobody can be "
            "asked, so it did not run. "
            "The agent needs approver= to ask now, or store= to wait for an answer."
        )
    yield from run.journal.write(PauseRecord(**vars(identity), shown=shown), key)
    wanted, how = ("an answer to", "answer=") if request.kind == "question" else ("approval of", _HOW_TO_APPROVE)
    message = f"The run {run.id!r} waits for {wanted} {truncate_content(str(request), 500)}: resume it with {how}."
    pause = RunPaused(f"{message} {request.reason}".rstrip(), run.id, request)
    pause.key = run.call_id(key)
    run.journal.waiting[pause.key] = request
    raise pause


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


def _ask_approver(run: Run, request: ActionRequest) -> Flow[Verdict]:
    if _standing.covers(run, request):
        return Verdict.allow()
    if (approver := run.approver) is None:
        return Verdict.ask()

    def in_turn() -> object:
        with run.approval_lock:  # with two questions open at one terminal, a yes could go to the wrong call
            run.stop.check()
            if _standing.covers(run, request):  # given while this one waited
                return True
            _standing.note(run, request, said := approver(request))
            return said

    try:
        said = yield from Call(in_turn)
    except Exception as error:
        run.stop.check()
        return Verdict.deny(f"the approver failed: {error!r}")
    if request.kind != "question":
        _standing.note(run, request, said)  # an async approver has answered only now
        return Verdict.of(said)
    verdict = Verdict.reply(said) if isinstance(said, str) else Verdict.of(said)
    return Verdict.ask() if verdict and verdict.answer is None else verdict  # a yes to everything is no answer


def _raise_if_denied(request: ActionRequest, verdicts: list[Verdict]) -> None:
    if denials := [verdict.reason for verdict in verdicts if verdict.decision not in ("allow", "ask")]:
        subject = {"code": "The code", "connection": "The connection"}.get(
            request.kind, f"The call of {request.tool_name}"
        )
        reasons = "; ".join(filter(None, denials))
        raise ToolDenied(f"{subject} was denied and did not run{f': {reasons}' if reasons else '.'}")
