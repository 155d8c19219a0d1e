"""Each kind of record, with its fields. Their names are the stored format, and so are those of steps and errors."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from ferrule import errors
from ferrule.approvals import ActionRequest, Verdict
from ferrule.events import ToolCall
from ferrule.executors import describe_exception
from ferrule.memory import ActionStep, PlanningStep
from ferrule.messages import ChatMessage
from ferrule.snapshots import FileEntry, Snapshot, Workspace
from ferrule.usage import Timing, TokenUsage

Data = dict[str, Any]


@dataclass
class RecordData:
    """The content of one kind of `Record`. Subclass it as a dataclass, with a `kind` of your own, for `Run.once`."""

    kind: ClassVar[str]

    def dump(self) -> Data:
        """The fields as a store takes them."""
        return dict(vars(self))

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{each.name: data[each.name] for each in fields(cls) if each.name in data})


@dataclass
class ValueRecord(RecordData):
    kind = "value"
    value: Any


@dataclass
class TaskRecord(RecordData):
    kind = "task"
    task: str
    prompt: str
    images: list[Any] | None
    variables: Data
    max_steps: int | None
    output_type: str | None
    metadata: Data
    system_prompt: str
    tools: Data
    outline: Data
    nonce: str = ""
    setup: Data = field(default_factory=dict)


@dataclass
class ProvidedRecord(RecordData):
    """What the model was told of plugins' instructions or tools: at the end of the system prompt, or else in a note."""

    kind = "provided"
    text: str
    tools: Data
    note: str | None


@dataclass
class ReplyRecord(RecordData):
    kind = "reply"
    message: ChatMessage
    seconds: float

    def dump(self) -> Data:
        return {"message": self.message.dict(), "seconds": self.seconds}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        return cls(ChatMessage.from_dict(data["message"]), data["seconds"])


@dataclass
class CompactionRecord(RecordData):
    kind = "compaction"
    covers: int
    messages: list[Data]


@dataclass
class BlockRecord(RecordData):
    kind = "block"
    code: str


@dataclass
class ReplayRecord(RecordData):
    kind = "tape"
    entries: list[Any]

    @property
    def wrote_outside(self) -> bool:
        """Whether an entry announces a change to the host's own files, or a program that was free to make one."""
        steps = (entry[1] for entry in self.entries if entry[0] == "step")
        return any(not step.startswith(("call", "program", "unrepeatable socket")) for step in steps)


@dataclass
class SnapshotRecord(RecordData):
    kind = "snapshot"
    snapshot: Snapshot

    def dump(self) -> Data:
        return {"snapshot": _snapshot_data(self.snapshot)}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        return cls(_snapshot_from(data["snapshot"]))


@dataclass
class RanRecord(RecordData):
    """A block that has a checkpoint is not run again, so its `output` is kept too: the fields of a `CodeOutput`."""

    kind = "ran"
    error: str | None
    logs: str
    rolled_back: bool
    digest: str
    snapshot: Snapshot | None = None
    output: Data | None = None

    def dump(self) -> Data:
        data = {"error": self.error, "logs": self.logs, "rolled_back": self.rolled_back, "digest": self.digest}
        return data | ({"snapshot": _snapshot_data(self.snapshot), "output": self.output} if self.snapshot else {})

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        return super().load({**data, "snapshot": data.get("snapshot") and _snapshot_from(data["snapshot"])})


@dataclass
class CallRecord(RecordData):
    """A record about one call, which a digest of its arguments identifies. Both are empty for the review of a block."""

    tool: str = ""
    digest: str = ""


@dataclass
class PauseRecord(CallRecord):
    kind = "pause"
    shown: str = ""  # the digest of the arguments that the approver saw


@dataclass
class DecisionRecord(PauseRecord):
    kind = "decision"
    verdict: Verdict = field(kw_only=True)

    def dump(self) -> Data:
        return vars(self) | {"verdict": vars(self.verdict)}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        return super().load({**data, "verdict": Verdict(**data["verdict"])})


@dataclass
class StartRecord(CallRecord):
    kind = "start"
    arguments: Data = field(default_factory=dict)


@dataclass
class ResultRecord(CallRecord):
    """What a tool call returned, or the error that it raised."""

    kind = "result"
    value: Any = None
    error: errors.AgentError | None = None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value

    def dump(self) -> Data:
        outcome = (
            {"error": self.error.dict(), "cause": _cause_data(self.error)} if self.error else {"value": self.value}
        )
        return {"tool": self.tool, "digest": self.digest, **outcome}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        if (error := data.get("error") and _error_from(data["error"])) and data["cause"]:
            error.__cause__ = _cause_from(*data["cause"])
        return super().load({**data, "error": error})


