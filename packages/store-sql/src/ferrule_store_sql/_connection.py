"""What the store needs from a database, beyond the SQL that both kinds understand."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import peewee

from ferrule.errors import StoreError
from ferrule.utils import printable
from ferrule_store_sql._tables import FORMAT, TABLES, FormatRow

BUSY_SECONDS = 10

DAMAGED = "is damaged ({reason}): restore it from a backup, or use a new store"
FULL = "cannot be written ({reason}): free some space, then resume the run"
LOCKED = "is locked by another program ({reason}): let that finish, then try again"
FORBIDDEN = "cannot be opened or written ({reason}): check its address and its permissions"
FOREIGN = "is not a Ferrule store ({reason}): check the URL, or name a new file"


class Connection(ABC):
    """One connection, for one thread at a time. It connects on first use, and never again after that."""

    name: str
    database: Any  # a `peewee.Database`, whose stubs leave out the types of most methods
    driver_error: type[Exception]

    @abstractmethod
    def lock(self, run_id: str) -> bool:
        """Hold a run until `close` or the death of this process. False if someone else holds it."""

    @abstractmethod
    def creating(self) -> AbstractContextManager[object]:
        """A transaction in which tables can be made, while others who would make them wait."""

    @abstractmethod
    def writing(self, durable: bool) -> AbstractContextManager[object]:
        """A transaction. A durable one, and all before it, are on the disk when it ends."""

    @abstractmethod
    def tables(self) -> set[str]:
        """The names of the tables that could be Ferrule's, found without creating anything."""

    @abstractmethod
    def diagnose(self, error: BaseException) -> str:
        """The rest of a sentence about the store, with a place for the driver's `reason`."""

    def close(self) -> None:
        self.database.close()

    def has_store(self) -> bool:
        """False if a store could be made here. Raises `StoreError` if what is here cannot be used."""
        if not (tables := self.tables()):
            return False
        if "ferrule_format" not in tables:
            raise self.failure(FOREIGN, "it has other tables, and no format number")
        version = FormatRow.select(peewee.fn.MAX(FormatRow.version).coerce(False)).scalar(self.database)
        if isinstance(version, int) and version > FORMAT:
            raise self.failure("has {reason}: upgrade Ferrule", f"the newer format {version}, not {FORMAT}")
        if version != FORMAT or not {table._meta.table_name for table in TABLES} <= tables:
            raise self.failure(DAMAGED, "its format number or a table is missing")
        return True

    def create_store(self) -> None:
        with self.creating():
            if not self.has_store():
                for table in TABLES:
                    peewee.SchemaManager(table, self.database).create_table()
                FormatRow.insert(version=FORMAT).execute(self.database)

    def failure(self, problem: str, reason: Any) -> StoreError:
        reason = printable(" ".join(str(reason).split()))[:300]
        return StoreError(f"The store {self.name} {problem.format(reason=reason)}.")

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn each failure of the database into a `StoreError`."""
        try:
            yield
        except (peewee.PeeweeException, OSError, self.driver_error) as error:
            cause = getattr(error, "orig", error)
            raise self.failure(self.diagnose(cause), cause) from error

    @contextmanager
    def transaction(self, begin: str = "BEGIN") -> Iterator[None]:
        """A full disk or a lost connection ends the transaction itself, and that error is the one to report."""
        self.database.execute_sql(begin)
        try:
            yield
            self.database.execute_sql("COMMIT")
        except BaseException:
            with suppress(self.driver_error):
                self.database.connection().rollback()
            raise
