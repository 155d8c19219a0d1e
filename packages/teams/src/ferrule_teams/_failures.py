"""What is left when a member does not deliver."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from ferrule.errors import AgentExecutionError


class MemberError(AgentExecutionError):
    """A member failed, so the team cannot go on. From a `FanOut`, `results` has what each branch gave."""

    results: Sequence[Any] = ()


@dataclass(frozen=True)
class Failure:
    """Stands among a `FanOut`'s results for a branch that failed. It is false, so `filter(None, results)` drops it."""

    member: str
    error: str

    def __bool__(self) -> bool:
        return False

    def __str__(self) -> str:
        return f"(no result: {self.error})"


def with_real_failures(value: Any) -> Any:
    """A stored result, whose dataclasses came back as stand-in classes, with each `Failure` made one again."""
    if type(value) is list:
        return list(map(with_real_failures, value))
    if (type(value).__module__, type(value).__qualname__) == (Failure.__module__, Failure.__qualname__):
        return Failure(*astuple(value))
    return value
