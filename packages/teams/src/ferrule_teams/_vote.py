"""One member several times, and the answer that it gives most."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.flow import Flow
from ferrule.runs import Run
from ferrule.utils import require_count
from ferrule_teams._ballots import ballot
from ferrule_teams._branches import Branches
from ferrule_teams._handover import Handover
from ferrule_teams._team import Outcome, Team

MAX_SAMPLES = 100


class Vote(Team):
    """Takes a majority vote over up to `samples` runs of `member`, and stops once no other answer could tie.

    Args:
        key: Makes of an answer what is compared.
        limit: How many samples run at once.
    """

    def __init__(
        self, member: Any, samples: int = 5, *, key: Callable[[Any], Any] | None = None, limit: int = 8, **options: Any
    ) -> None:
        super().__init__(**options)
        if require_count("samples", samples) > MAX_SAMPLES:
            raise ConfigurationError(f"A Vote takes at most {MAX_SAMPLES} samples, not {samples:,}.")
        if key is not None and not callable(key):
            raise ConfigurationError(f"key must be a function of an answer, not {type(key).__name__}.")
        if getattr(getattr(member, "model", None), "kwargs", {}).get("temperature") == 0:
            raise ConfigurationError("At temperature 0 every sample is the same: give the model temperature=0.7.")
        self.member, self.samples, self.key = self.enlist(member), samples, key
        self.limit = require_count("limit", limit)

    def work(self, run: Run, given: Handover) -> Flow[Any]:
        tally, taken = _Tally(), 0
        while wanted := tally.fewest_to_decide(self.samples - taken):
            numbers = range(taken + 1, taken + wanted + 1)
            turns = {number: self.outcome(run, self.member, given, f"sample{number}", final=True) for number in numbers}
            branches = Branches(run, f"failures{taken + 1}")
            yield from branches.gather(turns, self.limit)
            for outcome in branches.values.values():
                tally.add(self.key(outcome.result) if self.key else ballot(outcome.result), outcome)
            if not tally.candidates:
                raise branches.error()
            yield from branches.accept_failures()
            taken += wanted
        winner = tally.winner()
        run.set_state(winner.state)
        return winner.result

    def outline(self) -> dict[str, Any]:
        return super().outline() | {"the number of samples": self.samples}


@dataclass
class _Candidate:
    ballot: Any
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def finished(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.state == "success"]


class _Tally:
    def __init__(self) -> None:
        self.candidates: list[_Candidate] = []  # a list, since answers need not be hashable

    def add(self, cast: Any, outcome: Outcome) -> None:
        candidate = next((each for each in self.candidates if each.ballot == cast), None)
        if candidate is None:
            self.candidates.append(candidate := _Candidate(cast))
        candidate.outcomes.append(outcome)

    def fewest_to_decide(self, left: int) -> int:
        """How many more samples would settle the vote if all of them agreed with the leader; 0 once it is settled."""
        first, second, *_ = sorted([0, 0, *(len(each.outcomes) for each in self.candidates)], reverse=True)
        return max(0, min(left, (second + left - first) // 2 + 1))

    def winner(self) -> Outcome:
        """A tie goes to the answer of more samples that did not run out of steps, and then to the earliest."""
        best = max(self.candidates, key=lambda each: (len(each.outcomes), len(each.finished)))
        return (best.finished or best.outcomes)[0]
