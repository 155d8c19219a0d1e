"""The task as the model reads it and as it is stored, and the answer as the caller asked for it."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from ferrule._parsing.arguments import decode
from ferrule._parsing.code import without_thinking
from ferrule._util.secrets import without_secrets
from ferrule._util.text import text_of
from ferrule._util.values import is_image
from ferrule.errors import AgentExecutionError, AgentMaxStepsError, AgentParsingError
from ferrule.messages import ChatMessage
from ferrule.runs._options import RunOptions
from ferrule.runs._provided import schemas_of
from ferrule.stores._records import TaskRecord
from ferrule.tools._json_schema import ValidationError, python_type

if TYPE_CHECKING:
    from ferrule.runs._run import Run

MAX_DESCRIPTION = 1000

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring, _brief.maxother, _brief.maxlong = 3, 500, 200, 100
_brief.maxlist = _brief.maxtuple = _brief.maxset = _brief.maxfrozenset = _brief.maxdict = 20


def write_task(options: RunOptions) -> str:
    parts = [options.task or ""]
    if options.additional_args:
        given = options.additional_args.items()
        lines = (f"- {name}: {text_of(value, MAX_DESCRIPTION, describe)}" for name, value in given)
        parts.append("These variables are already defined. Use them by name:\n" + "\n".join(lines))
    if options.answer_shape:
        parts.append(f"The final answer must be of the type {python_type(options.answer_shape.schema)}.")
    return "\n\n".join(parts)


def task_record(run: Run, prompt: str, variables: dict[str, Any]) -> TaskRecord:
    options, agent, kind = run.options, run.agent, run.options.output_type
    return TaskRecord(
        task=run.task,
        prompt=prompt,
        images=options.images,
        variables=variables,
        max_steps=options.max_steps,
        output_type=f"{kind.__module__}:{kind.__qualname__}" if isinstance(kind, type) else kind and str(kind),
        metadata=without_secrets(options.metadata or {}),
        system_prompt=agent.system_prompt,
        tools=schemas_of(agent.callables()),
        outline=agent.outline(),
        nonce=run.nonce,
        setup=dict(vars(run.session.setup)) if run.session.setup else {},
    )


def describe(value: Any) -> str:
    """A small value as it is, and a large one by its type, its size and its beginning."""
    kind = type(value).__name__
    if is_image(value):
        text = f"an image of {value.width} x {value.height} pixels"
    elif hasattr(value, "shape") and hasattr(value, "head"):
        columns = f", columns {_brief.repr(list(value.columns))}" if hasattr(value, "columns") else ""
        text = f"{kind} of shape {value.shape}{columns}, beginning:\n{value.head(3)}"
    elif hasattr(value, "shape") and hasattr(value, "dtype"):
        text = f"{kind} of shape {tuple(value.shape)} and dtype {value.dtype}: {value[:3] if value.shape else value}"
    elif isinstance(value, str | bytes) and len(value) > _brief.maxstring:
        text = f"{kind} of length {len(value):,}, beginning {value[:300]!r}"
    elif isinstance(value, Collection) and not isinstance(value, str | bytes) and len(value) > _brief.maxlist:
        first = dict(islice(value.items(), 3)) if isinstance(value, Mapping) else list(islice(value, 3))
        text = f"{kind} of {len(value):,} items, beginning {_brief.repr(first)}"
    elif all("__repr__" not in vars(base) for base in type(value).__mro__[:-1]):
        text = f"{kind} with {', '.join(name for name in dir(value) if not name.startswith('_'))}"
    else:
        text = _brief.repr(value)
    return text


def text_answer(run: Run, reply: ChatMessage) -> Any:
    """The answer that a reply without an action gives. It is read as JSON if the run wants something else than text."""
    if not (text := without_thinking(reply.text).strip()):
        raise AgentParsingError("Your reply was empty: take an action, or give your answer.")
    if shape := run.options.answer_shape:
        try:
            shape.convert(text, "the answer")
        except ValidationError:
            return decode(text)
    return text


def typed_answer(run: Run, answer: Any) -> Any:
    """The answer as the run's `output_type`. Raises an `AgentError` that says why it is not one."""
    if (shape := run.options.answer_shape) is None:
        return answer
    out_of_steps = run.state == "max_steps_error"
    try:
        try:
            return shape.convert(answer, "the answer")
        except ValidationError:
            decoded = decode(answer.strip().strip("`").removeprefix("json")) if isinstance(answer, str) else None
            if not isinstance(decoded, dict | list) and not (out_of_steps and decoded is not None):
                raise
            return shape.convert(decoded, "the answer")
    except ValidationError as error:
        if out_of_steps:
            raise AgentMaxStepsError(f"The agent ran out of steps, and {error}: raise max_steps.") from error
        raise AgentExecutionError(f"The answer was rejected: {error}. Give {python_type(shape.schema)}.") from error
