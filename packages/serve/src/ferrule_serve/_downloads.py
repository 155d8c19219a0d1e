"""The routes for a run's files and diff. Both come from the store, so a name is only ever a key."""

from urllib.parse import quote

from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ferrule.errors import RunNotFound
from ferrule.snapshots import FileState
from ferrule_sandbox.results import Results
from ferrule_sandbox.workspace import ChangesError
from ferrule_serve import _schemas as schemas
from ferrule_serve._errors import Refusal, logger
from ferrule_serve._http import Json, guarded_router, runs_of
from ferrule_serve._runs import UserRuns
from ferrule_serve._threads import in_thread

router = guarded_router()

_BYTES = "application/octet-stream"
_PATCH = "text/x-diff"


class _FileName(PathConvertor):
    regex = "(?s:.*)"  # a name may hold a line break


register_url_convertor("ferrule_file", _FileName())


@router.get("/runs/{run_id}/files", response_model=schemas.FileList)
async def list_files(request: Request, run_id: str) -> Response:
    """The files that the run's code has made or changed, in any of its tasks."""
    files = (await in_thread(_results, runs_of(request), run_id)).files
    return Json({"files": [{"name": name, "size": files.size_of(name)} for name in files]})


@router.get(
    "/runs/{run_id}/files/{name:ferrule_file}", response_class=Response, responses={200: {"content": {_BYTES: {}}}}
)
async def download_file(request: Request, run_id: str, name: str) -> Response:
    """One of them, always as an attachment."""
    runs = runs_of(request)
    if name not in (files := (await in_thread(_results, runs, run_id)).files):
        raise Refusal(404, "The run has no file with this name: list them with GET /runs/{run_id}/files.")
    chunks = map(await in_thread(runs.store.blob_reader, run_id), files.entry_of(name).chunks)
    headers = _as_attachment(name.rpartition("/")[2]) | {"Content-Length": str(files.size_of(name))}
    return StreamingResponse(chunks, headers=headers, media_type=_BYTES)


@router.get("/runs/{run_id}/diff", response_class=Response, responses={200: {"content": {_PATCH: {}}}})
async def download_diff(request: Request, run_id: str) -> Response:
    """What the run has changed in its copy of the agent's workspace, as a patch for `git apply`."""
    if (changes := (await in_thread(_results, runs_of(request), run_id)).changes) is None:
        raise Refusal(404, "The run has no copy of a workspace, so it has no diff.")
    try:
        patch = await in_thread(changes.diff)
    except ChangesError as error:
        logger.error("The run %s has no diff: %s", run_id, error)
        raise Refusal(409, "The run's changes cannot be read: the server's log has the cause.") from None
    return Response(patch, headers=_as_attachment(f"{run_id}.patch"), media_type=_PATCH)


def _results(runs: UserRuns, run_id: str) -> Results:
    runs.get(run_id)
    try:
        snapshots, read = runs.store.load(run_id).snapshots(), runs.store.blob_reader(run_id)
    except RunNotFound:  # it has not begun
        return Results([], FileState(), lambda digest: b"")
    return Results([(scope, each) for scope, each in snapshots if each], FileState.of(snapshots), read)


def _as_attachment(name: str) -> dict[str, str]:
    """A browser must never show a run's file as a page of the server's origin."""
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
