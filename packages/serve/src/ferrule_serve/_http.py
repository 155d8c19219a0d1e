"""What the routes share: the guard in front of each, JSON bodies, and event streams."""

import json
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from fastapi import APIRouter
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from ferrule_serve._access import with_body_limit
from ferrule_serve._attachments import too_much_attached
from ferrule_serve._errors import Refusal
from ferrule_serve._limits import Limits
from ferrule_serve._runs import UserRuns
from ferrule_serve._schemas import Error
from ferrule_serve._service import Service

M = TypeVar("M", bound=BaseModel)

SEND_SECONDS = 30.0

_ERRORS = {
    400: "The body cannot be read.",
    401: "No user.",
    403: "A Host or an Origin that is not allowed.",
    404: "The user has no such run or file.",
    409: "The run is not in a state for this.",
    413: "The body is too large.",
    422: "A field is wrong.",
    429: "Too many runs or streams: try again later.",
    503: "The database cannot be reached: try again, with the same `Idempotency-Key`.",
}


class Json(JSONResponse):
    """In ASCII, as a model's text may hold half of a surrogate pair, which UTF-8 cannot."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


class GuardedRoute(APIRoute):
    """FastAPI would read a body before it asks a dependency who has sent it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guard(request: Request) -> Response:
            app = request.app
            request.state.ferrule_runs = app.service.runs_of(await app.access.user_of(request))
            await app.start()
            return await handle(with_body_limit(request, *self._limit(request, app.service.limits)))

        return guard

    def _limit(self, request: Request, limits: Limits) -> tuple[int, Refusal]:
        if self.name == "ag_ui":  # its files are in base64
            return limits.body_bytes + limits.upload_bytes * 4 // 3, too_much_attached(limits)
        if self.name in ("start_run", "send_message") and is_form(request):
            return limits.body_bytes + limits.upload_bytes, too_much_attached(limits)
        return limits.body_bytes, too_long(limits)


def guarded_router() -> APIRouter:
    errors: dict[int | str, Any] = {status: {"model": Error, "description": text} for status, text in _ERRORS.items()}
    return APIRouter(route_class=GuardedRoute, responses=errors)


def too_long(limits: Limits) -> Refusal:
    return Refusal(413, f"The body is over the limit of {limits.body_bytes:,} bytes: attach data as a file.")


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


def runs_of(request: Request) -> UserRuns:
    runs: UserRuns = request.state.ferrule_runs
    return runs


def service_of(request: Request) -> Service:
    service: Service = request.app.service
    return service


def describe_problems(problems: Iterable[Mapping[str, Any]]) -> str:
    """Without the values, which may be long or secret."""
    return "; ".join(
        f"{'.'.join(map(str, each['loc'])):.100}: {each['msg']:.200}".lstrip(": ") for each in [*problems][:5]
    )


def validated(model: type[M], given: bytes | Mapping[str, Any]) -> M:
    try:
        return model.model_validate_json(given) if isinstance(given, bytes) else model.model_validate(given)
    except ValidationError as error:
        raise Refusal(422, describe_problems(error.errors(include_input=False))) from None


class EventStream(EventSourceResponse):
    """Takes one of its user's places while it is sent. A client that stops reading is dropped.

    Args:
        if_cut_short: Ends a stream that the server's shutdown stops, which would otherwise look complete.
    """

    def __init__(self, request: Request, chunks: AsyncGenerator[bytes, None], if_cut_short: bytes) -> None:
        super().__init__(self._whole(chunks), sep="\n", send_timeout=SEND_SECONDS)
        self._request, self._ending = request, if_cut_short

    async def _whole(self, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
        self._ending = b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_ending(message: Message) -> None:
            await send({**message, "body": self._ending} if message.get("more_body") is False else message)

        streams, user = check_streams(self._request), runs_of(self._request).user
        streams[user] += 1
        try:
            await super().__call__(scope, receive, send_with_ending)
        except TimeoutError:
            pass
        finally:
            streams[user] -= 1
            if not streams[user]:
                del streams[user]


def check_streams(request: Request) -> Counter[str]:
    """The open streams of each user. Raises if this one may open no other."""
    streams: Counter[str] = request.app.streams
    if streams[runs_of(request).user] >= (limit := service_of(request).limits.streams_per_user):
        raise Refusal(429, f"You are at the limit of {limit} open streams: close one.")
    return streams
