"""Shows the steps of a stored run, with those of each sub-agent or team member where it was called."""

from collections import defaultdict
from itertools import count

from ferrule.events import ToolCall
from ferrule.memory import ActionStep, MemoryStep, NoteStep, TaskStep
from ferrule.monitoring import AgentLogger
from ferrule.stores import StoredRun
from ferrule_cli._front_ends import said_in


def show_steps(run: StoredRun, logger: AgentLogger, path: tuple[str, ...] = ()) -> None:
    children = children_by_position(run)

    def show_children(position: int) -> None:
        for name, child in children.pop(position, ()):
            show_steps(child, logger, (*path, name))

    in_all = count(1)
    for position, step in enumerate(numbered_steps(run)):
        if isinstance(step, ActionStep):
            _show_action(step, next(in_all), logger, path)
        show_children(position)
        _show_rest(step, logger, path)
    _show_unfinished_block(run, logger, path)
    for position in sorted(children):  # of a step that has not finished, or of a team, which takes no steps itself
        show_children(position)


def _show_action(step: ActionStep, in_all: int, logger: AgentLogger, path: tuple[str, ...]) -> None:
    for_fork = "" if in_all == step.step_number else f" ({in_all} of the conversation)"
    logger.log_rule(": ".join([*path[-1:], f"Step {step.step_number}{for_fork}"]))
    logger.log_markdown(said_in(step))
    for call in step.tool_calls or ():
        logger.on_event(call)


def _show_unfinished_block(run: StoredRun, logger: AgentLogger, path: tuple[str, ...]) -> None:
    """Whoever decides on a paused call wants to see the code that made it."""
    if (code := unfinished_block(run)) is not None:
        logger.log_rule(": ".join([*path[-1:], "Unfinished step"]))
        logger.on_event(ToolCall("python_interpreter", code, "unfinished"))


def _show_rest(step: MemoryStep, logger: AgentLogger, path: tuple[str, ...]) -> None:
    if isinstance(step, TaskStep):
        logger.log_task(step.task, "", "/".join(path))
    else:
        logger.on_event(step)


def unfinished_block(run: StoredRun) -> str | None:
    """The code of a step that waits, or was cut short."""
    place = "block", str(len(numbered_steps(run)))
    return next((record.data["code"] for record in run.records if (record.kind, record.key) == place), None)


def children_by_position(run: StoredRun) -> dict[int, list[tuple[str, StoredRun]]]:
    """The key of a call starts with the position of the step that made it."""
    names = {record.key: record.data["tool"] for record in run.records if record.kind in ("start", "result")}
    children = defaultdict(list)
    for call, child in run.children().items():
        position, _, label = call.partition(".")
        children[int(position)].append((names.get(call, label), child))
    return children


def numbered_steps(run: StoredRun) -> list[MemoryStep]:
    """Each at the index of its position."""
    return [step for step in run.steps if not isinstance(step, NoteStep)]
