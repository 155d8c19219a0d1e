"""One member, again and again."""

import re
from functools import partial
from typing import Any, Literal

from ferrule.agents import BaseAgent
from ferrule.approvals import Verdict
from ferrule.errors import AgentMaxStepsError, ConfigurationError
from ferrule.events import Notice
from ferrule.flow import Flow
from ferrule.runs import Run
from ferrule.utils import require_count, truncate_content
from ferrule_teams._failures import MemberError
from ferrule_teams._handover import Handover, as_text
from ferrule_teams._members import Function
from ferrule_teams._team import Team

_REVIEW = """\
Review this attempt at a task. If it needs no change, your final answer is the single word APPROVED. \
Otherwise your final answer says what must change.

The task:
{task}

The attempt:
{attempt}"""
_REVISE = """\
{task}

Your last attempt was not accepted. Give a better one, in full.

That attempt:
{attempt}

Feedback:
{feedback}"""
_APPROVED = re.compile(r"""[\s*_`"']*(approved|true)[*_`"']*([.!][*_`"']*(\s|$)|[ \t]*(\n|$))""", re.IGNORECASE)


class Repeat(Team):
    """Has `member` try again, with feedback, until the check `until` passes or `limit` attempts have been made.

    Args:
        until: A function accepts with a true value, and rejects with a false one or with feedback as text. An agent
            is asked to answer APPROVED, or with feedback.
        on_limit: With "keep", the last attempt is the answer, in the state "max_steps_error". With "raise", there is
            an `AgentMaxStepsError`.
    """

    def __init__(
        self, member: Any, until: Any, *, limit: int = 3, on_limit: Literal["keep", "raise"] = "keep", **options: Any
    ) -> None:
        super().__init__(**options)
        if on_limit not in ("keep", "raise"):
            raise ConfigurationError(f'on_limit must be "keep" or "raise", not {on_limit!r}.')
        require_count("limit", limit)
        self.member, self.until = self.enlist(member), self.enlist(until, "until")
        self.limit, self.on_limit = limit, on_limit

    def work(self, run: Run, given: Handover) -> Flow[Any]:
        request = Handover(given.value, given.text, {"previous": None, "feedback": None})
        read = partial(_objection, in_prose=isinstance(self.until, BaseAgent))
        for number in range(1, self.limit + 1):
            attempt = yield from self.turn(run, self.member, request, f"attempt{number}", final=True)
            review = Handover(attempt, _REVIEW.format(task=given.text, attempt=as_text(attempt)))
            feedback = yield from self.turn(run, self.until, review, f"check{number}", read=read)
            if feedback is None:
                run.set_state("success")
                return attempt
            request = self._revision(given, attempt, feedback)
        message = f"None of {self.limit} attempts was accepted. The last feedback: {truncate_content(feedback, 500)}"
        if self.on_limit == "raise":
            raise AgentMaxStepsError(message)
        run.set_state("max_steps_error")
        yield from run.emit(Notice("limit", message))
        return attempt

    def _revision(self, given: Handover, attempt: Any, feedback: str) -> Handover:
        text = _REVISE.format(task=given.text, attempt=as_text(attempt), feedback=feedback)
        # Keywords do not reach inside a team, so its functions get the feedback in their text.
        in_text = isinstance(given.value, str) and not isinstance(self.member, Function)
        return Handover(text if in_text else given.value, text, {"previous": attempt, "feedback": feedback})


def _objection(verdict: Any, in_prose: bool) -> str | None:
    """The feedback in a check's result, or None if it accepts."""
    unexplained = "It did not pass the check."
    if isinstance(verdict, Verdict):
        return None if verdict else verdict.reason or unexplained
    if isinstance(verdict, str):
        return None if in_prose and _APPROVED.match(verdict) else verdict.strip() or unexplained
    if isinstance(verdict, list | tuple | dict | set):  # a list of faults is true, and so is a list of matches
        if in_prose:
            return as_text(verdict)
        raise MemberError(f"The check gave a {type(verdict).__name__}: have it return True, False or feedback as text.")
    return None if verdict else unexplained
