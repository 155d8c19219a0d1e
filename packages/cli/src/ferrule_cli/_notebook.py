"""A stored run as a Jupyter notebook: its actions are code cells, and all that was said is quoted as plain text."""

import keyword
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, TypeAlias

from ferrule.agent_types import is_image
from ferrule.errors import ToolDenied
from ferrule.events import ToolCall
from ferrule.memory import ActionStep, MemoryStep, PlanningStep, TaskStep
from ferrule.stores import RunStore, StoredRun
from ferrule.utils import encode_image_base64, printable, text_of
from ferrule_cli._answers import library_of
from ferrule_cli._front_ends import said_in
from ferrule_cli._saved_images import SavedImage, saved_images
from ferrule_cli._transcript import children_by_position, numbered_steps, unfinished_block

Json: TypeAlias = dict[str, Any]
ReadBlob: TypeAlias = Callable[[str], bytes]

MAX_VALUE_LENGTH = 1_000_000

_FINAL_ANSWER = "def final_answer(answer):\n    return answer"
_CAUTION = (
    "A model wrote this code. A notebook runs it outside the sandbox, and without the run's tools, variables and "
    "files: read it first."
)


def notebook_of(run: StoredRun, store: RunStore | None = None) -> Json:
    """The run in the notebook format 4.5, ready for `json.dump`. Nothing is executed.

    Given the run's `store`, it also shows the image files that each step saved.
    """
    read_blob = store.blob_reader(run.run_id) if store else None
    cells = [_markdown("# A Ferrule run", _quoted(run.run_id), _CAUTION), *_cells(run, read_blob), *_ending(run)]
    if any(cell["cell_type"] == "code" and "final_answer" in cell["source"] for cell in cells):
        cells.insert(1, _code(_FINAL_ANSWER, [], tags=["setup"]))
    executions = count(1)
    for number, cell in enumerate(cells):
        cell["id"] = f"cell-{number}"
        if cell["cell_type"] == "code":
            cell["execution_count"] = execution = next(executions)
            for output in cell["outputs"]:
                if output["output_type"] == "execute_result":
                    output["execution_count"] = execution
    metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python"},
        "ferrule": {"run_id": run.run_id, "state": run.state},
    }
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells}


def _cells(run: StoredRun, read_blob: ReadBlob | None) -> Iterator[Json]:
    images = saved_images(run, read_blob) if read_blob else {}
    children = children_by_position(run)
    prints = {record.key: record.data["logs"] for record in run.records if record.kind == "ran"}
    steps = numbered_steps(run)
    for position, step in enumerate(steps):
        yield from _step_cells(step, prints.get(str(position)), images.get(position, []))
        yield from _sub_agent_cells(children.pop(position, []), read_blob)
    if (code := unfinished_block(run)) is not None:
        yield _markdown("### Unfinished step", _quoted(code))
    for position in sorted(children):  # of a step that has not finished, or of a team, which takes no steps itself
        yield from _sub_agent_cells(children[position], read_blob)


def _sub_agent_cells(sub_agents: list[tuple[str, StoredRun]], read_blob: ReadBlob | None) -> Iterator[Json]:
    for name, sub_agent in sub_agents:
        yield _markdown("---", "## Sub-agent", _quoted(name), "It had variables of its own.")
        yield from _cells(sub_agent, read_blob)
        yield _markdown("End of the sub-agent", _quoted(name), "---")


def _step_cells(step: MemoryStep, prints: str | None, saved: list[SavedImage]) -> Iterator[Json]:
    match step:
        case TaskStep():
            images = {f"image-{n}.png": _bundle(image) for n, image in enumerate(step.task_images or (), 1)}
            links = (f"![An image of the task](attachment:{name})" for name in images)
            yield _markdown("## Task", _quoted(step.task), *links) | ({"attachments": images} if images else {})
        case PlanningStep():
            yield _markdown("### Plan", _quoted(step.plan))
        case ActionStep():
            yield from _action_cells(step, prints, saved)


