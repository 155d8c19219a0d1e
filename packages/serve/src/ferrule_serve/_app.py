"""The ASGI app."""

from collections import Counter
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError, StoreError
from ferrule_serve import _ag_ui, _downloads, _routes
from ferrule_serve._access import Access, Authenticate
from ferrule_serve._background import Background
from ferrule_serve._errors import DatabaseUnavailable, Refusal, logger
from ferrule_serve._event_schemas import RunEvent
from ferrule_serve._http import Json, describe_problems
from ferrule_serve._limits import Limits
from ferrule_serve._schemas import Error, Status
from ferrule_serve._service import Service
from ferrule_serve._threads import in_thread

_probes = APIRouter()


@_probes.get("/health")
async def health() -> Status:
    """The process answers."""
    return Status(status="ok")


@_probes.get("/ready", responses={503: {"model": Error}})
async def ready(request: Request) -> Status:
    """It reaches its database, and is not shutting down."""
    await request.app.start()
    if not await in_thread(request.app.service.is_ready):
        raise Refusal(503, "The server is shutting down: use another.")
    return Status(status="ok")


class AgentApp(FastAPI):
    """The ASGI app that `create_app` returns."""

    def __init__(self, service: Service, access: Access) -> None:
        super().__init__(
            title=service.name,
            version=version("ferrule-serve"),
            lifespan=self.lifespan,
            docs_url=None,  # these pages load their scripts from another site
            redoc_url=None,
            generate_unique_id_function=lambda route: route.name,
        )
        self.service, self.access, self.streams = service, access, Counter[str]()
        self._background = Background(service)
        for router in (_probes, _routes.router, _downloads.router, _ag_ui.router):
            self.include_router(router)
        for kind in (RequestValidationError, ClientDisconnect, DatabaseUnavailable, StoreError, Exception):
            self.add_exception_handler(kind, _respond_to)
        if access.origins:
            self.add_middleware(
                CORSMiddleware,
                allow_origins=list(access.origins),
                allow_methods=["*"],
                allow_headers=["*"],
                allow_credentials=True,
                expose_headers=["Content-Disposition", "Retry-After"],
            )

    def openapi(self) -> dict[str, Any]:
        """With what no route's signature says: the events of a stream, and the token."""
        if self.openapi_schema is None:
            document = super().openapi()
            events = RunEvent.model_json_schema(ref_template="#/components/schemas/{model}")
            components = document["components"]
            components["schemas"] = events.pop("$defs") | {"RunEvent": events} | components["schemas"]
            if self.access.authenticate:  # which may read a cookie instead, so the token is optional
                components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
                document["security"] = [{"bearer": []}, {}]
        return super().openapi()

    @asynccontextmanager
    async def lifespan(self, app: Any = None) -> AsyncIterator[None]:
        """Works on runs while it is entered. Give it to an app that mounts this one: `FastAPI(lifespan=...)`."""
        await in_thread(self.close)
        async with self.service.running():
            yield

    async def start(self) -> None:
        """Without `lifespan`, the first request starts the work, on a thread of its own."""
        if not (self.service.is_running or self.service.is_stopping):
            await self._background.start()

    def close(self) -> None:
        """Stop that thread, as SIGTERM does."""
        self._background.stop()


async def _respond_to(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return Json({"detail": describe_problems(error.errors())}, 422)
    if isinstance(error, ClientDisconnect):
        return Json({"detail": "The body was cut off: send it again."}, 400)
    if isinstance(error, DatabaseUnavailable | StoreError):
        logger.warning("A request failed: %s", error)
        return Json({"detail": "The server cannot use its database: try again."}, 503, {"Retry-After": "1"})
    return Json({"detail": "The server failed: its log has the cause."}, 500)


def create_app(
    agent: BaseAgent,
    *,
    authenticate: Authenticate | None = None,
    limits: Limits | None = None,
    hosts: Collection[str] | None = None,
    origins: Collection[str] = (),
    name: str | None = None,
    worker: bool = True,
) -> AgentApp:
    """Return an ASGI app that serves the agent.

    Runs are kept in its store, else in `FERRULE_STORE`, else in your data directory.

    Args:
        authenticate: A function, sync or async, from a request to its user's id; None gives a 401. Without it, all
            requests are one user's.
        hosts: The names that the app answers to, besides loopback's. By default any, unless it is reached on loopback
            and has no `authenticate`.
        origins: Other sites whose pages may use it, such as "https://chat.example.com".
        name: Keeps apart the runs of agents that share a store. By default the agent's own.
        worker: With False this process runs nothing, and leaves that to `run_worker`.
    """
    if isinstance(hosts, str) or isinstance(origins, str) or "*" in origins:
        raise ConfigurationError('hosts and origins are lists of whole names, as in origins=["https://example.com"].')
    access = Access(authenticate, hosts, [origin.rstrip("/") for origin in origins])
    return AgentApp(Service(agent, limits or Limits(), name, worker), access)
