"""Approvals that a person has given for the rest of a task. They are stored with its records."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ferrule.approvals import ActionRequest, Verdict

if TYPE_CHECKING:
    from ferrule.runs._run import Run

_STATE = "ferrule.approvals"


def note(run: Run, request: ActionRequest, said: object) -> None:
    if isinstance(said, Verdict) and said and said.always:
        state, subject = run.plugin_state(_STATE), _subject(run, request)
        state[subject] = bool(request.reason) or state.get(subject, False)


def covers(run: Run, request: ActionRequest) -> bool:
    """One that was given before any reviewer had a doubt does not answer that doubt."""
    answers_doubts = run.plugin_state(_STATE).get(_subject(run, request))
    return request.kind != "question" and answers_doubts is not None and (answers_doubts or not request.reason)


def _subject(run: Run, request: ActionRequest) -> str:
    """With the way to the agent, since two agents may each have a tool of one name."""
    top, path = run.top, request.path
    while manager := top.manager:  # a sub-agent with a `run` of its own begins a path of its own
        top, path = manager.top, (*manager.path, top.agent.name or "", *path)
    action = str(request) if request.kind == "connection" else request.tool_name
    return f"{top.nonce} {'/'.join(path)} {request.kind} {action}"
