"""How a run reaches a worker. A job is only a run's id, and delivering one twice does no harm."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Protocol

from ferrule_serve._database import Database, Transaction
from ferrule_serve._threads import in_thread

Job = Callable[[str], Awaitable[None]]
StartJob = Callable[[str], asyncio.Task[None]]


class JobQueue(Protocol):
    def put(self, transaction: Transaction, run_id: str) -> None:
        """The job exists if and only if the transaction commits."""

    async def work(self, job: Job, concurrency: int, shutdown_seconds: float) -> None:
        """Do jobs until cancelled, and then wait that long for those under way."""


@asynccontextmanager
async def job_tasks(job: Job, concurrency: int, shutdown_seconds: float) -> AsyncIterator[StartJob]:
    """Gives a function that starts a job as a task. On leaving, those under way get that long to end."""
    slots, tasks = asyncio.Semaphore(concurrency), set[asyncio.Task[None]]()

    async def in_turn(run_id: str) -> None:
        async with slots:
            await job(run_id)

    def start(run_id: str) -> asyncio.Task[None]:
        tasks.add(task := asyncio.create_task(in_turn(run_id)))
        task.add_done_callback(tasks.discard)
        return task

    try:
        yield start
    finally:
        if tasks:
            await asyncio.wait(tasks, timeout=shutdown_seconds)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class LocalQueue:
    """For one process: a task for each run. The table of runs says which were left over by a restart."""

    def __init__(self, database: Database, agent: str) -> None:
        self._database, self._agent = database, agent
        self._start: Callable[[str], object] = lambda run_id: None

    def put(self, transaction: Transaction, run_id: str) -> None:
        transaction.on_commit.append(lambda: self._start(run_id))

    async def work(self, job: Job, concurrency: int, shutdown_seconds: float) -> None:
        async with job_tasks(job, concurrency, shutdown_seconds) as start:
            loop = asyncio.get_running_loop()
            self._start = lambda run_id: loop.call_soon_threadsafe(start, run_id)
            unfinished = (
                "SELECT run_id FROM ferrule_serve_runs WHERE agent = ? AND state IN ('queued', 'running') "
                "AND is_admitted ORDER BY created"
            )
            try:
                for (run_id,) in await in_thread(self._database.read, unfinished, self._agent):
                    start(run_id)
                await asyncio.Future()
            finally:
                self._start = lambda run_id: None
