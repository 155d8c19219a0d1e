"""One call of a server, with the questions that it asks the user on the way.

A question can pause the run. The tool is then called again from its start, perhaps by another process, and `ask_user`
gives back the recorded answers in order. So the rounds of questions are kept with the run, and gone through again
without the server.
"""

import hashlib
import json
from collections.abc import Awaitable, Callable
from concurrent.futures import InvalidStateError
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Literal, TypedDict

from mcp import types
from mcp.shared.exceptions import UrlElicitationRequiredError
from pydantic import TypeAdapter

from ferrule.errors import RunPaused, ToolDenied
from ferrule.runs import current_run, idempotency_key
from ferrule_tools_mcp import _forms
from ferrule_tools_mcp._connection import ErrorReply
from ferrule_tools_mcp._exchange import MCPCallError, RequestLost, stop_signal, tell_model
from ferrule_tools_mcp._link import Link, Sent

MAX_ROUNDS = 50

_POLL_SECONDS = 0.2
_PARAMS: TypeAdapter[types.ElicitRequestParams] = TypeAdapter(types.ElicitRequestParams)

Answers = dict[str, types.ElicitResult]


class Round(TypedDict):
    """Questions, and in `then` how their answers reach the server.

    "reply": the request is still open, as before protocol 2026-07-28. "retry": they go with a new request, along with
    the server's `state`. "resend": the server wants pages visited before it takes the call. "restart": the server has
    lost the call, and the user says whether to begin again. "downgrade": the same, for a tool that can ask only in
    the legacy protocol.
    """

    then: Literal["reply", "retry", "resend", "restart", "downgrade"]
    questions: dict[str, Any]
    state: str | None


