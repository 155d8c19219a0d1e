"""The bodies of requests and responses. A request with any other field is refused."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

State = Literal["queued", "running", "paused", "success", "max_steps_error", "budget_exceeded", "interrupted", "failed"]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Task(_Request):
    task: Annotated[str, Field(pattern=r"\S", description="What the agent is to do.")]


class Decision(_Request):
    """Give either `approve` or `answer`."""

    request_id: str
    approve: bool | None = None
    answer: Annotated[str | None, Field(description="For a question.")] = None
    arguments: Annotated[dict[str, Any] | None, Field(description="With an approval: those to change.")] = None
    always: Annotated[bool | None, Field(description="With an approval: for the rest of the task.")] = None
    reason: Annotated[str | None, Field(description="With a refusal: what the model is told.")] = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if (self.approve is None) == (self.answer is None):
            raise ValueError("give either approve or answer")
        if (self.arguments is not None or self.always) and not self.approve:
            raise ValueError("arguments and always need approve set to true")
        return self

    def said(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"request_id"}, exclude_none=True)


class Fork(_Request):
    step: Annotated[int | None, Field(ge=0, description="0 is before the first step. By default, the latest.")] = None


class Resume(_Request):
    allow_inexact: Annotated[bool, Field(description="Go on even if something could not be brought back.")] = False


class Accepted(BaseModel):
    run_id: str
    after_event: Annotated[int, Field(description="As `Last-Event-ID`, it gives the events from this request on.")]


class PendingRequest(BaseModel):
    id: str
    kind: Literal["tool", "code", "question", "connection", "handle"]
    tool_name: str
    arguments: dict[str, Any]
    text: Annotated[str, Field(description="The call, the code or the question, to show to a person.")]
    reason: str
    path: Annotated[list[str], Field(description="The sub-agents that lead to the one that asks.")]
    call_id: Annotated[str | None, Field(description="The `id` of its `ToolCall` event, if there was one.")]


class Outcome(BaseModel):
    state: State
    output: Any
    error: str | None
    pending: Annotated[PendingRequest | None, Field(description="The first of `requests`.")]
    requests: list[PendingRequest]
    unknown_outcomes: Annotated[list[str], Field(description="Calls that were cut off, and may have taken effect.")]


class Run(Outcome):
    run_id: str
    task: Annotated[str, Field(description="The first 1,000 characters of the first one.")]
    created: Annotated[float, Field(description="In seconds since 1970, like `updated`.")]
    updated: float
    last_event: int


class RunPage(BaseModel):
    runs: list[Run]
    next: Annotated[str | None, Field(description="As `after`, it gives the next page.")]


class File(BaseModel):
    name: str
    size: int


class FileList(BaseModel):
    files: list[File]


class Status(BaseModel):
    status: Literal["ok"]


class Error(BaseModel):
    detail: Annotated[str, Field(description="The cause, and what to do about it.")]
