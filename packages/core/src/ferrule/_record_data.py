"""Steps, errors and requests as the plain data of records. Released formats must keep reading."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from ferrule import errors
from ferrule.approvals import ActionRequest
from ferrule.events import ToolCall
from ferrule.memory import ActionStep, MemoryStep, PlanningStep, TaskStep
from ferrule.messages import ChatMessage
from ferrule.usage import Timing, TokenUsage

if TYPE_CHECKING:
    from ferrule.stores import Record


def usage_of(records: Iterable[Record]) -> TokenUsage:
    spent = (record.data["message"]["token_usage"] for record in records if record.kind == "reply")
    return sum((TokenUsage.from_dict(usage) for usage in spent if usage), TokenUsage(0, 0))


def request_from(data: dict[str, Any]) -> ActionRequest:
    return ActionRequest(**{**data, "path": tuple(data["path"])})


def step_data(step: PlanningStep | ActionStep) -> dict[str, Any]:
    """A step without its input messages, which follow from the steps before it."""
    data = {each.name: getattr(step, each.name) for each in fields(step) if each.name != "model_input_messages"}
    for name in ("model_output_message", "token_usage", "error"):
        if data.get(name) is not None:
            data[name] = data[name].dict()
    if data.get("tool_calls"):
        data["tool_calls"] = [
            {"name": call.name, "arguments": call.arguments, "id": call.id} for call in data["tool_calls"]
        ]
    return data | {"timing": [step.timing.start_time, step.timing.end_time]}


def step_from(record: Record) -> MemoryStep:
    if record.kind == "task":
        return TaskStep(record.data["prompt"], record.data["images"])
    data = dict(record.data["step"])
    data["timing"] = Timing(*data["timing"])
    data["token_usage"] = data["token_usage"] and TokenUsage.from_dict(data["token_usage"])
    data["model_output_message"] = data["model_output_message"] and ChatMessage.from_dict(data["model_output_message"])
    if "plan" in data:
        return PlanningStep(model_input_messages=[], **data)
    data["tool_calls"] = data["tool_calls"] and [ToolCall(**call) for call in data["tool_calls"]]
    data["error"] = data["error"] and error_from(data["error"])
    return ActionStep(**data)


def error_from(data: dict[str, Any]) -> errors.AgentError:
    """Rebuild a step's error. The name can only choose among Ferrule's own classes."""
    kind = getattr(errors, data["type"]) if data["type"] in errors.__all__ else errors.AgentExecutionError
    error: errors.AgentError = kind(data["message"])
    return error


def cause_data(error: errors.AgentError) -> list[str] | None:
    """The class of what a tool raised, and its nearest built-in base: what code may have caught it by."""
    if not isinstance(error, errors.AgentToolExecutionError) or error.__cause__ is None:
        return None
    kind = type(error.__cause__)
    return [kind.__name__, next(base.__name__ for base in kind.__mro__ if base.__module__ == "builtins")]


def cause_from(name: str, base_name: str) -> Exception:
    """A look-alike, so that replayed code takes the same `except` branch and nothing is imported for it."""
    base = getattr(builtins, base_name, None)
    if not (isinstance(base, type) and issubclass(base, Exception)):
        base = Exception
    kind: type[Exception] = base if name == base_name else type(name, (base,), {})
    return kind.__new__(kind)
