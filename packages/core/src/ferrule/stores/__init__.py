"""The contract between a run and the place where it is stored.

A stored run is a list of records that only grows. docs/stored-runs.md describes each kind.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from ferrule.errors import ConfigurationError, RunBusy, RunNotFound, StoreError
from ferrule.registry import Registry
from ferrule.registry._catalog import lazy_attributes
from ferrule.stores._reading import StoredRun
from ferrule.stores._records import EndRecord, RecordData, ResultRecord, StepRecord

__all__ = [
    "EndRecord",
    "Record",
    "RecordData",
    "ResultRecord",
    "RunLog",
    "RunStore",
    "RunSummary",
    "StepRecord",
    "StoredRun",
    "Unstored",
    "open_store",
    "store_from_environment",
]
__getattr__ = lazy_attributes(__name__)


@dataclass
class Record:
    """One entry in the journal of a stored run.

    `key` is the record's place in the run. That of a sub-agent's record starts with its call's key and a slash.
    """

    kind: str
    key: str
    data: dict[str, Any]
    time: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Unstored:
    """Stands in a record for a value that could not be stored, such as a connection.

    `methods` lets code that used the value be replayed. `text` is what a model was shown of it, if it holds only data.
    This class's module and name are written into records and digests, so it cannot move.
    """

    type_name: str
    methods: tuple[str, ...] = field(default=(), compare=False, repr=False)
    text: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        return self.text or f"<{self.type_name}, which did not survive the restart>"


@dataclass
class RunSummary:
    """One row in a store's list of runs.

    `task` and `metadata` are the first task's. `state` is as in `StoredRun`. `cursor` is for `runs(after=)`.
    """

    run_id: str
    task: str
    state: str
    started: float
    updated: float
    metadata: dict[str, Any] = field(default_factory=dict)
    cursor: str = field(default="", compare=False, repr=False)


class RunLog:
    """One run's journal, locked for writing by one process or thread. Several threads may call it."""

    records: Sequence[Record]
    """Those that were there when it was opened, after the first `skipped`."""
    skipped = 0

    def append(self, record: Record) -> None:
        """Return once the record would survive a crash. The first one creates the run. Raises `StoreError`."""
        raise NotImplementedError

    def digest(self, value: Any) -> str:
        """A hash that is the same for equal values, in any process and any release."""
        raise NotImplementedError

    def close(self) -> None:
        """Unlock the run. The lock must also be released when the process dies."""
        raise NotImplementedError

    def watch(self, stop: Callable[[BaseException], object]) -> None:
        """Until `close`, call `stop` from any thread if `RunStore.interrupt` names the run, or its lock is lost."""

    # A store that has no place for blobs keeps them among the run's records.

    def put_blob(self, digest: str, data: bytes) -> None:
        """Keep these bytes for as long as the run, which exists by now. They survive whatever a later record does."""
        self.append(Record("blob", digest, {"data": data}))
        self._blobs[digest] = data

    def has_blob(self, digest: str) -> bool:
        """Whether this run, and not just any, has that blob."""
        return digest in self._blobs

    def get_blob(self, digest: str) -> bytes:
        """Raises `StoreError` if it is missing or damaged."""
        return _found(self._blobs, digest)

    @cached_property
    def _blobs(self) -> dict[str, bytes]:
        return _blobs_among(self.records)


class RunStore:
    """The base class of stores, which make runs durable.

    Every failure is a `StoreError`, and reading never executes anything that was stored.
    """

    def open(self, run_id: str) -> RunLog:
        """Lock a run, which need not exist yet. Fails at once if another process has locked it.

        While the store itself does not exist, all but one of those that open it may be refused at their first record.
        """
        raise NotImplementedError

    def open_from(self, run_id: str, start: int) -> RunLog:
        """As `open`, for a caller that knows the records before `start`. The log may leave those out."""
        return self.open(run_id)

    def read(self, run_id: str) -> list[Record]:
        """A run's records, even while it is running. An unknown id is an error."""
        raise NotImplementedError

    def runs(
        self,
        *,
        state: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[RunSummary]:
        """The runs, the latest to change first. A store that takes no arguments here still serves agents.

        Args:
            metadata: Entries that a run's must have.
            after: The `cursor` of the last run on the page before.
        """
        raise NotImplementedError

    def interrupt(self, run_id: str) -> bool:
        """Have whichever process holds the run stop it. Returns whether one held it."""
        raise StoreError(f"{type(self).__name__} cannot reach a run in another process: interrupt it where it runs.")

    def delete(self, run_id: str) -> None:
        """Delete a run that is not locked. An unknown id is an error."""
        raise NotImplementedError

    def close(self) -> None:
        """Release connections."""

    # These have defaults that read more than they need.

    def read_from(self, run_id: str, start: int) -> list[Record]:
        """As `read`, from the index `start` on, for following a run."""
        return self.read(run_id)[start:]

    def summary(self, run_id: str) -> RunSummary:
        if found := next((each for each in self.runs() if each.run_id == run_id), None):
            return found
        raise RunNotFound(f"The run {run_id!r} is not in this store: check the id and the store.")

    def held(self, run_ids: Iterable[str]) -> set[str]:
        """Return those of the runs that some process has locked."""
        held = set()
        for run_id in run_ids:
            try:
                self.open(run_id).close()
            except RunBusy:
                held.add(run_id)
        return held

    def delete_if_older(self, run_id: str, time: float) -> bool:
        """Remove a run unless it has changed since then."""
        if is_older := self.read(run_id)[-1].time < time:
            self.delete(run_id)
        return is_older

    def blob_reader(self, run_id: str) -> Callable[[str], bytes]:
        """A function that reads a run's blobs by their digests, even while it is running."""
        return partial(_found, _blobs_among(self.read(run_id)))

    def copy(self, run_id: str, new_id: str, length: int) -> None:
        """Make a new run of another's first `length` records, and the blobs that those use."""
        records = self.read(run_id)[:length]
        with closing(self.open(new_id)) as log:
            if log.records:
                raise StoreError(f"The run {new_id!r} already exists: choose another id.")
            for record in records:
                log.append(record)

    def load(self, run_id: str) -> StoredRun:
        return StoredRun(run_id, self.read(run_id))


def open_store(store: RunStore | str) -> RunStore:
    """The store for a URL, from the plugin that offers its scheme."""
    if isinstance(store, RunStore):
        return store
    if not isinstance(store, str) or "://" not in store:
        raise ConfigurationError('A store is a URL, such as "sqlite:///runs.db" or "postgresql://host/database".')
    opened: RunStore = Registry("store").create(store.partition(":")[0].partition("+")[0], store)
    return opened


def store_from_environment() -> str | None:
    """The URL in `FERRULE_STORE`, which commands and config files use. An agent built in Python does not."""
    return os.environ.get("FERRULE_STORE", "").strip() or None


def _blobs_among(records: Iterable[Record]) -> dict[str, bytes]:
    return {record.key: record.data["data"] for record in records if record.kind == "blob"}


def _found(blobs: dict[str, bytes], digest: str) -> bytes:
    if digest not in blobs:
        raise StoreError(f"The blob {digest} is missing from the store: restore it from a backup.")
    return blobs[digest]
