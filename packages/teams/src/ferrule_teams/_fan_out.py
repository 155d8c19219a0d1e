"""Members side by side."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

from ferrule.base_agent import require_count
from ferrule.errors import AgentError, AgentInterrupted, BudgetExceeded, ConfigurationError, RunPaused, StoreError
from ferrule.events import Notice
from ferrule.flow import Branch, Flow, Gather
from ferrule.runs import Run
from ferrule.utils import truncate_content
from ferrule_teams._failures import Failure, MemberError
from ferrule_teams._handover import Handover, as_text
from ferrule_teams._members import Member, name_of
from ferrule_teams._team import Team

MAX_ITEMS = 100_000

_ENDS_THE_TEAM = (AgentInterrupted, ConfigurationError, StoreError)
_BULLET = re.compile(r"^(?:[-*•]|\d{1,6}[.)])\s+")

Job = tuple[Member, Handover]


class FanOut(Team):
    """Gives the same task to all `members`, or each item of a list to one `member`. Results keep their order.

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
        # Failures that the merge step has been shown stay failures, so that it resumes with the same input.
        settled = (run.journal.get("result", "failures") or {}).get("value", {})

        def branch(number: int, member: Member, given: Handover) -> Flow[Any]:
            if (error := settled.get(str(number))) is not None:
                return Failure(name_of(member), error)
            return (yield from self.turn(run, member, given, f"branch{number}"))

        branches = yield from Gather((branch(number, *job) for number, job in enumerate(jobs, 1)), self.limit)
        errors = _errors_of_their_own(run, branches)
        failures = {number: _describe(error) for number, error in errors.items()}
        results = [
            Failure(name_of(member), failures[number]) if number in failures else outcome.value
            for number, ((member, _), outcome) in enumerate(zip(jobs, branches, strict=True), 1)
        ]
        if not failures:
            return results
        first = min(failures)
        message = f"{len(failures):,} of {len(jobs):,} branches failed. Branch {first}: {failures[first]}"
        if self.on_error == "raise" or len(failures) == len(jobs):
            error = MemberError(message)
            error.results = results
            raise error from errors[first]
        yield from run.emit(Notice("member_failed", message))
        kept = {str(number): error for number, error in failures.items()}
        yield from run.journal.put("result", "failures", tool="failures", value=kept, state="success")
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


def _errors_of_their_own(run: Run, branches: Sequence[Branch[Any]]) -> dict[int, BaseException]:
    """The errors by the number of their branch. Raises one that concerns the whole team, a pause last of all."""
    errors = {number: branch.error for number, branch in enumerate(branches, 1) if branch.error}
    for error in errors.values():
        if isinstance(error, _ENDS_THE_TEAM) or not isinstance(error, Exception):
            raise error
    run.stop.check()
    if any(isinstance(error, BudgetExceeded) for error in errors.values()):
        run.check_budget()  # otherwise the budget was the member's own
    for error in errors.values():
        if isinstance(error, RunPaused):
            raise error
    return errors


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, AgentError) else f"{type(error).__name__}: {error}"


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
