"""Brings a stored run back: checks that it can go on, then loads its memory."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ferrule._util.modules import imported_class
from ferrule._util.text import text_of, truncate_content
from ferrule._util.values import is_image
from ferrule.approvals import ActionRequest, Verdict
from ferrule.errors import ConfigurationError, InexactResume, RunNotFound, RunWaiting, StaleDecision, StoreError
from ferrule.memory import ActionStep, MemoryStep
from ferrule.messages import ChatMessage
from ferrule.runs import _standing
from ferrule.runs._journal import Journal
from ferrule.runs._options import RunOptions
from ferrule.runs._provided import restore_announcements
from ferrule.runs._setup import Setup
from ferrule.snapshots import FileState
from ferrule.stores import Record, Unstored
from ferrule.stores._reading import snapshots_among, step_of, usage_of
from ferrule.stores._records import CompactionRecord, EndRecord, ReplyRecord, ResultRecord, TaskRecord

if TYPE_CHECKING:
    from ferrule.agents import BaseAgent
    from ferrule.runs._run import Run


def checked_options(agent: BaseAgent, options: RunOptions, journal: Journal) -> RunOptions:
    """The options, completed from the records. Raises `StoreError`, before anything is written, if they cannot hold."""
    history, run, end = journal.history(), f"The run {options.run_id!r}", journal.find(EndRecord)
    if not history:
        if options.task is None:
            raise RunNotFound(
                f"{run} is not in this store: check the id and the store, or list them with `ferrule runs`."
            )
        return options
    if options.task is not None:
        if options.reset:
            raise StoreError(f"{run} already exists: resume it, continue it with reset=False, or choose another id.")
        if end and end.state == "paused":
            raise RunWaiting(f"{run} waits for approval: resume it with approve=True or approve=False first.")
        return options
    _hold_decisions(options, journal)
    start = TaskRecord.load(_latest_task(history).data)
    output_type = options.output_type or imported_class(start.output_type or "")
    if end is None or end.error is not None:
        if differences := _differences(start.outline, agent.outline()):
            raise StoreError(
                f"{run} began with other tools or sub-agents ({differences}): resume it with the same agent."
            )
        if start.output_type and output_type is None:
            raise StoreError(f"{run} must answer with {start.output_type}: pass that type as output_type=.")
        lost = {name for name, value in start.variables.items() if isinstance(value, Unstored)}
        if missing := sorted(lost - set(options.additional_args or ())):
            raise StoreError(
                f"{run} was given {', '.join(missing)}, which cannot be stored: pass additional_args= again."
            )
    return replace(options, output_type=output_type, max_steps=options.max_steps or start.max_steps)


def load_memory(run: Run, resuming: bool) -> None:
    """Put the stored steps in memory; when `resuming`, also take up the latest task where it was."""
    if not (history := run.journal.history()):
        return
    run.session.forget_steps()
    run.session.set_setup(Setup(**_latest_task(history).data.get("setup", {})))
    steps, compaction = list(map(step_of, history)), None
    for position, (record, step) in enumerate(zip(history, steps, strict=True)):
        restore_announcements(run, run.journal.at(position))
        run.session.restore_step(step, variables_of(run, record))
        _show_images_again(run, run.journal.at(position), step)
        compaction = run.journal.at(position + 1).find(CompactionRecord) or compaction
    if resuming:
        start = _latest_task(history)
        records = run.journal.since(start)
        run.restore(TaskRecord.load(start.data), variables_of(run, start), steps[int(start.key.split("/")[-1]) + 1 :])
        for request, verdict in run.journal.decided:  # now, since calls that waited together come back in any order
            _standing.note(run, request, verdict)
        own = (record for record in records if record.kind == "reply" or "/" not in record.key)
        seconds = 0.0 if run.parent else max(record.data.get("seconds", 0.0) for record in own)
        run.meter.restore(usage_of(records), seconds)
        if not run.parent:
            run.journal.snapshots.extend((scope, each) for scope, each in snapshots_among(records) if each)
    else:  # the step that was under way is given up, but the model had been told
        restore_announcements(run, run.journal)
    if compaction:
        kept = [ChatMessage.from_dict(message) for message in compaction.messages]
        run.session.window.restore(run.memory.to_messages()[: compaction.covers], kept)


def stored_files(run: Run) -> FileState:
    return FileState.of(snapshots_among(run.journal.records), run.journal.scope)


def require_permission(run: Run, lost: list[str], why: str) -> None:
    """Raises `InexactResume`, unless the caller has chosen to go on."""
    if not run.top.options.allow_inexact:
        raise InexactResume(
            f"The run {run.id!r} cannot be resumed exactly. Lost: {', '.join(lost)}. {why} "
            "Resume it with allow_inexact=True to continue anyway; the model is told.",
            lost,
        )


def _hold_decisions(options: RunOptions, journal: Journal) -> None:
    """Without an id, a decision is on the first request that the run waits at, and on nothing if there is none."""
    last = next(record for record in reversed(journal.records) if record.kind != "blob")
    waiting = EndRecord.load(last.data).waiting if last.kind == EndRecord.kind else {}
    keys = {request.id: key for key, request in waiting.items()}
    decisions = dict(options.decisions or {})
    given = options.approve if options.answer is None else Verdict.reply(options.answer)
    if given is not None and (keys or options.request_id is not None or options.answer is not None):
        decisions[next(iter(keys), "") if options.request_id is None else options.request_id] = given
    if stale := [each for each in decisions if each not in keys]:
        now = f"It waits for {', '.join(keys)}" if keys else "It waits for nothing"
        raise StaleDecision(
            f"The run {options.run_id!r} does not wait for the request {stale[0]!r}, which may have been decided "
            f"already. Nothing was changed. {now}."
        )
    for request_id, said in decisions.items():
        if (verdict := _fitting(waiting[keys[request_id]], Verdict.of(said))).decision != "ask":
            journal.decide(keys[request_id], verdict)
            journal.decided.append((waiting[keys[request_id]], verdict))


def _fitting(request: ActionRequest, verdict: Verdict) -> Verdict:
    """An answer such as "no" must never approve a call."""
    if verdict and (request.kind == "question") != (verdict.answer is not None):
        how = "answer=, or refuse with approve=False" if request.kind == "question" else "approve=, not an answer"
        raise ConfigurationError(f"The run waits at {truncate_content(str(request), 200)}: give {how}.")
    return verdict


def calls_made(journal: Journal) -> str:
    """The tool calls of a step that a restart or an interrupt cut short, so that the model does not repeat them."""
    calls = [f"{start.tool}({text_of(start.arguments, 200)})" for start in journal.starts()]
    return f" These calls had already been made: {truncate_content(', '.join(calls), 4000)}." if calls else ""


def note_on_unfinished_task(run: Run) -> str:
    end = run.journal.find(EndRecord)
    if calls := calls_made(run.journal):
        return f"\n\nThe previous task was stopped in the middle of a step.{calls}"
    was_stopped = (end and end.error is not None) or run.journal.get(ReplyRecord.kind, "action")
    return "\n\nThe previous task was stopped before it was finished." if was_stopped and not run.parent else ""


def _show_images_again(run: Run, journal: Journal, step: MemoryStep) -> None:
    """A step is stored with its images, which must leave the model's view as they did before."""
    if not (isinstance(step, ActionStep) and step.observations_images):
        return
    tools = run.tools
    for result in filter(None, (journal.find(ResultRecord, f"call{number}") for number in journal.call_numbers())):
        if (tool := tools.get(result.tool)) and tool.shown_images and (value := result.value) is not None:
            images = list(filter(is_image, value if isinstance(value, list | tuple) else [value]))
            step.observations_images = [each for each in step.observations_images if each not in images]
            run.session.show_images(tool, images, step)


def variables_of(run: Run, record: Record) -> dict[str, Any]:
    """What a task was given, or a step stored. Values that could not be stored come from the caller."""
    given, stored = run.options.additional_args or {}, record.data["variables"]
    restored = {
        name: given.get(name, value) if isinstance(value, Unstored) else value for name, value in stored.items()
    }
    return {name: value for name, value in restored.items() if not isinstance(value, Unstored)}


def _latest_task(history: list[Record]) -> Record:
    return next(record for record in reversed(history) if record.kind == TaskRecord.kind)


def _differences(before: dict[str, Any], now: dict[str, Any]) -> str:
    """None stands for a tool that a server defines, and is free to change."""
    has_a_server = None in now.values()
    changes = [
        f"{name} is missing" for name in before if name not in now and not (has_a_server and before[name] is None)
    ]
    for name, part in now.items():
        if part is not None and name not in before:
            changes.append(f"{name} is new")
        elif part is not None and _has_changed(before[name], part):
            changes.append(f"{name} has changed")
    return ", ".join(changes)


def _has_changed(before: Any, now: Any) -> bool:
    return bool(_differences(before, now)) if isinstance(before, dict) and isinstance(now, dict) else before != now
