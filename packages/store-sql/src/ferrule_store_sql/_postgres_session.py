"""The connections that one process has to one PostgreSQL database, whatever the number of its runs and stores.

One connection holds the advisory locks of all the runs, and hears of interrupts. A pool serves everything else.
"""

import os
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg_pool import ConnectionPool

from ferrule.errors import StoreError
from ferrule_store_sql._connection import BUSY_SECONDS
from ferrule_store_sql._hold import POLL_SECONDS, Hold

# The server notices within a minute that a holder's machine is gone, and frees its runs. Every query has an index to
# use, and the planner's other choices, from statistics that lag behind, would cost more as the store grows.
_SETTINGS = (
    f"SET lock_timeout = '{BUSY_SECONDS}s'; SET default_transaction_isolation = 'read committed'; "
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3; "
    "SET tcp_user_timeout = '60s'; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off"
)
_HEARTBEAT_SECONDS = 5
_IDLE_SECONDS = 1
_POOL_WAIT_SECONDS = 60
CHANNEL = "ferrule_"  # followed by the server's process id for the connection that holds the locks


class Session:
    """It ends for good when the locks' connection is lost, or once nothing has used it for a moment.

    Attributes:
        token: The fencing token: the number of a random lock, which the server holds for just as long as the runs'.
    """

    def __init__(self, url: str, options: Mapping[str, Any], pool_size: int) -> None:
        self.token = int.from_bytes(os.urandom(8), signed=True)
        self.has_ended = False
        self._holds: dict[int, PostgresHold] = {}
        self._interrupted: deque[Hold] = deque()
        self._users, self._last_used = 0, time.monotonic()
        self._counting = threading.Lock()
        self._turn = threading.Lock()  # at the locks' connection
        self._locks = psycopg.connect(url, autocommit=True, **options)
        try:
            _configure(self._locks)
            query = "SELECT pg_backend_pid(), pg_is_in_recovery(), pg_advisory_lock(%s)"
            [(backend, is_standby, _)] = self._locks.execute(query, [self.token])
            if not is_standby:  # which can be read, but refuses to listen
                self._locks.add_notify_handler(self._hear)
                self._locks.execute(f"LISTEN {CHANNEL}{backend}")
            self.pool = ConnectionPool(
                url,
                kwargs={"autocommit": True, **options},
                configure=_configure,
                min_size=0,
                max_size=pool_size,
                timeout=_POOL_WAIT_SECONDS,
                max_idle=60,
                num_workers=1,
                name="ferrule",
                open=True,
            )
            threading.Thread(target=self._watch, name="ferrule-store", daemon=True).start()
        except BaseException:
            self._locks.close()
            raise

    def enter(self) -> bool:
        """Keep it going until `leave`. False if it has ended."""
        with self._counting:
            self._users += not self.has_ended
            return not self.has_ended

    def leave(self) -> None:
        with self._counting:
            self._users, self._last_used = self._users - 1, time.monotonic()

    def lock(self, hold: "PostgresHold") -> bool:
        """The server would grant one connection the same lock twice, so this process's own runs are checked here."""
        with self._turn:
            if hold.number in self._holds:
                return False
            self._holds[hold.number] = hold  # first, since an interrupt can come with the answer
        is_held = False
        try:
            is_held = bool(self._execute("SELECT pg_try_advisory_lock(%s)", hold.number).fetchone()[0])
        except BaseException:
            self.unlock(hold)  # Ctrl-C may have come just after the server granted it
            raise
        if not is_held:
            del self._holds[hold.number]
        return is_held

    def unlock(self, hold: "PostgresHold") -> None:
        try:
            with suppress(psycopg.Error):  # then the lock has gone with its connection
                self._execute("SELECT pg_advisory_unlock(%s)", hold.number)
        finally:
            del self._holds[hold.number]

    def end_if_idle(self, seconds: float = 0) -> None:
        with self._counting:
            if self._users or time.monotonic() - self._last_used < seconds:
                return
            self.has_ended = True
        self._close()

    def _execute(self, statement: str, *parameters: object) -> Any:
        with self._turn:
            try:
                return self._locks.execute(statement, parameters)
            finally:
                self.has_ended |= self._locks.closed

    def _hear(self, notice: psycopg.Notify) -> None:
        """Runs within whichever statement reads the notice, where a run's `stop` could not safely be called."""
        with suppress(KeyError, ValueError):
            self._interrupted.append(self._holds[int(notice.payload)])

    def _watch(self) -> None:
        try:
            with suppress(psycopg.Error, OSError), selectors.DefaultSelector() as socket:
                socket.register(self._locks.fileno(), selectors.EVENT_READ)
                heard = time.monotonic()
                while not self.has_ended:
                    if socket.select(POLL_SECONDS) or time.monotonic() - heard > _HEARTBEAT_SECONDS:
                        self._execute("")  # reads the notices, or finds that the server is gone
                        heard = time.monotonic()
                    while self._interrupted:
                        self._interrupted.popleft().interrupt()
                    self.end_if_idle(_IDLE_SECONDS)
        finally:
            with self._counting:
                self.has_ended = True
            for hold in list(self._holds.values()):
                hold.lose()
            self._close()

    def _close(self) -> None:
        with self._turn:
            self._locks.close()
        self.pool.close()


class PostgresHold(Hold):
    """Once it is locked, it keeps its session going."""

    def __init__(self, run_id: str, lost: Callable[[], StoreError], number: int, session: Session) -> None:
        super().__init__(run_id, lost)
        self.number, self.session = number, session
        self._process = os.getpid()

    def unlock(self) -> None:
        if self._process == os.getpid():
            try:
                self.session.unlock(self)
            finally:
                self.session.leave()


class SessionSlot:
    """Has the current session for one address, and starts the next when that has ended."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self._starting = threading.Lock()

    def enter(self, start: Callable[[], Session]) -> Session:
        if not self._starting.acquire(timeout=2 * BUSY_SECONDS):  # or every waiter would add its own timeout
            raise psycopg.OperationalError("connection timeout expired")
        try:
            while not (self.session and self.session.enter()):
                self.session = start()
            return self.session
        finally:
            self._starting.release()


_slots: dict[Hashable, SessionSlot] = {}
_connections: "WeakSet[psycopg.Connection]" = WeakSet()
_inherited: list[SessionSlot] = []


def slot_for(address: Hashable) -> SessionSlot:
    return _slots.get(address) or _slots.setdefault(address, SessionSlot())


def _configure(connection: psycopg.Connection) -> None:
    _connections.add(connection)
    connection.execute(_SETTINGS)


def _drop_inherited_sessions() -> None:
    """A forked child that kept a socket open would keep its dead parent's runs locked."""
    for connection in _connections:
        with suppress(psycopg.Error), open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
    for slot in _slots.values():
        if slot.session:
            slot.session.has_ended = True
    _inherited.extend(_slots.values())  # a pool that is dropped takes locks that the parent's threads may have had
    _slots.clear()
    _connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited_sessions)
