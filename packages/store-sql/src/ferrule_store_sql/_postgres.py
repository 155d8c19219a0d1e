"""A store in a PostgreSQL database, which may hold other tables too."""

import hashlib
import os
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import peewee

from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.utils import is_secret_name
from ferrule_store_sql._connection import BUSY_SECONDS, DAMAGED, FORBIDDEN, FULL, LOCKED, Connection
from ferrule_store_sql._tables import table_names

try:
    import psycopg
except ImportError as error:
    raise MissingPluginError('A PostgreSQL store needs its driver: install the extra "ferrule[postgres]".') from error

# The server notices within a minute that a holder's machine is gone, and frees its run.
_SETTINGS = (
    f"SET lock_timeout = '{BUSY_SECONDS}s'; SET default_transaction_isolation = 'read committed'; "
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"
)
_UNREACHABLE = "cannot be reached ({reason}): check the server, the URL and the password, then resume the run"
_NO_NEW_TABLES = "needs new tables ({reason}): check its permissions, or store one run as a role that may create tables"
# By SQLSTATE, or its first two characters.
_PROBLEMS = {"53100": FULL, "55P03": LOCKED, "42501": FORBIDDEN, "25006": FORBIDDEN, "3F": FORBIDDEN}
_PROBLEMS |= dict.fromkeys(["22", "42", "XX"], DAMAGED)

_open_connections: "weakref.WeakSet[PostgresConnection]" = weakref.WeakSet()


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
        self._defaults = {} if "connect_timeout" in dict(options) else {"connect_timeout": str(BUSY_SECONDS)}

    def connect(self) -> "PostgresConnection":
        return PostgresConnection(self.name, self._defaults | self._secrets)


class _Database(peewee.PostgresqlDatabase):
    def _initialize_connection(self, conn: psycopg.Connection) -> None:
        conn.execute(_SETTINGS)


class PostgresConnection(Connection):
    driver_error = psycopg.Error

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.name = url
        self.database = _Database(url, thread_safe=False, prefer_psycopg3=True, encoding="utf8", **options)
        self._locked = False
        self._durable: bool | None = None
        _open_connections.add(self)

    def lock(self, run_id: str) -> bool:
        if not self._locked:
            number = _lock_number(f"{self._schema}\n{run_id}")
            self._locked = bool(self._value("SELECT pg_try_advisory_lock(%s)", number))
        return self._locked

    @contextmanager
    def creating(self) -> Iterator[None]:
        with self.writing(durable=True):
            self._value("SELECT pg_advisory_xact_lock(%s)", _lock_number("new"))
            try:
                yield
            except peewee.ProgrammingError as error:
                if isinstance(cause := getattr(error, "orig", None), psycopg.errors.InsufficientPrivilege):
                    raise self.failure(_NO_NEW_TABLES, cause) from error
                raise

    @contextmanager
    def writing(self, durable: bool) -> Iterator[None]:
        if durable != self._durable:
            self.database.execute_sql(f"SET synchronous_commit = {'on' if durable else 'off'}")
            self._durable = durable
        with self.transaction():
            yield

    def reading(self) -> AbstractContextManager[None]:
        return self.transaction("BEGIN ISOLATION LEVEL REPEATABLE READ")

    def lock_blobs(self, exclusive: bool = False) -> None:
        function = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
        self._value(f"SELECT {function}(%s)", _lock_number(f"{self._schema}\n\nblobs"))  # no run's id has a newline

    def tables(self) -> set[str]:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename = ANY(%s)"
        return {name for (name,) in self.database.execute_sql(query, [list(table_names())])}

    def diagnose(self, error: BaseException) -> str:
        code = getattr(error, "sqlstate", None) or ""
        return _PROBLEMS.get(code) or _PROBLEMS.get(code[:2], _UNREACHABLE)

    def close(self) -> None:
        _open_connections.discard(self)
        if self._locked:  # the server would do it too, but only some time after `close` has returned
            with suppress(peewee.PeeweeException, psycopg.Error):
                self._value("SELECT pg_advisory_unlock_all()")
        super().close()

    @cached_property
    def _schema(self) -> object:
        return self._value("SELECT current_schema()")

    def _value(self, query: str, *parameters: object) -> object:
        return self.database.execute_sql(query, parameters).fetchone()[0]


def _lock_number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"ferrule\n{name}".encode()).digest()[:8], signed=True)


def _drop_inherited_sockets() -> None:
    """A forked child that kept a socket open would keep its dead parent's run locked."""
    for connection in _open_connections:
        if not connection.database.is_closed():
            with suppress(psycopg.Error), open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), connection.database.connection().fileno(), inheritable=False)
    _open_connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited_sockets)
