"""A run's events as AG-UI's. Whatever has been started is ended before the protocol's run is."""

import json
from collections.abc import Iterator
from typing import Any

from ag_ui import core as ag

from ferrule.utils import to_jsonable
from ferrule_serve._event_log import StoredEvent
from ferrule_serve._rows import ACTIVE, Json

_ANSWER = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}


class Translator:
    """Ids are made of the run's own, so they are the same when a request is retried, and across an interrupt."""

    def __init__(self, thread_id: str, run_id: str) -> None:
        self._thread_id, self._run_id = thread_id, run_id
        self._open_messages: dict[str, str] = {}  # by step
        self._latest_text: list[str] = []

    def start(self, served_id: str) -> ag.BaseEvent:
        return ag.RunStartedEvent(thread_id=self._thread_id, run_id=self._run_id, metadata={"run_id": served_id})

    def translate(self, stored: StoredEvent) -> Iterator[ag.BaseEvent]:
        event, message_id = to_jsonable(stored.json(), _encodable), f"event-{stored.id}"
        match stored.type:
            case "TextDelta":
                yield from self._text(event, message_id)
            case "ToolCall":
                yield from self._call(event)
            case "ToolOutput":
                content = "\n".join(filter(None, [event["output"], event["error"] and f"Error: {event['error']}"]))
                yield ag.ToolCallResultEvent(
                    message_id=message_id, tool_call_id=event["id"], content=content, role="tool"
                )
            case "ActionStep" | "PlanningStep":
                yield from self._end_message(event["step"])
            case "RunState" if event["state"] not in ACTIVE:
                yield from self._end(event, message_id)
            case "Message" | "Decision" | "RunState":
                pass
            case _:
                yield from self._end_message(event["step"]) if event.get("kind") == "retry" else ()
                yield ag.CustomEvent(name=f"ferrule.{stored.type}", value=event)

    def _text(self, event: Json, message_id: str) -> Iterator[ag.BaseEvent]:
        if event["step"] not in self._open_messages and event["text"].strip():
            self._open_messages[event["step"]], self._latest_text = message_id, []
            yield ag.TextMessageStartEvent(
                message_id=message_id, role="assistant", name="/".join(event["path"]) or None
            )
        if event["step"] in self._open_messages and event["text"]:
            self._latest_text.append(event["text"])
            yield ag.TextMessageContentEvent(message_id=self._open_messages[event["step"]], delta=event["text"])

    def _call(self, event: Json) -> Iterator[ag.BaseEvent]:
        parent = self._open_messages.get(event["step"])
        yield from self._end_message(event["step"])
        yield ag.ToolCallStartEvent(tool_call_id=event["id"], tool_call_name=event["name"], parent_message_id=parent)
        yield ag.ToolCallArgsEvent(tool_call_id=event["id"], delta=json.dumps(event["arguments"], ensure_ascii=False))
        yield ag.ToolCallEndEvent(tool_call_id=event["id"])

    def _end_message(self, step: str) -> Iterator[ag.BaseEvent]:
        if message_id := self._open_messages.pop(step, None):
            yield ag.TextMessageEndEvent(message_id=message_id)

    def _end(self, event: Json, message_id: str) -> Iterator[ag.BaseEvent]:
        for step in list(self._open_messages):
            yield from self._end_message(step)
        ids: Json = {"thread_id": self._thread_id, "run_id": self._run_id}
        if event["state"] == "paused":
            outcome = ag.RunFinishedInterruptOutcome(interrupts=list(map(_interrupt, event["requests"])))
            yield ag.RunFinishedEvent(outcome=outcome, **ids)
        elif event["error"] is not None:
            yield ag.RunErrorEvent(message=event["error"], code=event["state"])
        else:
            output = event["output"]
            text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
            if output is not None and text.strip() not in ("", "".join(self._latest_text).strip()):
                yield ag.TextMessageStartEvent(message_id=message_id, role="assistant")
                yield ag.TextMessageContentEvent(message_id=message_id, delta=text)
                yield ag.TextMessageEndEvent(message_id=message_id)
            yield ag.RunFinishedEvent(outcome=ag.RunFinishedSuccessOutcome(), result=output, **ids)


def _interrupt(request: Json) -> ag.Interrupt:
    is_question = request["kind"] == "question"
    return ag.Interrupt(
        id=request["id"],
        reason="input_required" if is_question else "tool_call" if request["call_id"] else "confirmation",
        message=request["text"],
        tool_call_id=request["call_id"],
        response_schema=_ANSWER if is_question else _APPROVAL,
        metadata={"ferrule": request},
    )


def _encodable(value: Any) -> Any:
    """The SDK writes UTF-8, which cannot hold half of a surrogate pair."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