class Dialogue:
    """`request` takes the SDK's client, and the keywords `input_responses` and `request_state`."""

    def __init__(
        self,
        link: Link,
        subject: str,
        arguments: Any,
        request: Callable[..., Awaitable[Any]],
        timeout: float | None,
        idempotent: bool,
    ) -> None:
        self._link, self._subject, self._request = link, subject, request
        self._timeout, self._idempotent = timeout, idempotent
        self._server = link.settings.name or link.name
        self._arguments = arguments
        self._run = current_run.get() if idempotency_key() else None  # only a tool call can ask
        self._kept = self._run.plugin_state("mcp") if self._run else {}
        self._open: Sent | None = None
        self._given: list[tuple[Any, types.ElicitResult]] = []
        self._reusable: list[tuple[Any, types.ElicitResult]] = []

    @cached_property
    def _key(self) -> str:
        """The arguments count too, as a user's own tool may make several calls under one idempotency key."""
        return f"{idempotency_key()} {self._subject} {_digest(self._arguments)}"

    def complete(self) -> Any:
        rounds: list[Round] = list(self._kept.get(self._key, ())) if self._kept else []
        self._open = self._link.unpark(self._key) if rounds else None
        try:
            for earlier in rounds[:-1]:
                self._answer(earlier)
            is_round, outcome = (True, rounds.pop()) if rounds else self._send()
            while is_round:
                if len(rounds) == MAX_ROUNDS:
                    raise MCPCallError(
                        f"The MCP server {self._server!r} gave no result in {MAX_ROUNDS} rounds of input."
                    )
                self._kept[self._key] = rounds = [*rounds, outcome]
                is_round, outcome = self._go_on(outcome, self._answer(outcome))
        except RunPaused:
            if self._open:
                self._link.park(self._key, self._open)
            raise
        except BaseException as error:
            if self._open:
                self._open.exchange.result.cancel()
            if isinstance(error, MCPCallError):  # after an interrupt, a resume must still know what was sent
                self._forget()
            raise
        self._forget()
        return outcome

    def _forget(self) -> None:
        if self._kept:
            self._kept.pop(self._key, None)

    def _send(self, answers: Answers | None = None, state: str | None = None) -> tuple[bool, Any]:
        request = partial(self._request, input_responses=answers or None, request_state=state)
        return self._outcome(partial(self._link.send, request, self._timeout, self._subject))

    def _outcome(self, wait: Callable[[], Sent]) -> tuple[bool, Any]:
        """Whether the server has more to ask, and then the round; else the result."""
        protocol = self._link.settings.options.protocol
        try:
            self._open = sent = wait()
            if sent.question:
                return True, _round("reply", {"": sent.question.params})
            self._open, result = None, sent.result()
        except ErrorReply as error:
            if not (self._link.settings.options.use_elicitation and (remedy := _remedy(error.reply, protocol))):
                raise
            return True, remedy
        finally:
            self._link.listing.note_call()
        if sent.exchange.missed_question:
            self._note("had a question that could not be matched to one of several calls, so it was cancelled unasked")
        if not isinstance(result, types.InputRequiredResult):
            return False, result
        questions = {}
        for name, request in (result.input_requests or {}).items():
            if not isinstance(request, types.ElicitRequest) or not self._link.settings.options.use_elicitation:
                raise MCPCallError(f"The MCP server {self._server!r} needs {request.method}, which it was not offered.")
            questions[name] = request.params
        return True, _round("retry", questions, result.request_state)

    def _go_on(self, last: Round, answers: Answers) -> tuple[bool, Any]:
        match last["then"]:
            case "reply":
                return self._reply(answers[""])
            case "retry":
                return self._retry(answers, last["state"])
            case "resend" if any(answer.action != "accept" for answer in answers.values()):
                raise MCPCallError(f"The MCP server {self._server!r} needs the user to visit a page, who did not.")
        return self._send()

    def _reply(self, answer: types.ElicitResult) -> tuple[bool, Any]:
        if (sent := self._open) is None or sent.question is None:
            return True, _round("restart", {})

        def wait() -> Sent:
            sent.question = sent.exchange.next_question()
            return sent

        try:
            sent.question.answer.set_result(answer)
        except InvalidStateError:
            self._note("had stopped waiting, and did not get the user's answer")
            try:
                return self._outcome(wait)
            except RequestLost:
                return True, _round("restart", {})
        return self._outcome(wait)

    def _retry(self, answers: Answers, state: str | None) -> tuple[bool, Any]:
        if not answers:
            stop_signal().sleep(_POLL_SECONDS)
        try:
            return self._send(answers, state)
        except ErrorReply as error:
            if state is None or error.reply.code != types.INVALID_PARAMS:
                raise
        return True, _round("restart", {})  # the state has expired, or belonged to an earlier process

    def _answer(self, round_: Round) -> Answers:
        if round_["then"] == "downgrade":
            self._agree_to_repeat(
                f"can ask its question in {self._subject} only over a new connection, in an older protocol version. "
                'Its setting "protocol": "legacy" avoids this'
            )
            self._link.use_legacy_protocol()
        elif round_["then"] == "restart":
            if not self._idempotent:
                self._agree_to_repeat(f"lost the call of {self._subject} while it waited for an answer")
            self._reusable, self._given = [*self._given, *self._reusable], []
        answers = {}
        for name, question in round_["questions"].items():
            reused = next((each for each in self._reusable if each[0] == question), None)
            if reused:
                self._reusable.remove(reused)
            answers[name] = reused[1] if reused else self._ask(_PARAMS.validate_python(question))
            self._given.append((question, answers[name]))
        return answers

    def _ask(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        if self._run is None:
            return types.ElicitResult(action="cancel")
        try:
            return _forms.ask(self._server, params)
        except (ToolDenied, _forms.NoValidAnswer) as error:
            self._note(f"asked the user a question, and got no answer ({str(error).rstrip('.')})")
            was_asked = isinstance(error, ToolDenied) and (self._run.approver is not None or self._run.top.agent.store)
            return types.ElicitResult(action="decline" if was_asked else "cancel")

    def _agree_to_repeat(self, trouble: str) -> None:
        reason, done = f"The MCP server {self._server!r} {trouble}.", "What the server did before it asked may"
        with suppress(ToolDenied, _forms.NoValidAnswer):
            if self._run and _forms.confirm(
                f"{reason} Send the call again, with any answers that you gave? {done} then be done twice."
            ):
                return
        raise MCPCallError(f"{reason} The call was not sent again. {done} have taken effect.")

    def _note(self, what: str) -> None:
        tell_model(f"During {self._subject}, the MCP server {self._server!r} {what}.")


def _remedy(error: types.ErrorData, protocol: str) -> Round | None:
    """For an error that the user can get the call past."""
    if error.code == types.INVALID_REQUEST and "elicitation/create" in error.message and protocol != "legacy":
        return _round("downgrade", {})
    if error.code == types.URL_ELICITATION_REQUIRED:
        with suppress(ValueError, IndexError):
            pages = UrlElicitationRequiredError.from_error(error).elicitations
            pages[-1].message += " (The call is then sent again.)"
            return _round("resend", {str(number): page for number, page in enumerate(pages)})
    return None


def _round(then: Any, questions: dict[str, Any], state: str | None = None) -> Round:
    stored = {
        name: params.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
        for name, params in questions.items()
    }
    return Round(then=then, questions=stored, state=state)


def _digest(value: Any) -> str:
    """Blind to order, since a list that was made from a set has another one in each process."""
    if isinstance(value, dict):
        value = sorted(f"{name} {_digest(each)}" for name, each in value.items())
    elif isinstance(value, list):
        value = sorted(map(_digest, value))
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
