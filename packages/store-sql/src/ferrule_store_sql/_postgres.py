"""A store in a PostgreSQL database, which may hold other tables too."""

import hashlib
import os
from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import peewee

from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.registry import install_hint
from ferrule.utils import is_secret_name
from ferrule_store_sql._connection import BUSY_SECONDS, DAMAGED, FORBIDDEN, FULL, LOCKED, Connection, Statement, T
from ferrule_store_sql._tables import table_names

try:
    import psycopg
    from psycopg_pool import PoolClosed

    from ferrule_store_sql._postgres_session import CHANNEL, PostgresHold, Session, SessionSlot, slot_for
except ImportError as error:
    raise MissingPluginError(f"A PostgreSQL store needs its driver: {install_hint('postgres')}.") from error

POOL_SIZE = 8

# A process that is cut off stops its runs before the server gives them to another.
_DEFAULTS = {
    "connect_timeout": str(BUSY_SECONDS),
    "keepalives_idle": "15",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "45000",
}
_ADDRESS_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGOPTIONS", "PGSERVICE")
_UNREACHABLE = "cannot be reached ({reason}): check the server, the URL and the password, then resume the run"
_NO_NEW_TABLES = (
    "needs new tables ({reason}): check its permissions, or store one run as a role that may create tables, "
    "and owns those that are there"
)
# By SQLSTATE, or its first two characters.
_PROBLEMS = {"53100": FULL, "55P03": LOCKED, "42501": FORBIDDEN, "25006": FORBIDDEN, "3F": FORBIDDEN}
_PROBLEMS |= dict.fromkeys(["22", "42", "XX"], DAMAGED)

