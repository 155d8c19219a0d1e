"""A run that a worker has opened in the store before the agent does, so that it can look at it undisturbed."""

from collections.abc import Callable, Iterable
from typing import Any

from ferrule.flow import CancelToken
from ferrule.stores import EndRecord, Record, RunLog, RunStore, RunSummary


def last_end(log: RunLog) -> tuple[str, EndRecord] | None:
    """The record with which the run ended or paused, and its key; None if it has not."""
    last = next((record for record in reversed(log.records) if record.kind != "blob"), None)
    has_ended = last and last.kind == EndRecord.kind and "/" not in last.key
    return (last.key, EndRecord.load(last.data)) if last and has_ended else None


def give_up_requests(log: RunLog) -> bool:
    """End a paused run as an interrupt would, so that it takes another task. Returns whether it was paused."""
    key, end = last_end(log) or ("", None)
    if not (end and end.state == "paused"):
        return False
    log.append(Record(EndRecord.kind, key, EndRecord("interrupted", end.seconds, error="It was cancelled.").dump()))
    return True


class HeldLog(RunLog):
    """
    Attributes:
        stop: Set when the run is interrupted, or the hold on it is lost.
        before_append: Gets each record before it is written.
    """

    def __init__(self, log: RunLog) -> None:
        self._log, self.records = log, log.records
        self.has_records = bool(log.records)
        self.before_append: Callable[[Record], object] = lambda record: None
        self.stop = CancelToken()
        log.watch(self.stop.set)

    def append(self, record: Record) -> None:
        self.before_append(record)
        self._log.append(record)
        self.has_records = True

    def watch(self, stop: Callable[[BaseException], object]) -> None:
        self.stop.listen(lambda: self.stop.error and stop(self.stop.error))

    def digest(self, value: Any) -> str:
        return self._log.digest(value)

    def put_blob(self, digest: str, data: bytes) -> None:
        self._log.put_blob(digest, data)

    def has_blob(self, digest: str) -> bool:
        return self._log.has_blob(digest)

    def get_blob(self, digest: str) -> bytes:
        return self._log.get_blob(digest)

    def close(self) -> None:
        """The worker lets go of it, with `release`."""

    def release(self) -> None:
        self._log.close()


class HoldingStore(RunStore):
    """Gives the agent the `logs` that a worker holds. All else is the real store's."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self.logs: dict[str, HeldLog] = {}

    def open(self, run_id: str) -> RunLog:
        return self.logs.get(run_id) or self._store.open(run_id)

    def read(self, run_id: str) -> list[Record]:
        return self._store.read(run_id)

    def runs(self, **filters: Any) -> list[RunSummary]:
        return self._store.runs(**filters)

    def held(self, run_ids: Iterable[str]) -> set[str]:
        return self._store.held(run_ids)

    def interrupt(self, run_id: str) -> bool:
        return self._store.interrupt(run_id)

    def delete(self, run_id: str) -> None:
        self._store.delete(run_id)

    def blob_reader(self, run_id: str) -> Callable[[str], bytes]:
        return self._store.blob_reader(run_id)

    def copy(self, run_id: str, new_id: str, length: int) -> None:
        self._store.copy(run_id, new_id, length)
