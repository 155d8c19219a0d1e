"""Members side by side."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

from ferrule.errors import ConfigurationError
from ferrule.flow import Flow
from ferrule.runs import Run
from ferrule.utils import require_count, truncate_content
from ferrule_teams._branches import Branches
from ferrule_teams._failures import Failure, MemberError
from ferrule_teams._handover import Handover, as_text
from ferrule_teams._members import Member, name_of
from ferrule_teams._team import Team

MAX_ITEMS = 100_000

_BULLET = re.compile(r"^(?:[-*•]|\d{1,6}[.)])\s+")

Job = tuple[Member, Handover]


class FanOut(Team):
    """Runs members in parallel.

    Gives the same task to all `members`, or each item of a list to one `member`. Results keep their order.

    Args:
        merge: Is given the list of results, and gives the answer. Without it the list is the answer.
        limit: How many branches run at once.
        on_error: With "keep", a `Failure` stands for a failed branch, unless all have failed. With "raise", any failure
            is a `MemberError`, once the other branches have finished.
    """

    def __init__(
        self,
        members: Iterable[Any] | None = None,
        *,
        member: Any = None,
        merge: Any = None,
        limit: int = 8,
        on_error: Literal["keep", "raise"] = "keep",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if (members is None) == (member is None) or callable(members):
            raise ConfigurationError(
                "Give a FanOut a list of members for one task, or one member= for a list of items."
            )
        if on_error not in ("keep", "raise"):
            raise ConfigurationError(f'on_error must be "keep" or "raise", not {on_error!r}.')
        require_count("limit", limit)
        self.members = [] if members is None else self.enlist_all(members)
        self.member = None if member is None else self.enlist(member, "each item")
        self.merge = None if merge is None else self.enlist(merge, "merge")
        self.limit, self.on_error = limit, on_error

    def work(self, run: Run, given: Handover) -> Flow[Any]:
        if self.member:
            jobs = [(self.member, Handover.of(item)) for item in _items(given.value)]
        else:
            jobs = [(member, given) for member in self.members]
        results = yield from self._gather(run, jobs)
        if self.merge is None:
            return results
        try:
            brief = Handover(results, self._merge_task(given, jobs, results))
            return (yield from self.turn(run, self.merge, brief, "merge", final=True))
        except MemberError as error:
            error.results = results
            raise

    def _gather(self, run: Run, jobs: Sequence[Job]) -> Flow[list[Any]]:
        numbered = dict(enumerate(jobs, 1))
        branches = Branches(run, "failures")
        turns = {number: self.turn(run, *job, f"branch{number}") for number, job in numbered.items()}
        yield from branches.gather(turns, self.limit)
        results = [
            branches.values[number]
            if number in branches.values
            else Failure(name_of(member), branches.failures[number])
            for number, (member, _) in numbered.items()
        ]
        if branches.errors and (self.on_error == "raise" or not branches.values):
            error = branches.error()
            error.results = results
            raise error
        yield from branches.accept_failures()
        return results

    def _merge_task(self, given: Handover, jobs: Sequence[Job], results: Sequence[Any]) -> str:
        headings = [truncate_content(item.text, 500) if self.member else name_of(member) for member, item in jobs]
        sections = (
            f"Result {number} ({heading}):\n{as_text(result)}"
            for number, (heading, result) in enumerate(zip(headings, results, strict=True), 1)
        )
        opening = "Combine the results below into one answer." + (
            "" if self.member else f" The task was:\n{given.text}"
        )
        return "\n\n".join([opening, *sections])


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        value = _items_in_text(value)
    if isinstance(value, set | frozenset):
        value = sorted(value, key=as_text)  # a branch must find the same item after a restart
    if isinstance(value, Mapping | bytes) or hasattr(value, "columns") or not isinstance(value, Iterable):
        raise MemberError(
            f"A FanOut with member= needs a list, or text with an item a line, not {type(value).__name__}."
        )
    items = list(islice(value, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise MemberError(f"A FanOut takes at most {MAX_ITEMS:,} items: split the list, or use ferrule.evaluate.")
    return items


def _items_in_text(text: str) -> list[Any]:
    """A JSON array, a bulleted or numbered list, or an item on each line."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("```")]
    with suppress(ValueError, RecursionError):
        if isinstance(array := json.loads("\n".join(lines)), list):
            return array
    if len(lines) > 1 and lines[0].endswith(":") and _BULLET.match(lines[1]):
        del lines[0]  # it introduces the list
    return [_BULLET.sub("", line) for line in lines]
