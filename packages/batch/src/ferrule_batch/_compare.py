"""Two agents' results, task by task."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from ferrule.errors import ConfigurationError
from ferrule.utils import printable
from ferrule_batch._files import StrPath
from ferrule_batch._results import Result, read_results
from ferrule_batch._summary import Summary, one_line, summarize
from ferrule_batch._values import as_text

MAX_LISTED = 50


@dataclass
class Comparison:
    """Two results files, compared task by task.

    `pairs` are the tasks that both files have, and the summaries cover only those. `unpaired` counts the others.
    """

    paths: tuple[Path, Path]
    pairs: list[tuple[Result, Result]]
    summaries: tuple[Summary, Summary]
    unpaired: tuple[int, int]

    @property
    def wins(self) -> tuple[int, int]:
        """How many tasks only the first got right, and how many only the second."""
        outcomes = [(first.correct, second.correct) for first, second in self.pairs]
        return outcomes.count((True, False)), outcomes.count((False, True))

    @property
    def p_value(self) -> float:
        """How likely wins at least this uneven are between equally good agents: McNemar's exact test."""
        total = sum(self.wins)
        log_chances = (
            math.lgamma(total + 1) - math.lgamma(wins + 1) - math.lgamma(total - wins + 1) - total * math.log(2)
            for wins in range(min(self.wins) + 1)
        )
        return min(1.0, 2 * sum(map(math.exp, log_chances)))

    def conclusion(self) -> str:
        first, second = self.wins
        chance = f"p = {self.p_value:.3f}" if self.p_value >= 0.001 else "p < 0.001"
        finding = f"{'A' if first > second else 'B'} is better" if self.p_value < 0.05 else "That may be chance"
        text = f"Only A is right on {first:,} tasks, and only B on {second:,}. {finding} ({chance})."
        if any(self.unpaired):
            text += f" Left out: {self.unpaired[0]:,} tasks that only A has, and {self.unpaired[1]:,} that only B has."
        return text

    def __str__(self) -> str:
        parts = [f"{side}: {path}\n{each}" for side, path, each in zip("AB", self.paths, self.summaries, strict=True)]
        differing = [pair for pair in self.pairs if pair[0].correct != pair[1].correct]
        for first, second in differing[:MAX_LISTED]:
            lines = [f"{one_line(first.id, 40)}: {one_line(first.task, 100)}"]
            lines.append(f"  expected  {one_line(as_text(first.expected), 100)}")
            for side, result in zip("AB", (first, second), strict=True):
                lines.append(f"  {side} {mark(result):8}{one_line(result.error or as_text(result.answer), 100)}")
            parts.append("\n".join(lines))
        if len(differing) > MAX_LISTED:
            parts.append(f"{len(differing) - MAX_LISTED:,} more tasks differ: an HTML or CSV report has them all.")
        return printable("\n\n".join([*parts, self.conclusion()]))


def compare(first: StrPath, second: StrPath) -> Comparison:
    """Pairs the rows of two results files that have the same id and the same task."""
    ours, theirs = ({(row.id, row.task): row for row in rows_in_order(path)} for path in (first, second))
    pairs = [(row, theirs[key]) for key, row in ours.items() if key in theirs]
    if not pairs:
        raise ConfigurationError(f"{first} and {second} have no task in common: run both agents on the same tasks.")
    summaries = summarize(row for row, _ in pairs), summarize(row for _, row in pairs)
    return Comparison((Path(first), Path(second)), pairs, summaries, (len(ours) - len(pairs), len(theirs) - len(pairs)))


def rows_in_order(path: StrPath) -> list[Result]:
    """As in the file of tasks, and without the conversations, which are most of their size."""
    return sorted((replace(row, conversations=[]) for row in read_results(path)), key=lambda row: row.number)


def mark(result: Result) -> str:
    return "failed" if result.error else {True: "right", False: "wrong", None: "-"}[result.correct]
