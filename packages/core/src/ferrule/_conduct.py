"""The life of a run around the agent's own work: its session, its place in the store, its start and its end."""

from __future__ import annotations

import os
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ferrule import _resume
from ferrule._journal import Journal
from ferrule._sessions import Lease
from ferrule._tasks import typed_answer, write_task
from ferrule.agent_types import handle_agent_output_types
from ferrule.errors import (
    AgentInterrupted,
    AgentMaxStepsError,
    BudgetExceeded,
    ConfigurationError,
    RunPaused,
    StoreError,
)
from ferrule.events import RunFinished, RunStarted
from ferrule.flow import Branch, Call, Flow, Stop, current_stop
from ferrule.memory import FinalAnswerStep, TaskStep
from ferrule.runs import Order, Run, current_run

if TYPE_CHECKING:
    from ferrule.base_agent import BaseAgent
    from ferrule.stores import RunLog, RunStore

_STATES = {RunPaused: "paused", BudgetExceeded: "budget_exceeded", AgentMaxStepsError: "max_steps_error"}


def conduct(agent: BaseAgent, order: Order, stop: Stop) -> Flow[Any]:
    """A whole run, for the agent that the caller holds. Gives what `run` returns."""
    continued = None if order.reset else agent._sessions.current(agent._new_session)
    if continued and order.run_id and continued.session.run_id not in (None, order.run_id) and agent.store:
        continued = None  # another conversation's memory must not leak into this one
    run_id = order.run_id or (continued and continued.session.run_id) or os.urandom(6).hex()
    order = replace(order, run_id=run_id)
    with ExitStack() as cleanup:
        journal = Journal()
        if agent.store:
            # Never left behind: a log that opened after the run was cancelled would keep it locked.
            journal = Journal(log := (yield from Call(_open, agent.store, run_id, cleanup, cancel=lambda: None)))
            order = _resume.checked_order(agent, order, journal)
            if continued and log.records and continued.session.position != len(journal.history()):
                continued = None  # another process has added to the conversation
        lease = _lease(agent, continued)
        cleanup.callback(lease.release)
        run = Run(agent, order, lease.session, journal, stop)
        del lease, continued  # a step's traceback keeps this frame, and must not keep the sandbox
        full = agent.return_full_result if order.return_full_result is None else order.return_full_result
        try:
            final = yield from _within(run)
        except (BudgetExceeded, AgentMaxStepsError):
            if full:
                return run.result()
            raise
    yield final  # last of all, so that a consumer who stops here holds nothing up
    return run.result() if full else run.output


def conduct_below(parent: Run, agent: BaseAgent, order: Order, journal: Journal) -> Flow[Run]:
    """A sub-agent's run. One that had finished before a restart is not run again."""
    stop = Stop()

    def pass_down() -> None:
        stop.set(parent.stop.error or AgentInterrupted("The run was stopped."))

    with ExitStack() as cleanup:
        lease = _lease(agent, None)
        cleanup.callback(lease.release)
        cleanup.callback(lease.session.close)
        parent.stop.listen(pass_down)
        cleanup.callback(parent.stop.ignore, pass_down)
        run = Run(agent, order, lease.session, journal, stop, parent)
        yield from _within(run)
        return run


def _open(store: RunStore, run_id: str, cleanup: ExitStack) -> RunLog:
    cleanup.callback((log := store.open(run_id)).close)
    return log


def _lease(agent: BaseAgent, continued: Lease | None) -> Lease:
    """Take hold of the session to go on with, or of a fresh one."""
    if continued:
        if not continued.session.busy.acquire(blocking=False):
            raise ConfigurationError(
                "That conversation is in use by another run: wait for it, close its stream, or use reset=True."
            )
        return agent._sessions.claim(continued)
    lease = agent._sessions.unused()
    if lease and lease.session.busy.acquire(blocking=False):
        lease.session.memory.reset()
    else:
        lease = Lease(agent._new_session())
        lease.session.state.update(agent._sessions.presets())
        lease.session.busy.acquire()
    return agent._sessions.claim(lease)


