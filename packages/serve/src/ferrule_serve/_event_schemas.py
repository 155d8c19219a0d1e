"""The events of a run's stream, for the OpenAPI document."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, RootModel

from ferrule_serve._schemas import Decision, Outcome

Path = Annotated[list[str], Field(description="The sub-agents that lead to the one that acts.")]


class _OfStep(BaseModel):
    path: Path
    step: Annotated[str, Field(description="The same for all the events of one step.")]


class MessageEvent(BaseModel):
    type: Literal["Message"]
    task: str
    files: list[str]


class RunStateEvent(Outcome):
    type: Literal["RunState"]


class TextDeltaEvent(_OfStep):
    type: Literal["TextDelta"]
    text: str


class ToolCallEvent(_OfStep):
    type: Literal["ToolCall"]
    id: str
    name: str
    arguments: Any


class ToolOutputEvent(BaseModel):
    type: Literal["ToolOutput"]
    id: str
    path: Path
    output: str | None
    error: str | None


class ActionStepEvent(_OfStep):
    type: Literal["ActionStep"]
    step_number: int
    error: str | None
    token_usage: dict[str, float] | None


class PlanningStepEvent(_OfStep):
    type: Literal["PlanningStep"]
    plan: str
    token_usage: dict[str, float] | None


class DecisionEvent(Decision):
    """The user has decided."""

    type: Literal["Decision"]


class NoticeEvent(_OfStep):
    type: Literal["Notice"]
    kind: str
    message: str


class ForkEvent(BaseModel):
    type: Literal["Fork"]
    run_id: str
    step: int | None


_Known = (
    MessageEvent
    | RunStateEvent
    | TextDeltaEvent
    | ToolCallEvent
    | ToolOutputEvent
    | ActionStepEvent
    | PlanningStepEvent
    | DecisionEvent
    | NoticeEvent
    | ForkEvent
)


class RunEvent(RootModel[Annotated[_Known, Field(discriminator="type")]]):
    """The `data` of a server-sent event. Teams and plugins add types of their own: skip those that you do not know."""
