"""What a caller asks of a run, and what it gets back."""

import builtins
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ferrule._util.checks import require_count
from ferrule.approvals import Verdict
from ferrule.errors import ConfigurationError
from ferrule.tools._annotations import TypeAdapter, TypeCompiler
from ferrule.usage import Budget, Timing, TokenUsage


@dataclass
class RunOptions:
    """The arguments of `BaseAgent.run` and `resume`. With no `task`, a stored run is resumed."""

    task: str | None
    reset: bool = True
    images: list[Any] | None = None
    additional_args: dict[str, Any] | None = None
    max_steps: int | None = None
    return_full_result: bool | None = None
    output_type: Any = None
    run_id: str | None = None
    metadata: dict[str, Any] | None = None
    budget: Budget | None = None
    approve: bool | Verdict | None = None
    answer_shape: TypeAdapter | None = None
    request_id: str | None = None
    answer: str | None = None
    decisions: Mapping[str, bool | Verdict] | None = None
    allow_inexact: bool = False
    name: str | None = None  # of a sub-agent's run in `path`, in place of the agent's
    files: Mapping[str, bytes] | None = None  # by relative name, for each sandbox that has not been given them yet

    def __post_init__(self) -> None:
        # Compiled at once, while the caller's local classes are in scope.
        if self.output_type is not None and self.answer_shape is None:
            try:
                self.answer_shape = TypeCompiler().of(self.output_type)
            except (TypeError, NameError) as error:
                raise ConfigurationError(f"output_type={self.output_type!r} cannot be used: {error}.") from error

    def check(self, tool_names: Container[str]) -> None:
        """Raise `ConfigurationError` for an option that is wrong."""
        if self.run_id is not None and not (isinstance(self.run_id, str) and self.run_id.isprintable()):
            raise ConfigurationError(f"run_id must be printable text, not {self.run_id!r}.")
        if self.run_id is not None and not 0 < len(self.run_id) <= 200:
            raise ConfigurationError(f"run_id must have 1 to 200 characters, not {len(self.run_id)}.")
        if not isinstance(self.additional_args or {}, Mapping):
            raise ConfigurationError('additional_args must map names to values, as in {"table": table}.')
        if self.images is not None and not isinstance(self.images, list | tuple):
            raise ConfigurationError("images must be a list, as in images=[image].")
        if self.answer is not None and not isinstance(self.answer, str):
            raise ConfigurationError(f"answer must be text, not {type(self.answer).__name__}.")
        if [self.approve, self.answer, self.decisions].count(None) < 2:
            raise ConfigurationError("Give only one of approve=, answer= and decisions=.")
        if self.request_id is not None and self.approve is None and self.answer is None:
            raise ConfigurationError("request_id names the request to decide: give approve= or answer= with it.")
        if self.max_steps is not None:
            require_count("max_steps", self.max_steps, minimum=0)
        if clashes := [name for name in self.additional_args or () if not isinstance(name, str) or name in tool_names]:
            raise ConfigurationError(f"additional_args cannot be named {clashes[0]!r}: use text that names no tool.")


@dataclass
class RunResult:
    """The result of a run: its output, state, steps, usage and files.

    `state` is "success", "max_steps_error" or "budget_exceeded". `token_usage` includes that of sub-agents.

    Attributes:
        files: Each file that this task's code made or changed, by its relative name. A path is valid while it is held.
        changes: With a workspace, what was changed in its copy: `diff()`, `apply()` and `discard()`.
    """

    output: Any = None
    state: str | None = None
    steps: list[builtins.dict[str, Any]] | None = None
    token_usage: TokenUsage | None = None
    timing: Timing | None = None
    messages: list[builtins.dict[str, Any]] | None = None
    run_id: str | None = None
    files: Mapping[str, Path] = field(default_factory=builtins.dict, repr=False, compare=False)
    changes: Any = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.steps = self.messages = self.messages if self.steps is None else self.steps

    def dict(self) -> builtins.dict[str, Any]:
        usage, timing = self.token_usage and self.token_usage.dict(), self.timing and self.timing.dict()
        return {"output": self.output, "state": self.state, "steps": self.steps, "token_usage": usage, "timing": timing}
