"""Turns that run side by side, where one may fail without the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ferrule.errors import AgentError, AgentInterrupted, BudgetExceeded, ConfigurationError, RunPaused, StoreError
from ferrule.events import Notice
from ferrule.flow import Flow, Gather
from ferrule.runs import Run
from ferrule_teams._failures import MemberError
from ferrule_teams._records import TurnRecord

_ENDS_THE_TEAM = (AgentInterrupted, ConfigurationError, StoreError)


@dataclass
class Branches:
    """What came of each branch, by its number. `failures` has the text of `errors`, and of those before a restart."""

    run: Run
    key: str
    values: dict[int, Any] = field(default_factory=dict)
    errors: dict[int, BaseException] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)

    def gather(self, turns: Mapping[int, Flow[Any]], limit: int) -> Flow[None]:
        """Take the turns, but for those whose failure was accepted before a restart."""
        if accepted := self.run.recorded(self.key, TurnRecord):
            self.failures = {int(number): error for number, error in accepted.value.items()}
        waiting = {number: turn for number, turn in turns.items() if number not in self.failures}
        for number, branch in zip(waiting, (yield from Gather(waiting.values(), limit)), strict=True):
            if branch.error:
                self.errors[number], self.failures[number] = branch.error, _describe(branch.error)
            else:
                self.values[number] = branch.value
        self._raise_what_concerns_the_team()

    def error(self) -> MemberError:
        """The failures as one error."""
        first, total = min(self.failures), len(self.failures) + len(self.values)
        error = MemberError(
            f"{len(self.failures):,} of {total:,} branches failed. Branch {first}: {self.failures[first]}"
        )
        error.__cause__ = self.errors.get(first)
        return error

    def accept_failures(self) -> Flow[None]:
        """They stay failures after a restart, so that what follows resumes with the same input."""

        def accept() -> Flow[TurnRecord]:
            yield from self.run.emit(Notice("member_failed", str(self.error())))
            return TurnRecord("failures", {str(number): error for number, error in self.failures.items()})

        if self.errors:
            yield from self.run.once(self.key, accept(), TurnRecord)

    def _raise_what_concerns_the_team(self) -> None:
        """A pause comes last of all."""
        errors = self.errors.values()
        for error in errors:
            if isinstance(error, _ENDS_THE_TEAM) or not isinstance(error, Exception):
                raise error
        self.run.stop.check()
        if any(isinstance(error, BudgetExceeded) for error in errors):
            self.run.check_budget()  # otherwise the budget was the member's own
        for error in errors:
            if isinstance(error, RunPaused):
                raise error


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, AgentError) else f"{type(error).__name__}: {error}"
