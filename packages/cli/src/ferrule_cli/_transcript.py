"""Shows the steps of a stored run, with those of each helper or team member where it was called."""

from collections import defaultdict
from dataclasses import replace

from ferrule.events import ToolCall
from ferrule.memory import ActionStep, MemoryStep, TaskStep
from ferrule.monitoring import AgentLogger
from ferrule.stores import Record, StoredRun
from ferrule_cli._front_ends import thought_of


def show_steps(run: StoredRun, logger: AgentLogger, path: tuple[str, ...] = ()) -> None:
    helpers = _helpers_by_position(run)

    def show_helpers(position: int) -> None:
        for name, helper in helpers.pop(position, ()):
            show_steps(helper, logger, (*path, name))

    for position, step in enumerate(run.steps):
        if isinstance(step, ActionStep):
            _show_action(step, logger, path)
        show_helpers(position)
        _show_rest(step, logger, path)
    _show_unfinished_block(run, logger, path)
    for position in sorted(helpers):  # of a step that has not finished, or of a team, which takes no steps itself
        show_helpers(position)


def _show_action(step: ActionStep, logger: AgentLogger, path: tuple[str, ...]) -> None:
    logger.log_rule(": ".join([*path[-1:], f"Step {step.step_number}"]))
    said = step.model_output or ""
    logger.log_markdown(thought_of(said) if step.tool_calls else said)
    for call in step.tool_calls or ():
        logger.on_event(call)


def _show_unfinished_block(run: StoredRun, logger: AgentLogger, path: tuple[str, ...]) -> None:
    """Whoever decides on a paused call wants to see the code that made it."""
    for record in run.records:
        if (record.kind, record.key) == ("block", str(len(run.steps))):
            logger.log_rule(": ".join([*path[-1:], "Unfinished step"]))
            logger.on_event(ToolCall("python_interpreter", record.data["code"], record.key))


def _show_rest(step: MemoryStep, logger: AgentLogger, path: tuple[str, ...]) -> None:
    if isinstance(step, TaskStep):
        logger.log_task(step.task, "", "/".join(path))
    else:
        logger.on_event(step)


def _helpers_by_position(run: StoredRun) -> dict[int, list[tuple[str, StoredRun]]]:
    """The key of a helper's record is that of its call, which starts with the caller's position, and then its own."""
    names: dict[str, str] = {}
    below: defaultdict[str, list[Record]] = defaultdict(list)
    for record in run.records:
        call, slash, key = record.key.partition("/")
        if slash:
            below[call].append(replace(record, key=key))
        elif record.kind in ("start", "result"):
            names[call] = record.data["tool"]
    helpers = defaultdict(list)
    for call, records in below.items():
        position, _, label = call.partition(".")
        if any(record.kind == "task" and "/" not in record.key for record in records):
            helpers[int(position)].append((names.get(call, label), StoredRun(run.run_id, records)))
    return helpers
