"""One process's part in serving an agent: its connections, and its worker if it has one."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from copy import copy
from pathlib import Path

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError
from ferrule.stores import open_store, store_from_environment
from ferrule_cli import default_store, sandboxed_agents
from ferrule_serve._agents import check_sandboxes, refuse_if_readable, refuse_output_dir
from ferrule_serve._attachments import Attachments
from ferrule_serve._database import Database, SQLiteDatabase
from ferrule_serve._errors import logger
from ferrule_serve._event_log import EventLog
from ferrule_serve._limits import Limits
from ferrule_serve._queue import JobQueue, LocalQueue
from ferrule_serve._runs import UserRuns
from ferrule_serve._schedule import Schedule
from ferrule_serve._threads import in_thread
from ferrule_serve._worker import Worker
from ferrule_store_sql import SQLStore


class Service:
    def __init__(self, agent: BaseAgent, limits: Limits, name: str | None, has_worker: bool) -> None:
        check_sandboxes(agent)
        refuse_output_dir(agent)
        store = agent.store or open_store(store_from_environment() or default_store())
        if not isinstance(store, SQLStore):
            raise ConfigurationError(f"Serving needs a SQLite or PostgreSQL store, not a {type(store).__name__}.")
        self.store, self.limits, self.name, self.has_worker = store, limits, name or agent.name or "agent", has_worker
        self._owns_store = agent.store is None
        self._agent = copy(agent)
        self._agent.store = store
        self.is_shared = not store.url.startswith("sqlite")
        self.database, queue = self._connect()
        self.events = EventLog(self.database)
        self._schedule = Schedule(queue, self.events, limits)
        self._attachments = Attachments(self.database, limits, has_sandbox=any(sandboxed_agents(agent)))
        self._worker: Worker | None = None
        self._work: asyncio.Task[None] | None = None
        self.is_running = self.is_stopping = False

    def runs_of(self, user: str) -> UserRuns:
        return UserRuns(user, self.name, self._agent, self.store, self.database, self._schedule, self._attachments)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await in_thread(self.database.open)
        self.is_running, self.is_stopping = True, False
        if self.has_worker:
            limits = self.limits
            concurrency = min(limits.running, limits.sandboxes) if self._attachments.has_sandbox else limits.running
            self._worker = Worker(self._agent, self.store, self.database, self._schedule, self._attachments)
            work = self._schedule.queue.work(self._worker.advance, concurrency, limits.shutdown_seconds)
            self._work = asyncio.create_task(work)
        try:
            yield
        finally:
            self.wind_down()
            try:
                with suppress(asyncio.CancelledError):
                    await self._work if self._work else None
            finally:
                self.is_running = False
                await in_thread(self._close)

    def wind_down(self) -> None:
        """Take no further job, and stop each run at its next call. Call it on the service's event loop."""
        if not self.is_stopping and self._worker and self._work:
            self._worker.wind_down()
            self._work.cancel()
        self.is_stopping = True

    def is_ready(self) -> bool:
        """Raises if the database cannot be reached."""
        self.database.read("SELECT 1")
        return not (self.is_stopping or (self._work and self._work.done()))

    def _connect(self) -> tuple[Database, JobQueue]:
        if self.is_shared:
            from ferrule_serve._postgres import PostgresDatabase, PostgresQueue

            return PostgresDatabase(self.store.conninfo), PostgresQueue(self.store.conninfo, self.name)
        if not self.has_worker:
            raise needs_postgres("A server without a worker")
        refuse_if_readable(path := Path(self.store.conninfo), self._agent)
        self.store.runs(limit=1)  # or a file that is no store would show only when each run fails
        database = SQLiteDatabase(path.with_name(f"{path.name}-serve"))
        return database, LocalQueue(database, self.name)

    def _close(self) -> None:
        if self._worker:
            self._worker.agent.cleanup()
        self.database.close()
        if self._owns_store:
            self.store.close()


def needs_postgres(subject: str) -> ConfigurationError:
    return ConfigurationError(
        f"{subject} shares runs through PostgreSQL: give it a store such as postgresql://host/db."
    )


def run_worker(agent: BaseAgent, *, limits: Limits | None = None, name: str | None = None) -> None:
    """Work on the runs that servers with the same PostgreSQL store and `name` accept, until SIGTERM or Ctrl-C."""
    service = Service(agent, limits or Limits(), name, has_worker=True)
    if not service.is_shared:
        raise needs_postgres("A worker")

    async def work() -> None:
        stopped = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with service.running():
            logger.info("Working on the runs of %s. Ctrl-C stops the worker.", service.name)
            await stopped.wait()

    asyncio.run(work())
