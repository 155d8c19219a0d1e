"""Turns what a run does into the events that its user may see, each of them once however often the run is resumed."""

import hashlib
import re
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from ferrule.agents import CodeAgent, MultiStepAgent, ToolCallingAgent
from ferrule.approvals import ActionRequest
from ferrule.errors import AgentExecutionError
from ferrule.events import (
    ActionOutput,
    CodePrinted,
    Event,
    Lifecycle,
    Notice,
    RunStarted,
    ToolCall,
    ToolFinished,
    ToolOutput,
    ToolStarted,
)
from ferrule.memory import ActionStep, MemoryStep
from ferrule.messages import ChatMessageStreamDelta
from ferrule.runs import Run
from ferrule.stores import Record, StepRecord
from ferrule.utils import text_of, to_jsonable
from ferrule_serve._errors import public_text
from ferrule_serve._event_log import NewEvent
from ferrule_serve._rows import Json

MAX_OUTPUT_LENGTH = 50_000

_ANSWER = "final_answer"
_SCRATCH = re.compile(rf"(?:{re.escape(tempfile.gettempdir())}|/tmp)/ferrule-\w+/scratch/")


def public_output(output: Any) -> Any:
    """An answer as JSON values. The path of a result file becomes the name that it is downloaded by."""
    plain = ActionOutput(output, True).to_dict()["output"]
    return to_jsonable(plain, lambda value: _SCRATCH.sub("", value) if isinstance(value, str) else value)


class _Reply:
    """The text of one reply as it arrives, up to the tag that opens its code."""

    def __init__(self, tag: str | None) -> None:
        self._tag, self._held, self._has_ended = tag, "", False

    def add(self, text: str) -> str:
        if self._tag is None or self._has_ended:
            return "" if self._has_ended else text
        shown, tag, _ = (self._held + text).partition(self._tag)
        starts = (size for size in range(len(self._tag) - 1, 0, -1) if shown.endswith(self._tag[:size]))
        end = len(shown) - (0 if tag else next(starts, 0))
        self._held, self._has_ended = shown[end:], bool(tag)
        return shown[:end]