def _within(run: Run) -> Flow[FinalAnswerStep]:
    """Do the run in context variables of its own, which is how `agent.memory` finds it from a tool or a callback."""

    def finished(span: str, _: object, error: BaseException | None) -> RunFinished:
        return RunFinished(span, run.state, run.output, run.token_usage, error)

    run.session.run_id, run.session.interrupted = run.id, False
    parent_span = run.journal.scope.removesuffix("/") or None
    branch = Branch(run.span(RunStarted(run.parent_span, parent_span, run.agent, run.task), _work(run), finished))
    branch.context.run(current_run.set, run)
    branch.context.run(current_stop.set, run.stop)
    run.agent._active.add(run)
    state, before = run.session.state, dict(run.session.state)
    try:
        return (yield from branch)
    finally:
        changed = {name: value for name, value in list(state.items()) if before.get(name, before) is not value}
        run.session.inner |= changed | (run.order.additional_args or {})
        run.agent._active.discard(run)


def _work(run: Run) -> Flow[FinalAnswerStep]:
    history = run.journal.history()
    run.journal.position = len(history)
    resuming = bool(history) and (run.order.task is None or run.parent is not None)
    try:
        if run.session.position is None:
            _resume.load_memory(run, history, resuming)
        if resuming and (end := _resume.finished_end(run.journal)):
            run.state = end["state"]
            _answer(run, typed_answer(run, end["output"]))
        else:
            yield from _solve(run, history, resuming)
    finally:
        run.timing.end_time = time.time()
    final = FinalAnswerStep(run.output)
    yield from run.call_back(final)
    yield from run.publish(final)
    return final


def _solve(run: Run, history: list[Any], resuming: bool) -> Flow[None]:
    timer = _deadline(run)
    recorded = resuming
    try:
        yield from run.agent.prepare(run)
        if resuming and run.parent is None:
            yield from _resume.record_decision(run)
        if history and run.session.position is None:
            yield from _resume.restore(run, history)
        if not resuming:
            yield from _begin(run)
            recorded = True
        output = yield from run.agent.solve(run)
        _answer(run, typed_answer(run, output))
    except GeneratorExit:
        raise
    except BaseException as error:
        stopped = isinstance(error, AgentInterrupted) or not isinstance(error, Exception)
        run.state = _STATES.get(type(error), "interrupted" if stopped else "failed")
        run.session.interrupted = stopped
        if stopped:  # branches that are still at work
            run.stop.set(AgentInterrupted("The run was interrupted."))
        if recorded and not isinstance(error, StoreError):
            pause = {"request": vars(error.request), "key": error.key} if isinstance(error, RunPaused) else {}
            yield from run.journal.put("end", state=run.state, error=str(error), seconds=run.seconds, **pause)
        raise
    finally:
        if timer:
            timer.cancel()
        run.session.position = run.journal.position if run.journal.log and recorded else None
    plain = output.model_dump() if hasattr(output, "model_dump") else output
    yield from run.journal.put("end", state=run.state, output=plain, seconds=run.seconds)


def _begin(run: Run) -> Flow[None]:
    order, session = run.order, run.session
    session.state.update(order.additional_args or {})
    # A variable that code has changed since an earlier task must not be set back.
    fresh = {name: value for name, value in session.state.items() if session.shared.get(name, session) is not value}
    yield from run.agent.share_variables(run, variables := fresh | (order.additional_args or {}))
    session.shared = dict(session.state)
    session.task = prompt = write_task(order) + _resume.note_on_unfinished_task(run)
    if run.journal.log:
        yield from run.journal.put("task", **_resume.task_data(run, prompt, variables))
    run.journal.position += 1
    session.memory.steps.append(step := TaskStep(prompt, order.images))
    yield from run.publish(step)


def _answer(run: Run, output: Any) -> None:
    run.output = output if run.order.output_type is not None else handle_agent_output_types(output)


def _deadline(run: Run) -> threading.Timer | None:
    """Seconds run out in the middle of a request or a block, not only between steps."""
    if run.budget.seconds is None:
        return None
    error = run.out_of_budget(f"{run.budget.seconds:g} seconds")
    timer = threading.Timer(min(run.budget.seconds - run.seconds, threading.TIMEOUT_MAX), run.stop.set, [error])
    timer.daemon = True
    timer.start()
    return timer
