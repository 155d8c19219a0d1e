"""The routes for runs. Their docstrings are the OpenAPI document's descriptions."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import Header, Query
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ferrule_serve import _schemas as schemas
from ferrule_serve._attachments import Upload, too_much_attached
from ferrule_serve._errors import Refusal
from ferrule_serve._http import EventStream, Json, guarded_router, is_form, runs_of, service_of, too_long, validated
from ferrule_serve._rows import ACTIVE, RunRow
from ferrule_serve._runs import Receipt
from ferrule_serve._threads import in_thread

router = guarded_router()

Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", min_length=1, max_length=200, description="A retry with it does nothing twice."),
]
EventId = Annotated[int | None, Header(alias="Last-Event-ID", ge=0)]

_TASK = schemas.Task.model_json_schema()
_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = _TASK | {"title": "TaskWithFiles", "properties": _TASK["properties"] | {"files": _FILES}}
# FastAPI describes and parses only one kind of body for a route.
_TASK_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": _TASK}, "multipart/form-data": {"schema": _FORM}},
    }
}


@router.post("/runs", status_code=202, response_model=schemas.Accepted, openapi_extra=_TASK_BODY)
async def start_run(request: Request, key: Key = None) -> Response:
    """Start a run, which goes on whether or not the client stays."""
    return _accepted(await in_thread(runs_of(request).start, *await _read_task(request), key))


@router.get("/runs", response_model=schemas.RunPage)
async def list_runs(
    request: Request,
    state: schemas.State | None = None,
    after: Annotated[str | None, Query(pattern="^[0-9]{1,18}-[0-9a-f]{24}$")] = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
) -> Response:
    """The user's runs, the newest first."""
    created, _, run_id = (after or "").partition("-")
    rows = await in_thread(runs_of(request).page, state, (int(created), run_id) if after else None, limit + 1)
    cursor = f"{rows[limit - 1].created}-{rows[limit - 1].run_id}" if len(rows) > limit else None
    return Json({"runs": list(map(_view, rows[:limit])), "next": cursor})


@router.get("/runs/{run_id}", response_model=schemas.Run)
async def get_run(request: Request, run_id: str) -> Response:
    """Where a run stands: its state, its answer, or what it waits for."""
    return Json(_view(await in_thread(runs_of(request).get, run_id)))


@router.get(
    "/runs/{run_id}/events",
    response_class=Response,
    responses={
        200: {"content": {"text/event-stream": {}}, "description": "The data of each event is a `RunEvent`."},
        204: {"description": "The run is at rest, and has no further event."},
    },
)
async def follow_run(
    request: Request, run_id: str, last_event_id: EventId = None, after: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """Server-sent events, from the one after `Last-Event-ID`, or else `after`, until the run ends or pauses."""
    row = await in_thread(runs_of(request).get, run_id)
    after = after if last_event_id is None else last_event_id
    if after > row.last_event:
        raise Refusal(422, f"The run's latest event is {row.last_event}: give an id from its own stream.")
    if after == row.last_event and row.state not in ACTIVE:
        return Response(status_code=204)  # which stops a browser from reconnecting

    async def chunks() -> AsyncGenerator[bytes, None]:
        async with aclosing(service_of(request).events.follow(run_id, after)) as pages:
            async for events in pages:
                yield "".join(f"id: {event.id}\ndata: {event.data}\n\n" for event in events).encode()

    return EventStream(request, chunks(), b": The server is stopping. Ask again with Last-Event-ID.\n\n")


@router.post("/runs/{run_id}/decisions", status_code=202, response_model=schemas.Accepted)
async def decide(request: Request, run_id: str, decision: schemas.Decision) -> Response:
    """Approve, refuse or answer a request that the run waits at. The same decision again changes nothing."""
    return _accepted(await in_thread(runs_of(request).decide, run_id, {decision.request_id: decision.said()}))


@router.post("/runs/{run_id}/messages", status_code=202, response_model=schemas.Accepted, openapi_extra=_TASK_BODY)
async def send_message(request: Request, run_id: str, key: Key = None) -> Response:
    """Give a run that has ended another task. It keeps its memory, variables and files."""
    runs = runs_of(request)
    await in_thread(runs.get, run_id)
    return _accepted(await in_thread(runs.send, run_id, *await _read_task(request), key))


@router.post("/runs/{run_id}/cancel", status_code=202, response_model=schemas.Run)
async def cancel_run(request: Request, run_id: str) -> Response:
    """Stop a run, wherever it is. Its state becomes `interrupted`."""
    await in_thread((runs := runs_of(request)).cancel, run_id)
    return Json(_view(await in_thread(runs.get, run_id)), 202)


@router.post("/runs/{run_id}/resume", status_code=202, response_model=schemas.Accepted)
async def resume_run(request: Request, run_id: str, options: schemas.Resume | None = None, key: Key = None) -> Response:
    """Go on with a run that failed, was cancelled, or was forked in the middle of its task."""
    return _accepted(await in_thread(runs_of(request).resume, run_id, bool(options and options.allow_inexact), key))


@router.post("/runs/{run_id}/fork", status_code=201, response_model=schemas.Accepted)
async def fork_run(request: Request, run_id: str, options: schemas.Fork | None = None, key: Key = None) -> Response:
    """Make a new run with the history, variables and files after a step. Resume it, or send it a message."""
    return _accepted(await in_thread(runs_of(request).fork, run_id, options.step if options else None, key), 201)


@router.delete("/runs/{run_id}", status_code=204)
async def delete_run(request: Request, run_id: str) -> None:
    """Remove a run that is not queued or running, with its events and files."""
    await in_thread(runs_of(request).delete, run_id)


def _accepted(receipt: Receipt, status: int = 202) -> Response:
    return Json(receipt._asdict(), status)


def _view(row: RunRow) -> dict[str, Any]:
    times = {"created": row.created / 1e6, "updated": row.updated}
    return {"run_id": row.run_id, "task": row.task, **times, **row.outcome(), "last_event": row.last_event}


async def _read_task(request: Request) -> tuple[str, list[Upload]]:
    if not is_form(request):
        return validated(schemas.Task, await request.body()).task, []
    limits = service_of(request).limits
    try:
        form = await request.form(max_files=limits.upload_files, max_fields=10, max_part_size=limits.body_bytes)
    except HTTPException as error:  # Starlette gives each of its limits as a 400
        if "Too many files" in error.detail:
            raise too_much_attached(limits) from None
        raise too_long(limits) if "maximum size" in error.detail else error from None
    try:
        files = [each for each in form.getlist("files") if each != ""]
        if not all(isinstance(each, UploadFile) for each in files):
            raise Refusal(422, "files: each needs a file name, as in curl -F files=@sales.csv")
        task = validated(schemas.Task, {name: value for name, value in form.items() if name != "files"}).task
        # A browser sends a nameless, empty file for an input that was left alone.
        chosen = [each for each in files if isinstance(each, UploadFile) and (each.filename or each.size)]
        return task, [Upload(each.filename or "", await each.read()) for each in chosen]
    finally:
        await form.close()
