"""What the store needs from a database, beyond the SQL that both kinds understand."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, Self, TypeVar

import peewee

from ferrule.errors import RunBusy, StoreError
from ferrule.utils import printable
from ferrule_store_sql._hold import Hold
from ferrule_store_sql._tables import ADDED_TO_RUNS, FORMAT, TABLES, table_names

T = TypeVar("T")
Statement = tuple[str, *tuple[object, ...]]
"""Its text, then its parameters."""

BUSY_SECONDS = 10

DAMAGED = "is damaged ({reason}): restore it from a backup, or use a new store"
FULL = "cannot be written ({reason}): free some space, then resume the run"
LOCKED = "is locked by another program ({reason}): let that finish, then try again"
FORBIDDEN = "cannot be opened or written ({reason}): check its address and its permissions"
FOREIGN = "is not a Ferrule store ({reason}): check the URL, or name a new file"


class Connection(ABC):
    """The database, for one thread at a time and within a `with` block, which turns its failures into `StoreError`.

    It can hold one run.
    """

    name: str
    database: Any  # a `peewee.Database`, whose stubs leave out the types of most methods
    driver_error: type[Exception]
    hold: Hold | None = None

    @abstractmethod
    def lock(self, run_id: str) -> bool:
        """Hold a run until `close` or the death of this process. False if someone else holds it."""

    @abstractmethod
    def held(self, run_ids: Collection[str]) -> set[str]:
        """Those that any process holds."""

    @abstractmethod
    def interrupt(self, run_id: str) -> bool:
        """Tell the run's holder to stop. False if it has none."""

    @abstractmethod
    def create(self, work: Callable[[], object]) -> None:
        """Do this in a transaction in which tables can be made, while others who would make them wait."""

    @abstractmethod
    def write(self, work: Callable[[], T], durable: bool) -> T:
        """Do this in a transaction. A durable one, and all before it, are on the disk when it ends."""

    @abstractmethod
    def read(self, work: Callable[[], T]) -> T:
        """Do this in a transaction that sees the store as it was at one moment."""

    @abstractmethod
    def lock_blobs(self, exclusive: bool = False) -> None:
        """Until this transaction ends. Whoever adds or shares blobs must not overlap with one who frees them."""

    @abstractmethod
    def tables(self) -> set[str]:
        """The names of the tables that could be Ferrule's, found without creating anything."""

    @abstractmethod
    def diagnose(self, error: BaseException) -> str:
        """The rest of a sentence about the store, with a place for the driver's `reason`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and isinstance(error, (peewee.PeeweeException, OSError, self.driver_error)):
            cause = error
            while hasattr(cause, "orig"):  # peewee wraps twice what fails while a query connects
                cause = cause.orig
            raise self.failure(self.diagnose(cause), cause) from error

    def close(self) -> None:
        try:
            self.database.close()
        finally:
            hold, self.hold = self.hold, None
            if hold:
                hold.release()

    def execute(self, statement: str, *parameters: object) -> Any:
        """Gives the driver's cursor, whose rows must all be fetched. The statement has a "?" for each parameter."""
        return self.database.connection().execute(statement.replace("?", self.database.param), parameters)

    def change_then_insert(self, change: Statement, insert: Statement) -> bool:
        """False, with nothing inserted, if no row was changed. `insert` is an INSERT ... SELECT with no FROM."""
        return bool(self.execute(*change).rowcount and self.execute(*insert).rowcount)

    def take(self, run_id: str) -> None:
        if not self.lock(run_id):
            raise RunBusy(
                f"The run {run_id!r} is locked, because another process or thread is running it: "
                "wait until that stops, or end it."
            )

    def format(self) -> int:
        """0 if a store could be made here. Raises `StoreError` if what is here cannot be used."""
        if not (tables := self.tables()):
            return 0
        if "ferrule_format" not in tables:
            raise self.failure(FOREIGN, "it has other tables, and no format number")
        [(version,)] = self.execute("SELECT MAX(version) FROM ferrule_format").fetchall()
        if isinstance(version, int) and version > FORMAT:
            raise self.failure("has {reason}: upgrade Ferrule", f"the newer format {version}, not {FORMAT}")
        if version not in range(1, FORMAT + 1):
            raise self.failure(DAMAGED, "its format number is missing")
        needed = table_names(version)
        if not (needed <= tables or needed <= self.tables()):  # another process may have upgraded it just now
            raise self.failure(DAMAGED, "a table is missing")
        return int(version)

    def create_or_upgrade(self) -> None:
        """In one transaction, which only adds tables and a column: a record of format 1 is one of format 2."""

        def add_tables() -> None:
            if (version := self.format()) < FORMAT:
                for table in (table for table, since in TABLES.items() if since > version):
                    peewee.SchemaManager(table, self.database).create_all(safe=False)
                for statement in ADDED_TO_RUNS:
                    self.execute(statement)
                self.execute("DELETE FROM ferrule_format")
                self.execute("INSERT INTO ferrule_format (version) VALUES (?)", FORMAT)

        self.create(add_tables)

    def failure(self, problem: str, reason: Any) -> StoreError:
        reason = printable(" ".join(str(reason).split()))[:300]
        return StoreError(f"The store {self.name} {problem.format(reason=reason)}.")

    def transact(self, begin: str, work: Callable[[], T], commit: str = "COMMIT") -> T:
        """A full disk or a lost connection ends the transaction itself, and that error is the one to report."""
        try:
            self.execute(begin)
            result = work()
            self.execute(commit)
            return result
        except BaseException:
            if not self.database.is_closed():
                with suppress(self.driver_error):
                    self.database.connection().rollback()
            raise
