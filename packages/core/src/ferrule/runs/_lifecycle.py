"""A run from start to end, around the agent's own work: its session, its place in the store and its deadline."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ferrule.approvals import ActionRequest
from ferrule.errors import AgentError, AgentInterrupted, AgentMaxStepsError, BudgetExceeded, RunPaused, StoreError
from ferrule.events import RunFinished, RunStarted
from ferrule.flow import Call, CancelToken, Flow
from ferrule.memory import FinalAnswerStep, TaskStep
from ferrule.runs import _resume
from ferrule.runs._journal import Bookmark, Journal
from ferrule.runs._options import RunOptions
from ferrule.runs._rebuild import Rebuild
from ferrule.runs._results import collect_results, save_stopped_files
from ferrule.runs._run import Run, current_run
from ferrule.runs._sandbox import Sandbox
from ferrule.runs._session import Session, SessionHandle
from ferrule.runs._task import task_record, typed_answer, write_task
from ferrule.snapshots import FileState
from ferrule.stores import RunStore
from ferrule.stores._records import BlockRecord, EndRecord

if TYPE_CHECKING:
    from ferrule.agents import BaseAgent

_STATES = {RunPaused: "paused", BudgetExceeded: "budget_exceeded", AgentMaxStepsError: "max_steps_error"}


def execute_run(agent: BaseAgent, options: RunOptions, stop: CancelToken) -> Flow[Any]:
    """The run of the agent that the caller holds. Gives what `agent.run` returns."""
    earlier = None if options.reset else agent._sessions.current(agent._new_session)
    if earlier and options.run_id and earlier.session.run_id not in (None, options.run_id) and agent.store:
        earlier = None  # another conversation's memory must not leak into this one
    run_id = options.run_id or (earlier and earlier.session.run_id) or os.urandom(6).hex()
    options = replace(options, run_id=run_id)
    with ExitStack() as cleanup:
        journal = Journal()
        if agent.store:
            earlier = agent._sessions.kept.get((run_id, "")) or earlier
            yield from _check_sandbox(earlier)
            known = earlier and options.task is not None and not options.reset and _finished_at(earlier.session)
            # With `cancel`, the driver waits for it: a log that opened after the run was cancelled would stay locked.
            journal = yield from Call(_open_journal, agent.store, run_id, known, cleanup, cancel=lambda: None)
            assert journal.log
            journal.log.watch(stop.set)
            options = _resume.checked_options(agent, options, journal)
            if earlier and (journal.records or earlier.session.bookmark) and not _is_up_to_date(earlier, journal):
                earlier = None  # another process has added to the conversation
        handle = _take_session(agent, options, journal, earlier, cleanup)
        run = Run(agent, options, handle.session, journal, stop)
        if agent.store:
            run.session.sandbox.blobs.read_from(agent.store, run_id)
        del handle, earlier  # a step's traceback keeps this frame, which must not keep the sandbox alive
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
    options = replace(options, run_id=parent.id)
    with ExitStack() as cleanup:
        earlier = agent._sessions.kept.get((parent.id, journal.scope))
        yield from _check_sandbox(earlier)
        earlier = earlier if earlier and _is_up_to_date(earlier, journal) else None
        handle = _take_session(agent, options, journal, earlier, cleanup)
        cleanup.push(lambda _, error, __: None if isinstance(error, RunPaused) else handle.session.close())
        run = Run(agent, options, handle.session, journal, cleanup.enter_context(parent.stop.child()), parent)
        yield from _traced(run)
        return run


def _check_sandbox(earlier: SessionHandle | None) -> Flow[None]:
    if earlier and earlier.session.executor and not earlier.session.busy.locked():
        yield from Call(earlier.session.sandbox.close_if_dead, cancel=lambda: None)


def _open_journal(store: RunStore, run_id: str, known: Bookmark | None, cleanup: ExitStack) -> Journal:
    """The records up to `known` are not read again, so that a turn costs the same however late it comes."""
    if known:
        with ExitStack() as attempt:
            attempt.callback((log := store.open_from(run_id, known.length - 1)).close)
            journal = Journal(log, known if log.skipped else None)
            if not log.skipped or journal.bookmark().last == known.last:
                cleanup.push(attempt.pop_all())
                return journal
    cleanup.callback((log := store.open(run_id)).close)
    return Journal(log)


def _finished_at(session: Session) -> Bookmark | None:
    """Only a task that finished leaves nothing that the next one would have to look up."""
    return session.bookmark if session.sandbox.is_current and session.has_finished else None


def _is_up_to_date(handle: SessionHandle, journal: Journal) -> bool:
    return bool(handle.session.bookmark and handle.session.bookmark.last == journal.bookmark().last)


def _take_session(
    agent: BaseAgent, options: RunOptions, journal: Journal, earlier: SessionHandle | None, cleanup: ExitStack
) -> SessionHandle:
    """A new task goes on in the `earlier` session. A resume loads its memory afresh, and takes only the sandbox."""
    sessions, key = agent._sessions, (options.run_id, journal.scope)
    room = (caller.top.agent if journal.scope and (caller := current_run.get()) else agent).max_kept_sandboxes
    handle = sessions.acquire(None if options.reset else earlier, agent._new_session)
    cleanup.callback(handle.release)
    sessions.kept.discard(key)
    if earlier and options.reset and _can_go_on_in(earlier.session.sandbox, options, journal):
        handle.session.take_sandbox(earlier.session)
    cleanup.callback(handle.session.sandbox.detach)

    def keep(kind: object, error: BaseException | None, traceback: object) -> None:
        if journal.log and (isinstance(error, RunPaused) or not options.reset):
            sessions.kept.put(key, handle, room)

    cleanup.push(keep)
    return handle


def _can_go_on_in(sandbox: Sandbox, options: RunOptions, journal: Journal) -> bool:
    """Not if a block was cut off with its files half done, or the caller brings new objects for old variables."""
    was_cut_off = journal.find(BlockRecord) and not sandbox.suspended
    has_new_objects = options.task is None and options.additional_args
    return sandbox.is_current and sandbox.is_owned and not (was_cut_off or has_new_objects)


def _traced(run: Run) -> Flow[FinalAnswerStep]:
    """The run between its first and last events, in its own context."""

    def finished(span: str, _: object, error: BaseException | None) -> RunFinished:
        return RunFinished(span, run.state, run.output, run.token_usage, error)

    if not run.manager:
        run._plugin_state.note_start()
    started = RunStarted(run.parent_span, run.journal.scope.removesuffix("/") or None, run.agent, run.task)
    with run.agent._sessions.tracking(run), run.session.running(run.id, run.options.additional_args or {}):
        return (yield from run.in_context(run.span(started, _run_or_resume(run), finished)))


def _run_or_resume(run: Run) -> Flow[FinalAnswerStep]:
    resuming = run.journal.position > 0 and (run.options.task is None or run.parent is not None)
    if run.session.bookmark is None:
        _resume.load_memory(run, resuming)
    has_finished = False
    try:
        if resuming and (end := run.journal.find(EndRecord)) and end.error is None:
            run.set_state(end.state)
            run.set_output(typed_answer(run, run.agent.restore_output(run, end.output)))
            run.session.sandbox.set_state(_resume.stored_files(run))
        else:
            yield from _run_agent(run, resuming)
        has_finished = True
    except (Exception, KeyboardInterrupt):
        with suppress(AgentError):  # the first error is the one to hear of
            yield from collect_results(run)
        raise
    finally:
        run.meter.stop()
        if run.journal.log and run.journal.position:
            run.session.set_bookmark(run.journal.bookmark(), has_finished)
    yield from collect_results(run)
    final = FinalAnswerStep(run.output)
    yield from run.agent._call_back(run, final)
    yield from run.publish(final)
    return final


def _run_agent(run: Run, resuming: bool) -> Flow[None]:
    """Have the agent solve the task, and record how that ends."""
    is_recorded = resuming
    try:
        with _deadline(run):
            yield from _prepare(run, resuming)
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
            yield from save_stopped_files(run)
            waiting = _waiting(run, error) if isinstance(error, RunPaused) else {}
            yield from run.journal.write(EndRecord(run.state, run.seconds, error=str(error), waiting=waiting))
        raise
    plain = output.model_dump() if hasattr(output, "model_dump") else output
    yield from run.journal.write(EndRecord(run.state, run.seconds, plain))


def _prepare(run: Run, resuming: bool) -> Flow[None]:
    sandbox = run.session.sandbox
    needs_rebuilding = run.journal.position > 0 and not sandbox.is_current
    if needs_rebuilding and run.session.bookmark:
        sandbox.close()  # whatever is in it is not from the records
        sandbox.set_state(FileState())
    yield from run.agent.prepare(run)
    if needs_rebuilding:
        yield from Rebuild(run, resuming).everything()
    sandbox.mark_current()


def _waiting(run: Run, pause: RunPaused) -> dict[str, ActionRequest]:
    """The pause's own request first, then those at which parallel work has paused."""
    others = sorted(item for item in run.journal.waiting.items() if item[0].startswith(run.journal.scope))
    waiting = {pause.key: pause.request, **dict(others)}
    pause.requests = list(waiting.values())
    return waiting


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


def _deadline(run: Run) -> AbstractContextManager[None]:
    """Seconds run out in the middle of a request or a block, not only between steps."""
    if (seconds := run.budget.seconds) is None:
        return nullcontext()
    return run.stop.deadline(seconds - run.seconds, run.out_of_budget(f"{seconds:g} seconds"))