@dataclass
class StepRecord(RecordData):
    """The step is stored without its input messages, which follow from the steps before it."""

    kind = "step"
    step: ActionStep | PlanningStep
    variables: Data

    def dump(self) -> Data:
        step = self.step
        data = {each.name: getattr(step, each.name) for each in fields(step) if each.name != "model_input_messages"}
        for name in ("model_output_message", "token_usage", "error"):
            if data.get(name) is not None:
                data[name] = data[name].dict()
        if calls := data.get("tool_calls"):
            data["tool_calls"] = [{"name": call.name, "arguments": call.arguments, "id": call.id} for call in calls]
        return {"step": data | {"timing": [step.timing.start_time, step.timing.end_time]}, "variables": self.variables}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        step = {**data["step"], "timing": Timing(*data["step"]["timing"])}
        step["token_usage"] = step["token_usage"] and TokenUsage.from_dict(step["token_usage"])
        if step["model_output_message"]:
            step["model_output_message"] = ChatMessage.from_dict(step["model_output_message"])
        if "plan" in step:
            return cls(PlanningStep(model_input_messages=[], **step), data["variables"])
        step["tool_calls"] = step["tool_calls"] and [ToolCall(**call) for call in step["tool_calls"]]
        step["error"] = step["error"] and _error_from(step["error"])
        return cls(ActionStep(**step), data["variables"])


@dataclass
class EndRecord(RecordData):
    """With no `error` the run has finished. A paused one has the requests that are `waiting`, by their calls' keys."""

    kind = "end"
    state: str
    seconds: float = 0.0
    output: Any = None
    error: str | None = None
    waiting: dict[str, ActionRequest] = field(default_factory=dict)

    def dump(self) -> Data:
        outcome = {"output": self.output} if self.error is None else {"error": self.error}
        pauses = [{"request": vars(request), "key": key} for key, request in self.waiting.items()]
        pause = {**pauses[0], "others": pauses[1:]} if pauses else {}
        return {"state": self.state, "seconds": self.seconds, **outcome, **pause}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        pauses = [data, *data.get("others", ())] if data.get("request") else []
        return super().load({**data, "waiting": {each["key"]: _request_from(each) for each in pauses}})


def _request_from(pause: Mapping[str, Any]) -> ActionRequest:
    """One that was stored without an id goes by its key."""
    return ActionRequest(**{"id": pause["key"], **pause["request"], "path": tuple(pause["request"]["path"])})


def _snapshot_data(snapshot: Snapshot) -> Data:
    files = {name: entry and list(entry) for name, entry in snapshot.files.items()}
    data = vars(snapshot) | {"files": files, "workspace": snapshot.workspace and vars(snapshot.workspace)}
    return {name: value for name, value in data.items() if value}


def _snapshot_from(data: Data) -> Snapshot:
    files = {name: entry and FileEntry(*entry) for name, entry in data.get("files", {}).items()}
    data = data | {"files": files, "workspace": data.get("workspace") and Workspace(**data["workspace"])}
    return Snapshot(**data)


def _error_from(data: Data) -> errors.AgentError:
    """The stored name can only choose among Ferrule's own classes."""
    kind = getattr(errors, data["type"]) if data["type"] in errors.__all__ else errors.AgentExecutionError
    error: errors.AgentError = kind(data["message"])
    return error


def _cause_data(error: errors.AgentError) -> list[Any] | None:
    """The class of what a tool raised, its nearest built-in base and its description: what code may catch it by."""
    if not isinstance(error, errors.AgentToolExecutionError) or error.__cause__ is None:
        return None
    kind = type(error.__cause__)
    base = next(base.__name__ for base in kind.__mro__ if base.__module__ == "builtins")
    return [kind.__name__, base, describe_exception(error.__cause__)]


def _cause_from(name: str, base_name: str, description: Data | None = None) -> Exception:
    """Of a stand-in class, so that replayed code takes the same `except` branch and nothing is imported for it."""
    base = getattr(builtins, base_name, None)
    if not (isinstance(base, type) and issubclass(base, Exception)):
        base = Exception
    kind: type[Exception] = base if name == base_name else type(name, (base,), {})
    cause = kind.__new__(kind)
    vars(cause)["_ferrule_description"] = description or {}
    return cause
