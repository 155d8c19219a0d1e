"""A run from start to end, around the agent's own work: its session, its place in the store and its deadline."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ferrule.errors import AgentInterrupted, AgentMaxStepsError, BudgetExceeded, RunPaused, StoreError
from ferrule.events import RunFinished, RunStarted
from ferrule.flow import Call, CancelToken, Flow
from ferrule.memory import FinalAnswerStep, TaskStep
from ferrule.runs import _resume
from ferrule.runs._journal import Journal
from ferrule.runs._options import RunOptions
from ferrule.runs._run import Run
from ferrule.runs._task import task_record, typed_answer, write_task
from ferrule.stores import RunLog, RunStore
from ferrule.stores._records import EndRecord

if TYPE_CHECKING:
    from ferrule.agents import BaseAgent

_STATES = {RunPaused: "paused", BudgetExceeded: "budget_exceeded", AgentMaxStepsError: "max_steps_error"}


def execute_run(agent: BaseAgent, options: RunOptions, stop: CancelToken) -> Flow[Any]:
    """The run of the agent that the caller holds. Gives what `agent.run` returns."""
    continued = None if options.reset else agent._sessions.current(agent._new_session)
    if continued and options.run_id and continued.session.run_id not in (None, options.run_id) and agent.store:
        continued = None  # another conversation's memory must not leak into this one
    run_id = options.run_id or (continued and continued.session.run_id) or os.urandom(6).hex()
    options = replace(options, run_id=run_id)
    with ExitStack() as cleanup:
        journal = Journal()
        if agent.store:
            # With `cancel`, the driver waits for it: a log that opened after the run was cancelled would stay locked.
            journal = Journal((yield from Call(_open_log, agent.store, run_id, cleanup, cancel=lambda: None)))
            options = _resume.checked_options(agent, options, journal)
            if continued and journal.records and continued.session.position != journal.position:
                continued = None  # another process has added to the conversation
        handle = agent._sessions.acquire(continued, agent._new_session)
        cleanup.callback(handle.release)
        run = Run(agent, options, handle.session, journal, stop)
        del handle, continued  # a step's traceback keeps this frame, which must not keep the sandbox alive
        full = agent.return_full_result if options.return_full_result is None else options.return_full_result
        try:
            final = yield from _traced(run)
        except (BudgetExceeded, AgentMaxStepsError):
            if full:
                return run.result()
            raise
    yield final  # last of all, so that a consumer who stops here holds nothing up
    return run.result() if full else run.output


def execute_subrun(parent: Run, agent: BaseAgent, options: RunOptions, journal: Journal) -> Flow[Run]:
    """A sub-agent's run. One that had finished before a restart is not run again."""
    stop = CancelToken()

    def pass_down() -> None:
        stop.set(parent.stop.error or AgentInterrupted("The run was stopped."))

    with ExitStack() as cleanup:
        handle = agent._sessions.acquire(None, agent._new_session)
        cleanup.callback(handle.release)
        cleanup.callback(handle.session.close)
        parent.stop.listen(pass_down)
        cleanup.callback(parent.stop.ignore, pass_down)
        run = Run(agent, options, handle.session, journal, stop, parent)
        yield from _traced(run)
        return run


def _open_log(store: RunStore, run_id: str, cleanup: ExitStack) -> RunLog:
    cleanup.callback((log := store.open(run_id)).close)
    return log


def _traced(run: Run) -> Flow[FinalAnswerStep]:
    """The run between its first and last events, in its own context."""

    def finished(span: str, _: object, error: BaseException | None) -> RunFinished:
        return RunFinished(span, run.state, run.output, run.token_usage, error)

    started = RunStarted(run.parent_span, run.journal.scope.removesuffix("/") or None, run.agent, run.task)
    with run.agent._sessions.tracking(run), run.session.running(run.id, run.options.additional_args or {}):
        return (yield from run.in_context(run.span(started, _run_or_resume(run), finished)))


def _run_or_resume(run: Run) -> Flow[FinalAnswerStep]:
    resuming = run.journal.position > 0 and (run.options.task is None or run.parent is not None)
    try:
        if run.session.position is None:
            _resume.load_memory(run, resuming)
        if resuming and (end := run.journal.find(EndRecord)) and end.error is None:
            run.set_state(end.state)
            run.set_output(typed_answer(run, end.output))
        else:
            yield from _run_agent(run, resuming)
    finally:
        run.meter.stop()
    final = FinalAnswerStep(run.output)
    yield from run.call_back(final)
    yield from run.publish(final)
    return final


def _run_agent(run: Run, resuming: bool) -> Flow[None]:
    """Have the agent solve the task, and record how that ends."""
    is_recorded = resuming
    try:
        with _deadline(run):
            yield from run.agent.prepare(run)
            if resuming and run.parent is None:
                yield from _resume.record_decision(run)
            if run.session.position is None and run.journal.position:
                yield from _resume.replay(run)
            if not resuming:
                yield from _begin_task(run)
                is_recorded = True
            output = yield from run.agent.solve(run)
        run.set_output(typed_answer(run, output))
    except GeneratorExit:
        raise
    except BaseException as error:
        _note_failure(run, error)
        if is_recorded and not isinstance(error, StoreError):
            request, key = (error.request, error.key) if isinstance(error, RunPaused) else (None, "")
            yield from run.journal.write(EndRecord(run.state, run.seconds, error=str(error), request=request, key=key))
        raise
    finally:
        run.session.set_position(run.journal.position if run.journal.log and is_recorded else None)
    plain = output.model_dump() if hasattr(output, "model_dump") else output
    yield from run.journal.write(EndRecord(run.state, run.seconds, plain))


def _begin_task(run: Run) -> Flow[None]:
    variables = run.session.add_variables(run.options.additional_args or {})
    yield from run.agent.share_variables(run, variables)
    step = TaskStep(write_task(run.options) + _resume.note_on_unfinished_task(run), run.options.images)
    yield from run.journal.advance(lambda: task_record(run, step.task, variables))
    run.session.begin_task(step)
    yield from run.publish(step)
    yield from run.journal.save_plugin_state()


def _note_failure(run: Run, error: BaseException) -> None:
    is_interrupt = isinstance(error, AgentInterrupted) or not isinstance(error, Exception)
    run.set_state(_STATES.get(type(error), "interrupted" if is_interrupt else "failed"))
    if is_interrupt:
        run.session.mark_interrupted()
        run.stop.set(AgentInterrupted("The run was interrupted."))  # for branches that are still at work


@contextmanager
def _deadline(run: Run) -> Iterator[None]:
    """Seconds run out in the middle of a request or a block, not only between steps."""
    with ExitStack() as cleanup:
        if (seconds := run.budget.seconds) is not None:
            error = run.out_of_budget(f"{seconds:g} seconds")
            timer = threading.Timer(min(seconds - run.seconds, threading.TIMEOUT_MAX), run.stop.set, [error])
            timer.daemon = True
            timer.start()
            cleanup.callback(timer.cancel)
        yield