# A write commits only while its session's token is locked, which the server checks in the same step.
_FENCED = "FR001"
_COMMIT_IF_HELD = (
    "DO $$ BEGIN IF pg_try_advisory_xact_lock_shared({token}) THEN RAISE SQLSTATE '"
    + _FENCED
    + "'; END IF; END $$; COMMIT"
)
_HOLDERS = (
    "SELECT pid, number FROM pg_locks, LATERAL (SELECT classid::int8 << 32 | objid::int8 AS number) AS whole "
    "WHERE locktype = 'advisory' AND objsubid = 1 AND granted AND number = ANY(?::int8[]) "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class PostgresServer:
    """Keeps passwords apart from the URL, since the driver quotes a URL that it cannot read."""

    def __init__(self, address: str) -> None:
        try:
            url = urlsplit(f"postgresql://{address}")
            if "@" in url.path + url.query or "#" in address:
                raise ValueError
            options = parse_qsl(url.query.replace("+", "%2B"), strict_parsing=True)
        except ValueError:
            raise ConfigurationError(
                'The store\'s URL cannot be read: write "postgresql://user:password@host/database", with any '
                "@ / ? # [ or ] of a name or a password percent-encoded."
            ) from None
        self._secrets = {name: value for name, value in options if is_secret_name(name)}
        if url.password:
            self._secrets["password"] = unquote(url.password)
        user = f"{url.username.replace('@', '%40')}@" if url.username else ""
        query = urlencode([option for option in options if option[0] not in self._secrets], quote_via=quote, safe="/")
        self.name = f"postgresql://{user}{url.netloc.rpartition('@')[2]}{url.path}{query and '?'}{query}"
        size = dict(options).get("pool_size", str(POOL_SIZE))
        if not (size.isdecimal() and int(size)):
            raise ConfigurationError("In the store's URL, pool_size is a number of connections, from 1 up.")
        self.pool_size = int(size)
        own = [option for option in options if option[0] not in (*self._secrets, "pool_size")]
        self._url = f"{self.name.partition('?')[0]}?{urlencode(own, quote_via=quote, safe='/')}"
        defaults = {name: value for name, value in _DEFAULTS.items() if name not in dict(options)}
        self._options = defaults | self._secrets | {"client_encoding": "utf8"}

    def conninfo(self) -> str:
        return psycopg.conninfo.make_conninfo(self._url, **self._options)

    def connect(self) -> "PostgresConnection":
        return PostgresConnection(self)

    def enter_session(self) -> Session:
        """The one that every store for this address shares. The caller must `leave` it."""
        return self._slot().enter(partial(Session, self._url, self._options, self.pool_size))

    def close(self) -> None:
        if session := self._slot().session:
            session.end_if_idle()

    def _slot(self) -> SessionSlot:
        variables = frozenset((name, os.environ.get(name)) for name in _ADDRESS_VARIABLES)
        return slot_for((self.name, frozenset(self._secrets.items()), variables))


class _Database(peewee.PostgresqlDatabase):
    """Connecting borrows from a session's pool, and closing gives back."""

    session: Session

    def __init__(self, enter_session: Callable[[], Session]) -> None:
        super().__init__("pooled", thread_safe=False, prefer_psycopg3=True)
        self._enter_session = enter_session

    def _connect(self) -> psycopg.Connection:
        self.session = self._enter_session()
        try:
            return self.session.pool.getconn()
        except BaseException:
            self.session.leave()
            raise

    def _close(self, conn: psycopg.Connection) -> None:
        try:
            self.session.pool.putconn(conn)
        finally:
            self.session.leave()


class PostgresConnection(Connection):
    """It has a connection of the pool only within a `with` block."""

    driver_error = psycopg.Error
    hold: PostgresHold | None

    def __init__(self, server: PostgresServer) -> None:
        self.name, self._server = server.name, server
        self.database = _Database(self._enter_session)

    def lock(self, run_id: str) -> bool:
        if not self.hold:
            try:
                self._lock(run_id)
            except psycopg.OperationalError:  # the session had died unnoticed, and the next is new
                self.database.close()
                self._lock(run_id)
        return bool(self.hold)

    def held(self, run_ids: Collection[str]) -> set[str]:
        names = {self._number(run_id): run_id for run_id in run_ids}
        return {names[number] for _, number in self.execute(_HOLDERS, list(names))} if names else set()

    def interrupt(self, run_id: str) -> bool:
        query = f"SELECT pg_notify('{CHANNEL}' || pid, number::text) FROM ({_HOLDERS}) AS holders"
        return bool(self.execute(query, [self._number(run_id)]).fetchall())

    def execute(self, statement: str, *parameters: object) -> Any:
        """Idle connections die unnoticed. What comes first on one only reads or begins, so it can be sent again."""
        for _ in range(self._server.pool_size + 1 if self.database.is_closed() else 0):
            try:
                return super().execute(statement, *parameters)
            except (psycopg.Error, peewee.OperationalError) as error:
                is_broken = not self.database.is_closed() and self.database.connection().closed
                if not (is_broken or isinstance(getattr(error, "orig", error), PoolClosed)):
                    raise
                self.database.close()
        return super().execute(statement, *parameters)

    def change_then_insert(self, change: Statement, insert: Statement) -> bool:
        """As one statement, which saves each record a round trip."""
        both = f"WITH changed AS ({change[0]} RETURNING 1) {insert[0]} FROM changed"
        return bool(self.execute(both, *change[1:], *insert[1:]).rowcount)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.database.close()
        super().__exit__(kind, error, traceback)

    def create(self, work: Callable[[], object]) -> None:
        def work_alone() -> None:
            self._value("SELECT pg_advisory_xact_lock(?)", _lock_number("new"))
            work()

        try:
            self.write(work_alone, durable=True)
        except (peewee.ProgrammingError, psycopg.ProgrammingError) as error:
            if isinstance(cause := getattr(error, "orig", error), psycopg.errors.InsufficientPrivilege):
                raise self.failure(_NO_NEW_TABLES, cause) from error
            raise

    def write(self, work: Callable[[], T], durable: bool) -> T:
        begin = f"BEGIN; SET LOCAL synchronous_commit = {'on' if durable else 'off'}"
        if not self.hold:
            return self.transact(begin, work)
        try:
            return self.transact(begin, work, _COMMIT_IF_HELD.format(token=self.hold.session.token))
        except psycopg.Error as error:
            if error.sqlstate == _FENCED:
                raise self.hold.lost() from error
            raise

    def read(self, work: Callable[[], T]) -> T:
        return self.transact("BEGIN ISOLATION LEVEL REPEATABLE READ", work)

    def lock_blobs(self, exclusive: bool = False) -> None:
        function = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
        self._value(f"SELECT {function}(?)", _lock_number(f"{self._schema}\n\nblobs"))  # no run's id has a newline

    def tables(self) -> set[str]:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename = ANY(?)"
        return {name for (name,) in self.execute(query, list(table_names()))}

    def diagnose(self, error: BaseException) -> str:
        code = getattr(error, "sqlstate", None) or ""
        return _PROBLEMS.get(code) or _PROBLEMS.get(code[:2], _UNREACHABLE)

    def _lock(self, run_id: str) -> None:
        number, session = self._number(run_id), self._server.enter_session()
        lost = partial(self.failure, _UNREACHABLE, f"this process lost its connection, and with it the run {run_id!r}")
        hold = PostgresHold(run_id, lost, number, session)
        try:
            self.hold = hold if session.lock(hold) else None
        finally:
            if not self.hold:
                session.leave()

    def _enter_session(self) -> Session:
        """A run's writes stay with the session that locked it."""
        if not self.hold:
            return self._server.enter_session()
        if self.hold.session.has_ended or not self.hold.session.enter():  # in a forked child, `enter` could block
            raise self.hold.lost()
        return self.hold.session

    def _number(self, run_id: str) -> int:
        return _lock_number(f"{self._schema}\n{run_id}")

    @cached_property
    def _schema(self) -> object:
        return self._value("SELECT current_schema()")

    def _value(self, query: str, *parameters: object) -> object:
        return self.execute(query, *parameters).fetchone()[0]


def _lock_number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"ferrule\n{name}".encode()).digest()[:8], signed=True)