def _action_cells(step: ActionStep, prints: str | None, saved: list[SavedImage]) -> Iterator[Json]:
    heading = [f"### Step {step.step_number}", _quoted(said_in(step))]
    source = step.code_action or "\n".join(map(_call_source, step.tool_calls or ()))
    if not source:
        yield _markdown(*heading, _quoted(str(step.error or "")))
    elif isinstance(step.error, ToolDenied) and prints is None:  # "Run All" must not do what a reviewer refused
        yield _markdown(*heading, _quoted(source), _quoted(str(step.error)), _quoted(step.observations or ""))
    else:
        yield _markdown(*heading)
        outputs = list(_outputs(step, (step.observations or "") if prints is None else prints, saved))
        yield _code(source, outputs, tags=["raises-exception"] if step.error else [])


def _outputs(step: ActionStep, prints: str, saved: list[SavedImage]) -> Iterator[Json]:
    if prints and (step.code_action or not step.is_final_answer):
        yield {"output_type": "stream", "name": "stdout", "text": printable(prints)}
    value = step.action_output
    for image in step.observations_images or ():
        if not (is_image(value) and image == value):
            yield {"output_type": "display_data", "metadata": {}, "data": _bundle(image)}
    yield from ({"output_type": "display_data", "metadata": {}, "data": _file_bundle(image)} for image in saved)
    if value is not None:
        yield {"output_type": "execute_result", "metadata": {}, "data": _bundle(value)}
    if step.error:
        message = printable(str(step.error))
        yield {"output_type": "error", "ename": type(step.error).__name__, "evalue": message, "traceback": [message]}


def _ending(run: StoredRun) -> Iterator[Json]:
    if run.pending:
        yield _markdown("## Paused", "The run waits at:", _quoted(str(run.pending)))
    elif run.error is not None or run.state == "unfinished":
        yield _markdown("## Stopped", _quoted(run.error or "The run has not finished."))
    elif not is_image(run.output):
        yield _markdown("## Answer", _quoted(text_of(run.output, MAX_VALUE_LENGTH)))


def _bundle(value: Any) -> dict[str, str]:
    """A value in each form that a notebook can show."""
    if is_image(value):
        return {"image/png": encode_image_base64(value), "text/plain": f"<image, {value.width}x{value.height}>"}
    bundle = {"text/plain": printable(text_of(value, MAX_VALUE_LENGTH))}
    if library_of(value) == "pandas" and hasattr(value, "to_html"):
        table = value.to_html(max_rows=60, max_cols=20, show_dimensions="truncate", escape=True)
        bundle["text/html"] = f'<div class="tex2jax_ignore mathjax_ignore">{printable(table)}</div>'
    return bundle


def _file_bundle(image: SavedImage) -> dict[str, str]:
    if image.content is None:
        return {"text/plain": f"<{printable(image.name)}, left out to keep the notebook small>"}
    return {image.media_type: b64encode(image.content).decode(), "text/plain": f"<{printable(image.name)}>"}


def _call_source(call: ToolCall) -> str:
    """A JSON call as Python. A name that a model made up must not become code."""
    name = call.name if _is_name(call.name) else f"globals()[{call.name!r}]"
    if not isinstance(call.arguments, dict):
        return f"{name}({call.arguments!r})"
    pairs = call.arguments.items()
    arguments = (f"{key}={value!r}" if _is_name(key) else f"**{ ({key: value})!r}" for key, value in pairs)
    return f"{name}({', '.join(arguments)})"


def _is_name(word: object) -> bool:
    return isinstance(word, str) and word.isidentifier() and not keyword.iskeyword(word)


def _quoted(text: str) -> str:
    """In a fence that nothing inside can close, where neither Markdown, HTML nor TeX is rendered."""
    if not text.strip():
        return ""
    fence = max(["``", *re.findall("`+", text)], key=len) + "`"
    return f"{fence}text\n{printable(text)}\n{fence}"


def _markdown(*paragraphs: str) -> Json:
    return {"cell_type": "markdown", "metadata": {}, "source": "\n\n".join(filter(None, paragraphs))}


def _code(source: str, outputs: list[Json], tags: list[str]) -> Json:
    return {"cell_type": "code", "metadata": {"tags": tags}, "source": printable(source), "outputs": outputs}
