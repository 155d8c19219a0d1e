"""What a paused run waits at: how that is put to the person, and the flags that decide on it."""

import argparse
import shlex
from collections.abc import Sequence

from ferrule.approvals import ActionRequest, Verdict
from ferrule.errors import ConfigurationError, StaleDecision
from ferrule.stores import StoredRun
from ferrule.utils import truncate_content

LONGEST_REQUEST = 4000


def add_decision_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a paused run")
    decide = group.add_mutually_exclusive_group().add_argument
    decide("--approve", action="store_true", help="allow the action that the run waits at")
    decide("--deny", nargs="?", const="", metavar="REASON", help="refuse it; the model is told the reason")
    decide("--answer", metavar="TEXT", help="answer the agent's question")
    group.add_argument("--always", action="store_true", help="with --approve: and its like, for the rest of the task")
    group.add_argument(
        "--request-id", action="append", default=[], metavar="ID", help="which one; repeatable (default: the first)"
    )


def describe_requests(requests: Sequence[ActionRequest]) -> str:
    if len(requests) == 1:
        wanted = "an answer to" if requests[0].kind == "question" else "approval of"
        return f"The run waits for {wanted}:\n{_shown(requests[0])}"
    listed = (f"{request.id}  {_shown(request)}" for request in requests)
    return "\n".join([f"The run waits at {len(requests):,} requests:", *listed])


def how_to_decide(requests: Sequence[ActionRequest], resume: str) -> str:
    """Sentences, each on a new line. Their commands name the requests, so that a repeated one decides no other."""
    actions = [request for request in requests if request.kind != "question"]
    advice = ""
    if actions:
        fewer = " Leave out an id to decide on fewer." if len(actions) > 1 else ""
        advice = f"\nDecide with `{resume} --approve {_naming(*actions)}`, or with --deny.{fewer}"
    questions = (request for request in requests if request.kind == "question")
    return advice + "".join(f"\nAnswer with `{resume} {_naming(each)} --answer TEXT`." for each in questions)


def decisions_of(args: argparse.Namespace, run: StoredRun) -> dict[str, Verdict]:
    """By the requests' ids. It is an error unless the run waits at each, and each is of the kind that is decided."""
    if (verdict := _verdict(args)) is None:
        if args.request_id:
            raise ConfigurationError("--request-id names what to decide: add --approve, --deny or --answer.")
        return {}
    waiting = {request.id: request for request in run.requests}
    if not (chosen := args.request_id or list(waiting)[:1]):
        wanted = "answer: leave out --answer" if args.answer else "approval: leave out --approve and --deny"
        raise ConfigurationError(f"The run {run.run_id!r} waits for no {wanted}.")
    for request_id in chosen:
        if request_id not in waiting:
            raise StaleDecision(
                f"Nothing was changed: the run {run.run_id!r} does not wait at the request {request_id!r}, which may "
                f"have been decided already."
            )
        _check_kind(waiting[request_id], verdict)
    return dict.fromkeys(chosen, verdict)


def _verdict(args: argparse.Namespace) -> Verdict | None:
    if args.approve:
        return Verdict.allow(always=args.always)
    if args.always:
        raise ConfigurationError("--always applies only to an approval: add --approve.")
    if args.answer is not None:
        return Verdict.reply(args.answer)
    return None if args.deny is None else Verdict.deny(args.deny)


def _check_kind(request: ActionRequest, verdict: Verdict) -> None:
    is_question = request.kind == "question"
    if verdict and is_question != (verdict.answer is not None):
        fix = "a question: give --answer TEXT, or --deny" if is_question else "an action: give --approve or --deny"
        raise ConfigurationError(f"The request {request.id} is {fix}.")


def _shown(request: ActionRequest) -> str:
    why = f"\nWhy: {truncate_content(request.reason, LONGEST_REQUEST)}" if request.reason else ""
    return truncate_content(str(request), LONGEST_REQUEST) + why


def _naming(*requests: ActionRequest) -> str:
    return shlex.join(word for request in requests for word in ("--request-id", request.id))
