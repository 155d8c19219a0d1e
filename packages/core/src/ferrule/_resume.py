"""Brings a stored run back: checks that it can go on, then rebuilds its memory and variables."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

from ferrule._journal import Journal
from ferrule._record_data import step_from, usage_of
from ferrule.agent_types import is_image
from ferrule.approvals import Verdict
from ferrule.errors import StoreError
from ferrule.flow import Flow
from ferrule.memory import ActionStep, MemoryStep
from ferrule.messages import ChatMessage
from ferrule.stores import Record, Unstored
from ferrule.utils import text_of, truncate_content, without_secrets

if TYPE_CHECKING:
    from ferrule.base_agent import BaseAgent
    from ferrule.runs import Order, Run


def task_data(run: Run, prompt: str, variables: dict[str, Any]) -> dict[str, Any]:
    order, kind, tools = run.order, run.order.output_type, run.agent.callables()
    return {
        "task": order.task,
        "prompt": prompt,
        "images": order.images,
        "variables": variables,
        "max_steps": order.max_steps,
        "output_type": f"{kind.__module__}:{kind.__qualname__}" if isinstance(kind, type) else kind and str(kind),
        "metadata": without_secrets(order.metadata or {}),
        "system_prompt": run.agent.system_prompt,
        "tools": {
            name: {"description": each.description, "parameters": each.parameters} for name, each in tools.items()
        },
        "outline": run.agent.outline(),
    }


def checked_order(agent: BaseAgent, order: Order, journal: Journal) -> Order:
    """The order, completed from the record. Raises `StoreError`, before anything is written, if it cannot be met."""
    history, run = journal.history(), f"The run {order.run_id!r}"
    if not history:
        if order.task is None:
            raise StoreError(
                f"{run} is not in this store: check the id and the store, or list them with `ferrule runs`."
            )
        return order
    end = journal.at(len(history)).get("end") or {}
    if order.task is not None:
        if order.reset:
            raise StoreError(f"{run} already exists: resume it, continue it with reset=False, or choose another id.")
        if end.get("state") == "paused":
            raise StoreError(f"{run} waits for approval: resume it with approve=True or approve=False first.")
        return order
    start = _latest_task(history).data
    output_type = order.output_type or _loaded_type(start["output_type"])
    if "output" not in end:
        if differences := _differences(start["outline"], agent.outline()):
            raise StoreError(f"{run} began with other tools or helpers ({differences}): resume it with the same agent.")
        if start["output_type"] and output_type is None:
            raise StoreError(f"{run} must answer with {start['output_type']}: pass that type as output_type=.")
        lost = {name for name, value in start["variables"].items() if isinstance(value, Unstored)}
        if missing := sorted(lost - set(order.additional_args or ())):
            raise StoreError(
                f"{run} was given {', '.join(missing)}, which cannot be stored: pass additional_args= again."
            )
    return replace(order, output_type=output_type, max_steps=order.max_steps or start["max_steps"])


def finished_end(journal: Journal) -> dict[str, Any] | None:
    end = journal.get("end")
    return end if end and "output" in end else None


def load_memory(run: Run, history: list[Record], resuming: bool) -> None:
    if not history:
        return
    run.memory.steps = [step_from(record) for record in history]
    for record in history:
        run.session.state.update(_variables(run, record))
    run.session.shared = dict(run.session.state)
    if resuming:
        start = _latest_task(history)
        records = run.journal.since(start)
        run.task, run.session.task = start.data["task"], start.data["prompt"]
        run.order.images = start.data["images"]
        run.order.additional_args = _variables(run, start)
        run.earlier_steps = run.memory.steps[int(start.key.rpartition("/")[2]) + 1 :]
        run.token_usage = usage_of(records)
        run.session.monitor.add(run.token_usage)
        if run.parent is None:
            own = (record for record in records if record.kind == "reply" or "/" not in record.key)
            run.earlier_seconds = max(record.data.get("seconds", 0.0) for record in own)


def restore(run: Run, history: list[Record]) -> Flow[None]:
    """Rebuild what the steps left behind, in their order."""
    compaction = None
    for position, record in enumerate(history):
        journal = run.journal.at(position)
        if record.kind == "task":
            yield from run.agent.share_variables(run, _variables(run, record))
        else:
            yield from run.agent.restore_step(run, journal)
            _show_images_again(run, journal, run.memory.steps[position])
        compaction = run.journal.at(position + 1).get("compaction") or compaction
    if compaction:
        kept = [ChatMessage.from_dict(message) for message in compaction["messages"]]
        run.session.window.restore(run.memory.to_messages()[: compaction["covers"]], kept)


def record_decision(run: Run) -> Flow[None]:
    """`approve` answers the one request that the run is paused at, and nothing else."""
    records = run.journal.log.records if run.journal.log else ()
    last = records[-1] if records else None
    if run.order.approve is not None and last and last.kind == "end" and last.data["state"] == "paused":
        verdict = Verdict.of(run.order.approve)
        if verdict.decision != "ask":
            pause = next(each for each in reversed(records) if (each.kind, each.key) == ("pause", last.data["key"]))
            yield from run.journal.remember(Record("decision", pause.key, pause.data | {"verdict": vars(verdict)}))


def calls_made(journal: Journal) -> str:
    """The tool calls of a step that a restart or an interrupt cut short, so that the model does not repeat them."""
    records = journal.log.records if journal.log else ()
    calls = [
        f"{record.data['tool']}({text_of(record.data['arguments'], 200)})"
        for record in records
        if record.kind == "start" and record.key.startswith(journal.key() + ".")
    ]
    return f" These calls had already been made: {truncate_content(', '.join(calls), 4000)}." if calls else ""


def note_on_unfinished_task(run: Run) -> str:
    calls = calls_made(run.journal)
    return f"\n\nThe previous task was stopped in the middle of a step.{calls}" if calls else ""


def _show_images_again(run: Run, journal: Journal, step: MemoryStep) -> None:
    """A step is stored with its images, which must leave the model's view as they did before."""
    if not (isinstance(step, ActionStep) and step.observations_images):
        return
    tools = run.agent.callables()
    for result in journal.numbered("result", "call"):
        if (tool := tools.get(result["tool"])) and tool.shown_images and (value := result.get("value")) is not None:
            images = list(filter(is_image, value if isinstance(value, list | tuple) else [value]))
            step.observations_images = [each for each in step.observations_images if each not in images]
            run.session.show_images(tool, images, step)


def _variables(run: Run, record: Record) -> dict[str, Any]:
    """What a task was given, or a step stored. Values that could not be stored come from the caller."""
    given, stored = run.order.additional_args or {}, record.data["variables"]
    restored = {
        name: given.get(name, value) if isinstance(value, Unstored) else value for name, value in stored.items()
    }
    return {name: value for name, value in restored.items() if not isinstance(value, Unstored)}


def _latest_task(history: list[Record]) -> Record:
    return next(record for record in reversed(history) if record.kind == "task")


def _loaded_type(name: str | None) -> Any:
    """The class with this name, if the program has already imported it: a record must never cause an import."""
    module, _, path = (name or "").partition(":")
    found = reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part), path.split("."), sys.modules.get(module)
    )
    return found if isinstance(found, type) else None


def _differences(before: dict[str, Any], now: dict[str, Any]) -> str:
    changes = [f"{name} is missing" for name in before if name not in now]
    changes += [f"{name} is new" for name in now if name not in before]
    return ", ".join(
        changes + [f"{name} has changed" for name in before if now.get(name, before[name]) != before[name]]
    )