class Recorder:
    """For one attempt at a run. An event that a record would keep from coming again is given before that record.

    Args:
        said: The keys of the events of earlier attempts.
    """

    def __init__(self, said: set[str], post: Callable[[NewEvent], object]) -> None:
        self._said, self._post = said, post
        self._paths: dict[str, tuple[str, ...]] = {}
        self._replies: dict[str, _Reply] = {}
        self._open_calls: dict[str, Json] = {}
        self._lock = threading.RLock()

    def on_event(self, event: Event, run: Run) -> None:
        with self._lock:
            match event:
                case RunStarted():
                    self._paths[event.parent or ""] = event.path
                case ChatMessageStreamDelta():
                    self._add_text(run, event.content or "")
                case ToolCall() if isinstance(run.agent, MultiStepAgent):
                    self._add_chosen_call(event, run)
                case ToolOutput():
                    self._add_output(f"{run.call_id('')}.{event.id}", event.observation, None)
                case ToolStarted() if not isinstance(run.agent, ToolCallingAgent):
                    self._add_call(event.span, event.name, event.arguments, run)
                case ToolFinished(error=None | AgentExecutionError()):  # after any other the call is taken up again
                    self._add_output(event.span, None if event.error else event.output, event.error)
                case Notice():
                    self._add_notice(event, run.call_id(""))
                case Lifecycle() | MemoryStep() | ToolCall() | ActionOutput() | CodePrinted():
                    pass
                case _:  # a team's or a plugin's own
                    data = event.to_dict()
                    self._post(NewEvent.of(data.pop("type"), **data))

    def on_step(self, record: Record) -> None:
        step, path = StepRecord.load(record.data).step, self._paths.get(record.key.rpartition("/")[0], ())
        common = {"path": path, "step": record.key, "token_usage": step.token_usage and step.token_usage.dict()}
        with self._lock:
            self._replies.pop(record.key, None)
            if not isinstance(step, ActionStep):
                self._add("PlanningStep", record.key, plan=step.plan, **common)
                return
            for call in step.tool_calls or ():  # code, and calls that failed, have had no output
                self._add_output(f"{record.key}.{call.id}", *_result_of(call, step))
            error = step.error and public_text(step.error)
            self._add("ActionStep", record.key, step_number=step.step_number, error=error, **common)

    def describe(self, request: ActionRequest) -> Json:
        """A request as clients see it, with the call that it is about if that has been announced."""
        arguments = public_output(request.arguments)
        alike = [
            each for each in self._open_calls.values() if (each["name"], each["path"]) == (request.name, request.path)
        ]
        same = [each for each in alike if each["arguments"] == arguments] or (alike if len(alike) == 1 else [])
        return {
            "id": request.id,
            "kind": request.kind,
            "tool_name": request.tool_name,
            "arguments": arguments,
            "text": str(request),
            "reason": request.reason,
            "path": request.path,
            "call_id": self._open_calls.pop(same[0]["id"])["id"] if same else None,
        }

    def _add_text(self, run: Run, text: str) -> None:
        step, agent, tag = run.call_id(""), run.agent, None
        if isinstance(agent, CodeAgent) and agent.use_structured_outputs_internally:
            return
        if isinstance(agent, CodeAgent) and agent.action_format != "native":
            tag = agent.code_block_tags[0]
        is_first = step not in self._replies
        if is_first and (key := _key("TextDelta", step)) in self._said:
            message = "The reply was cut off, and begins again."
            self._post(NewEvent.of("Notice", path=run.path, step=step, kind="retry", message=message))
        if (shown := self._replies.setdefault(step, _Reply(tag)).add(text)) or (is_first and text):
            self._post(NewEvent.of("TextDelta", key if is_first else None, path=run.path, step=step, text=shown))

    def _add_chosen_call(self, call: ToolCall, run: Run) -> None:
        step = run.call_id("")
        is_news = step not in self._replies and _key("ToolCall", f"{step}.{call.id}") not in self._said
        if is_news and run.step and isinstance(text := run.step.model_output, str) and text:
            self._add_text(run, text)  # the model does not stream
        arguments = {"code": call.arguments} if isinstance(run.agent, CodeAgent) else call.arguments
        self._add_call(f"{step}.{call.id}", call.name, arguments, run)

    def _add_call(self, id: str, name: str, arguments: Any, run: Run) -> None:
        if name != _ANSWER:
            self._open_calls[id] = call = {
                "id": id,
                "name": name,
                "arguments": public_output(arguments),
                "path": run.path,
            }
            self._add("ToolCall", id, step=run.call_id(""), **call)

    def _add_output(self, id: str, output: Any, error: object) -> None:
        if call := self._open_calls.pop(id, None):
            text = None if output is None else text_of(output, MAX_OUTPUT_LENGTH)
            self._add("ToolOutput", id, id=id, path=call["path"], output=text, error=error and public_text(error))

    def _add_notice(self, notice: Notice, step: str) -> None:
        data = {"path": notice.path, "step": step, "kind": notice.kind, "message": public_text(notice.message)}
        if notice.kind == "retry":
            self._replies.pop(step, None)
            self._post(NewEvent.of("Notice", **data))
        else:
            self._add("Notice", f"{step} {notice.message}", **data)

    def _add(self, type: str, name: str, /, **data: Any) -> None:
        if (key := _key(type, name)) not in self._said:
            self._said.add(key)
            self._post(NewEvent.of(type, key, **data))


def _key(type: str, name: str) -> str:
    return hashlib.sha256(f"{type} {name}".encode(errors="replace")).hexdigest()[:24]


def _result_of(call: ToolCall, step: ActionStep) -> tuple[str | None, object]:
    """The output and the error of a call."""
    if step.call_results and step.tool_calls:
        return None, step.call_results[step.tool_calls.index(call)].removeprefix("Error:\n")
    return step.observations, step.error
