"""What a set of results comes to."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import NormalDist

from ferrule.utils import printable
from ferrule_batch._files import StrPath
from ferrule_batch._results import Result, read_results

MAX_KINDS_OF_ERROR = 1000

_Z = NormalDist().inv_cdf(0.975)
_PARTICULARS = re.compile(r"(?<!HTTP )\b(?=\w*\d)\w+")  # counts and ids, which make errors of one kind differ


@dataclass
class Summary:
    """The accuracy, usage and errors of an evaluation.

    A task that failed counts as wrong. One without an expected answer, or whose scorer failed, is not `scored`.

    Attributes:
        cost: In US dollars, or None if the model reports none.
        seconds: Of all tasks together, whether or not they overlapped.
        errors: The count and an example of each of the five commonest kinds.
    """

    tasks: int = 0
    scored: int = 0
    correct: int = 0
    failed: int = 0
    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    seconds: float = 0.0
    states: dict[str, int] = field(default_factory=dict)
    errors: list[tuple[int, str]] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.scored if self.scored else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of the accuracy, by Wilson's method, which holds near 0 and 1 too."""
        if not self.scored:
            return None
        middle = self.correct + _Z**2 / 2
        spread = _Z * math.sqrt(self.correct * (self.scored - self.correct) / self.scored + _Z**2 / 4)
        return max(0.0, (middle - spread) / (self.scored + _Z**2)), min(1.0, (middle + spread) / (self.scored + _Z**2))

    def facts(self) -> dict[str, str]:
        """The figures as they are shown, by their headings."""
        states = ", ".join(f"{count:,} {state}" for state, count in Counter(self.states).most_common())
        accuracy = "not scored"
        if interval := self.interval:
            accuracy = f"{self.accuracy:.1%} ({self.correct:,} of {self.scored:,}"
            accuracy += f"; 95% interval {interval[0]:.1%} to {interval[1]:.1%})"
            accuracy += f", {self.tasks - self.scored:,} not scored" if self.scored < self.tasks else ""
        each = max(self.tasks, 1)
        return {
            "Tasks": f"{self.tasks:,} ({states})" if states else "0",
            "Accuracy": accuracy,
            "Tokens": f"{self.tokens:,} ({self.input_tokens:,} in, {self.output_tokens:,} out)",
            "Cost": "not reported" if self.cost is None else f"${self.cost:,.4f}",
            "Per task": f"{self.steps / each:.1f} steps, {self.seconds / each:.1f} s",
            "Errors": "\n".join(f"{count:,} x {error}" for count, error in self.errors) or "none",
        }

    def __str__(self) -> str:
        lines = (f"{heading:10}{text}".replace("\n", "\n" + " " * 10) for heading, text in self.facts().items())
        return printable("\n".join(lines))


def summarize(results: StrPath | Iterable[Result]) -> Summary:
    """The summary of a results file, or of any rows."""
    rows = read_results(results) if isinstance(results, str | os.PathLike) else results
    summary, counts, examples = Summary(), Counter[str](), dict[str, str]()
    for result in rows:
        summary.tasks += 1
        summary.scored += result.correct is not None
        summary.correct += result.correct is True
        summary.steps += result.steps
        summary.input_tokens += result.input_tokens
        summary.output_tokens += result.output_tokens
        summary.seconds += result.seconds
        summary.states[result.state] = summary.states.get(result.state, 0) + 1
        if result.cost is not None:
            summary.cost = (summary.cost or 0.0) + result.cost
        if result.error:
            summary.failed += 1
            example = one_line(result.error, 200)
            kind = _PARTICULARS.sub("#", example)
            if kind not in counts and len(counts) >= MAX_KINDS_OF_ERROR:
                kind = example = "other errors"
            counts[kind] += 1
            examples.setdefault(kind, example)
    summary.errors = [(count, examples[kind]) for kind, count in counts.most_common(5)]
    return summary


def one_line(text: str, length: int) -> str:
    line = " ".join(text[: 10 * length].split())
    return printable(line if len(line) <= length else line[: length - 3] + "...")
