"""The AG-UI endpoint. A thread is one run, and each of the protocol's runs is a message or a decision in it."""

import base64
import binascii
import mimetypes
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from itertools import takewhile
from typing import Any

from ag_ui.core import BaseEvent, DataSource, ResumeEntry, RunAgentInput, RunErrorEvent, TextPart
from ag_ui.encoder import EventEncoder
from starlette.requests import Request
from starlette.responses import Response

from ferrule_serve._ag_ui_events import Translator
from ferrule_serve._attachments import Upload
from ferrule_serve._errors import Refusal
from ferrule_serve._http import EventStream, check_streams, guarded_router, runs_of, service_of, too_long, validated
from ferrule_serve._rows import Json
from ferrule_serve._runs import Receipt, UserRuns
from ferrule_serve._schemas import Decision
from ferrule_serve._threads import in_thread

router = guarded_router()

_encode = EventEncoder().encode


@router.post("/ag-ui", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
async def ag_ui(request: Request, given: RunAgentInput) -> Response:
    """Send a thread's new message, or resume its interrupts, and follow the run as AG-UI events."""
    check_streams(request)
    try:
        receipt = await in_thread(_resume if given.resume else _send, runs_of(request), given)
    except Refusal as refusal:
        if refusal.status_code in (413, 429):
            raise
        error = RunErrorEvent(message=refusal.detail, code=str(refusal.status_code))
        return Response(_encoded([error]), media_type="text/event-stream")

    async def chunks() -> AsyncGenerator[bytes, None]:
        translator = Translator(given.thread_id, given.run_id)
        yield _encoded([translator.start(receipt.run_id)])
        async with aclosing(service_of(request).events.follow(*receipt)) as pages:
            async for events in pages:
                for event in events:
                    if chunk := _encoded(translator.translate(event)):
                        yield chunk
                    if event.ends_work():
                        return
        yield _encoded([RunErrorEvent(message="The thread has been deleted.", code="404")])

    stopping = RunErrorEvent(message="The server is stopping: send the same input again to go on.", code="503")
    return EventStream(request, chunks(), _encoded([stopping]))


def _encoded(events: Iterable[BaseEvent]) -> bytes:
    return "".join(map(_encode, events)).encode()


def _send(runs: UserRuns, given: RunAgentInput) -> Receipt:
    """The run has its own history, so only the user's messages at the end of the client's are new."""
    spoken = [message for message in given.messages if message.role not in ("system", "developer")]
    new = list(takewhile(lambda message: message.role == "user", reversed(spoken)))[::-1]
    said, uploads = "\n\n".join(_text_of(message.content) for message in new), _uploads_of(new)
    if not (said.strip() or uploads):
        raise Refusal(422, "The messages must end with the user's, or the input must resume an interrupt.")
    text = "\n\n".join([said, *(f"{each.description}: {each.value}" for each in given.context or ())])
    before = [each for each in spoken[: -len(new)] if each.role in ("user", "assistant") and each.content]
    transcript = "".join(f"{each.role}: {_text_of(each.content)}\n\n" for each in before)
    earlier = transcript and f"The conversation so far:\n\n{transcript}The user now says:\n\n"
    limits = runs.schedule.limits
    if len(text.encode(errors="replace")) > limits.body_bytes:
        raise too_long(limits)
    return runs.send_in_thread(given.thread_id, text, earlier, uploads, _key_of(given))


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text for part in content if isinstance(part, TextPart))


def _uploads_of(messages: Sequence[Any]) -> list[Upload]:
    uploads = []
    for part in (part for each in messages if not isinstance(each.content, str) for part in each.content):
        if isinstance(part, TextPart):
            continue
        if not isinstance(part.source, DataSource):
            raise Refusal(422, "The server fetches nothing: send an attachment's data, and not its address.")
        name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
        try:
            content = base64.b64decode("".join(part.source.value.split()), validate=True)
        except (binascii.Error, ValueError):
            raise Refusal(422, "An attachment's data must be in base64.") from None
        uploads.append(Upload(str(name or f"file{mimetypes.guess_extension(part.source.mime_type) or ''}"), content))
    return uploads


def _resume(runs: UserRuns, given: RunAgentInput) -> Receipt:
    row = runs.get(runs.thread_id(given.thread_id))
    decisions = {entry.interrupt_id: _decision_of(entry) for entry in given.resume or ()}
    is_replay = all(row.decisions.get(each) == said for each, said in decisions.items())
    if not is_replay and (left_out := [each["id"] for each in row.requests if each["id"] not in decisions]):
        raise Refusal(422, f"A resume must address every open interrupt, and this one lacks {', '.join(left_out)}.")
    return runs.decide(row.run_id, decisions, _key_of(given))


def _decision_of(entry: ResumeEntry) -> Json:
    said: Json
    match entry.status, entry.payload:
        case "cancelled", _:
            said = {"approve": False}
        case _, bool(approved):
            said = {"approve": approved}
        case (_, str(answer)) | (_, {"answer": answer}):
            return validated(Decision, {"request_id": "", "answer": answer}).said()
        case _, {"approved": approved, **rest}:
            said = {"approve": approved, "arguments": rest.get("editedArgs") if approved else None}
            said |= {"reason": rest.get("reason")}
        case _:
            raise Refusal(422, 'A payload is {"approved": true or false}, or {"answer": text} for a question.')
    return validated(Decision, {"request_id": "", **said}).said()


def _key_of(given: RunAgentInput) -> str:
    return repr((given.thread_id, given.run_id))
