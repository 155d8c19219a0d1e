"""What the store needs from a database, beyond the SQL that both kinds understand."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import peewee

from ferrule.errors import RunBusy, StoreError
from ferrule.utils import printable
from ferrule_store_sql._hold import Hold
from ferrule_store_sql._tables import ADDED_TO_RUNS, FORMAT, TABLES, table_names

BUSY_SECONDS = 10

DAMAGED = "is damaged ({reason}): restore it from a backup, or use a new store"
FULL = "cannot be written ({reason}): free some space, then resume the run"
LOCKED = "is locked by another program ({reason}): let that finish, then try again"
FORBIDDEN = "cannot be opened or written ({reason}): check its address and its permissions"
FOREIGN = "is not a Ferrule store ({reason}): check the URL, or name a new file"


class Connection(ABC):
    """The database, for one thread at a time and within `in_use`. It can hold one run."""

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
    def creating(self) -> AbstractContextManager[object]:
        """A transaction in which tables can be made, while others who would make them wait."""

    @abstractmethod
    def writing(self, durable: bool) -> AbstractContextManager[object]:
        """A transaction. A durable one, and all before it, are on the disk when it ends."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[object]:
        """A transaction that sees the store as it was at one moment."""

    @abstractmethod
    def lock_blobs(self, exclusive: bool = False) -> None:
        """Until this transaction ends. Whoever adds or shares blobs must not overlap with one who frees them."""

    @abstractmethod
    def tables(self) -> set[str]:
        """The names of the tables that could be Ferrule's, found without creating anything."""

    @abstractmethod
    def diagnose(self, error: BaseException) -> str:
        """The rest of a sentence about the store, with a place for the driver's `reason`."""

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

    def take(self, run_id: str) -> None:
        if not self.lock(run_id):
            raise RunBusy(
                f"The run {run_id!r} is locked, because another process or thread is driving it: "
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
        with self.creating():
            if (version := self.format()) < FORMAT:
                for table in (table for table, since in TABLES.items() if since > version):
                    peewee.SchemaManager(table, self.database).create_all(safe=False)
                for statement in ADDED_TO_RUNS:
                    self.execute(statement)
                self.execute("DELETE FROM ferrule_format")
                self.execute("INSERT INTO ferrule_format (version) VALUES (?)", FORMAT)

    def failure(self, problem: str, reason: Any) -> StoreError:
        reason = printable(" ".join(str(reason).split()))[:300]
        return StoreError(f"The store {self.name} {problem.format(reason=reason)}.")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Turn each failure of the database into a `StoreError`."""
        try:
            yield
        except (peewee.PeeweeException, OSError, self.driver_error) as error:
            cause = getattr(error, "orig", error)
            raise self.failure(self.diagnose(cause), cause) from error

    @contextmanager
    def transaction(self, begin: str = "BEGIN", commit: str = "COMMIT") -> Iterator[None]:
        """A full disk or a lost connection ends the transaction itself, and that error is the one to report."""
        try:
            self.execute(begin)
            yield
            self.execute(commit)
        except BaseException:
            if not self.database.is_closed():
                with suppress(self.driver_error):
                    self.database.connection().rollback()
            raise
