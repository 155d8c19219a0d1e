"""The server's tables in PostgreSQL, and Procrastinate as its job queue."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.registry import install_hint
from ferrule_serve._database import Transaction, create_tables
from ferrule_serve._errors import DatabaseUnavailable, logger, public_text
from ferrule_serve._queue import Job, StartJob, job_tasks

try:
    import procrastinate
    import psycopg
    from procrastinate.exceptions import ConnectorException
    from psycopg_pool import ConnectionPool
except ImportError as error:
    raise MissingPluginError(f"Serving from PostgreSQL needs its driver: {install_hint('postgres')}.") from error

POOL_SIZE = 4
WAIT_SECONDS = 5.0  # for a connection
HEARTBEAT_SECONDS = 1.0
# Short, since a worker that is wrongly taken for dead still holds its runs in the store.
STALLED_SECONDS = 5.0

_TASK = "ferrule.advance"
# A process that freezes in a transaction must not hold up its users' runs.
_SETTINGS = (
    "SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '15s'; "
    "SET default_transaction_isolation = 'read committed'"
)


class PostgresTransaction(Transaction):
    for_update = " FOR UPDATE"

    def execute(self, sql: str, *parameters: object) -> list[Any]:
        cursor = self.connection.execute(sql.replace("?", "%s"), parameters)
        return list(cursor.fetchall()) if cursor.rownumber is not None else []

    def lock(self, name: str) -> None:
        self.execute("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", f"ferrule serve {name}")


class PostgresDatabase:
    def __init__(self, conninfo: str) -> None:
        self._conninfo = conninfo
        self._pool: ConnectionPool | None = None

    def open(self) -> None:
        try:
            with psycopg.connect(self._conninfo) as connection:
                (transaction := PostgresTransaction(connection)).lock("tables")
                create_tables(transaction, "BYTEA")
                if transaction.execute("SELECT to_regclass('procrastinate_jobs')") == [(None,)]:
                    connection.execute(procrastinate.schema.SchemaManager.get_schema().encode())
        except psycopg.Error as error:
            reason = public_text(str(error).partition("\n")[0])
            raise ConfigurationError(
                f"The server cannot set up its tables ({reason}): check the database, the URL and the role's rights."
            ) from None
        self._pool = ConnectionPool(
            self._conninfo,
            min_size=1,
            max_size=POOL_SIZE,
            kwargs={"autocommit": True},
            configure=_configure,
            timeout=WAIT_SECONDS,
            reconnect_timeout=WAIT_SECONDS,  # or its ever longer waits would outlast a restart
            open=True,
        )

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def read(self, sql: str, *parameters: object) -> list[Any]:
        with self._connected() as connection:
            return PostgresTransaction(connection).execute(sql, *parameters)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._connected() as connection, connection.transaction():
            yield (transaction := PostgresTransaction(connection))
        for callback in transaction.on_commit:
            callback()

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Any]]:
        assert self._pool
        try:
            with self._pool.connection() as connection:
                yield connection
        except (psycopg.OperationalError, psycopg.InternalError, ConnectorException) as error:
            self._pool.check()  # after a restart the others are dead too
            raise DatabaseUnavailable(str(error)) from error


def _configure(connection: psycopg.Connection[Any]) -> None:
    connection.execute(_SETTINGS)


class PostgresQueue:
    def __init__(self, conninfo: str, agent: str) -> None:
        self._conninfo = conninfo
        self._name = f"ferrule-{hashlib.sha256(agent.encode()).hexdigest()[:16]}"  # it must fit a channel's name
        self._sender = procrastinate.App(connector=procrastinate.SyncPsycopgConnector())

    def put(self, transaction: Transaction, run_id: str) -> None:
        self._sender.configure_task(_TASK, queue=self._name, connection=transaction.connection).defer(run_id=run_id)

    async def work(self, job: Job, concurrency: int, shutdown_seconds: float) -> None:
        async with job_tasks(job, concurrency, shutdown_seconds) as start:
            while True:  # Procrastinate's worker ends when a query fails
                try:
                    await self._take_jobs(start, concurrency)
                except (ConnectorException, psycopg.OperationalError) as error:
                    logger.warning("The job queue cannot be reached, and is tried again: %s", error.__cause__ or error)
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError
                await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _take_jobs(self, start: StartJob, concurrency: int) -> None:
        """As it ends, its jobs go back into the queue. Their runs go on here, so that no call is cut off."""
        own: set[int | None] = set()

        async def advance(context: procrastinate.JobContext, run_id: str) -> None:
            own.add(context.job.id)
            try:
                await asyncio.shield(start(run_id))
            finally:
                own.discard(context.job.id)

        connector = procrastinate.PsycopgConnector(
            conninfo=self._conninfo, min_size=1, max_size=2, timeout=WAIT_SECONDS, reconnect_timeout=WAIT_SECONDS
        )
        app = procrastinate.App(connector=connector)
        app.task(name=_TASK, queue=self._name, pass_context=True, retry=procrastinate.RetryStrategy(wait=1))(advance)
        async with app.open_async():
            rescue = asyncio.create_task(self._retry_stalled_jobs(app, own))
            try:
                await app.run_worker_async(
                    queues=[self._name],
                    concurrency=concurrency,
                    delete_jobs="always",
                    fetch_job_polling_interval=0.5,
                    update_heartbeat_interval=HEARTBEAT_SECONDS,
                    shutdown_graceful_timeout=HEARTBEAT_SECONDS,
                    install_signal_handlers=False,
                )
            finally:
                rescue.cancel()

    async def _retry_stalled_jobs(self, app: procrastinate.App, own: set[int | None]) -> None:
        """A busy process may be late with its own heartbeat."""
        jobs = app.job_manager
        while True:
            with suppress(ConnectorException):  # also if another worker was quicker
                for job in await jobs.get_stalled_jobs(queue=self._name, seconds_since_heartbeat=STALLED_SECONDS):
                    if job.id not in own:
                        await jobs.retry_job(job)
            await asyncio.sleep(HEARTBEAT_SECONDS)
