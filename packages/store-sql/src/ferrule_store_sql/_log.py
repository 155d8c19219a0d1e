"""One run, held for writing."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ferrule.errors import StoreError
from ferrule.snapshots import CHUNK_BYTES, blob_digest
from ferrule.stores import Record, RunLog
from ferrule_sandbox import SerializationError
from ferrule_store_sql import _large_values, _values
from ferrule_store_sql._blobs import RunBlobs, compress
from ferrule_store_sql._connection import Connection, T
from ferrule_store_sql._listing import RunListing
from ferrule_store_sql._records import Head, RunRecords
from ferrule_store_sql._tables import FORMAT

# What precedes a side effect, or tells a person that the run has ended or waits, must survive a power cut.
DURABLE_KINDS = frozenset({"start", "tape", "decision", "end"})
_BLOB_OVERHEAD = 1000


class SQLLog(RunLog):
    """Owns its connection. Nothing is created, upgraded or changed before the first write.

    `tidy` is called when a log that has written is closed.
    """

    def __init__(self, connection: Connection, run_id: str, start: int, tidy: Callable[[], None]) -> None:
        self._connection, self._run_id = connection, run_id
        self._rows, self._stored_blobs = RunRecords(connection, run_id), RunBlobs(connection, run_id)
        self._listing, self._tidy = RunListing(connection, run_id), tidy
        self._has_appended = False
        self._written_blobs: set[str] = set()
        self._waiting_blobs: dict[str, bytes] = {}  # compressed; a transaction for each small file would be slow
        self._waiting_bytes = 0
        self._mutex, self._process = threading.Lock(), os.getpid()
        self._refusal: str | None = None
        connection.take(run_id)
        self._format = connection.format()
        self._head = self._rows.head() if self._format else Head()
        self.skipped = start if 0 <= start <= self._head.length else 0  # past the end, the caller knows another run
        self.records = self._rows.read(self.skipped) if self._format else []

    def append(self, record: Record) -> None:
        try:
            text, blobs = _large_values.split(_values.encode(record.kind, record.data))
        except SerializationError as error:
            raise StoreError(
                f"A {record.kind!r} record of the run {self._run_id!r} cannot be stored. {error}"
            ) from error
        new_blobs = blobs and self._compress_new(blobs)
        with self._mutex:
            try:
                self._head = self._write(partial(self._add, record, text), new_blobs, record.kind in DURABLE_KINDS)
            except StoreError as error:
                self._refusal = error.message  # a record after a lost one would tell a false story
                raise
            self._has_appended = True

    def put_blob(self, digest: str, data: bytes) -> None:
        if len(data) > CHUNK_BYTES:
            raise StoreError(f"A blob holds at most {CHUNK_BYTES:,} bytes, not {len(data):,}: cut it into chunks.")
        if digest != blob_digest(data):  # it would take the place of another run's
            raise StoreError(f"{digest!r:.80} is not the digest of this blob: use `ferrule.snapshots.blob_digest`.")
        if not self._head.length:
            raise StoreError(f"The run {self._run_id!r} does not exist yet: append a record before any blob.")
        new_blobs = self._compress_new({digest: data})
        with self._mutex:
            self._check_usable()
            self._waiting_blobs |= new_blobs
            self._waiting_bytes += len(data) + _BLOB_OVERHEAD
            if self._waiting_bytes >= CHUNK_BYTES:
                self._write_waiting()

    def has_blob(self, digest: str) -> bool:
        with self._mutex, self._connection:
            self._check_usable()
            is_new = digest in self._written_blobs or digest in self._waiting_blobs
            return is_new or (self._format == FORMAT and digest in self._stored_blobs)

    def get_blob(self, digest: str) -> bytes:
        with self._mutex, self._connection:
            self._check_usable()
            if digest in self._waiting_blobs:
                self._write_waiting()
            return self._stored_blobs[digest] if self._format == FORMAT else super().get_blob(digest)

    def digest(self, value: Any) -> str:
        return _values.digest(value)

    def watch(self, stop: Callable[[BaseException], object]) -> None:
        if hold := self._connection.hold:
            hold.watch(stop)

    def close(self) -> None:
        with self._mutex, self._connection:
            has_written = False
            try:
                if self._process == os.getpid() and (self._waiting_blobs or self._has_appended):
                    # No record names the blobs that wait, and a run that is not settled is only slower to list.
                    with suppress(StoreError):
                        self._write(self._settle, {}, durable=False)
                        has_written = True
            finally:
                self._refusal = f"The run {self._run_id!r} has been closed: open it again to use it."
                self._connection.close()
        if has_written:
            self._tidy()

    def _add(self, record: Record, text: str) -> Head:
        head = self._rows.append(self._head, record, text)
        if not self._head.length:
            self._listing.add(record.data)
        elif not self._has_appended:
            self._listing.unsettle()
        return head

    def _settle(self) -> None:
        self._rows.check_still_at(self._head)
        self._listing.settle(self._head)

    def _write_waiting(self) -> None:
        self._write(partial(self._rows.check_still_at, self._head), {}, durable=False)

    def _compress_new(self, blobs: Mapping[str, bytes]) -> dict[str, bytes]:
        return {digest: compress(data) for digest, data in blobs.items() if digest not in self._written_blobs}

    def _write(self, work: Callable[[], T], blobs: Mapping[str, bytes], durable: bool) -> T:
        """A transaction that adds these blobs too, and those that are waiting."""
        self._check_usable()
        with self._connection as connection:
            if self._format != FORMAT:
                connection.create_or_upgrade()
                connection.take(self._run_id)
                self._format = FORMAT
            if not (blobs or self._waiting_blobs):
                return connection.write(work, durable)
            blobs = {**self._waiting_blobs, **blobs}
            result = connection.write(partial(self._after_blobs, blobs, work), durable)
        self._written_blobs.update(blobs)
        self._waiting_blobs, self._waiting_bytes = {}, 0
        return result

    def _after_blobs(self, blobs: Mapping[str, bytes], work: Callable[[], T]) -> T:
        self._connection.lock_blobs()
        self._stored_blobs.add(blobs, self._head.length)
        return work()

    def _check_usable(self) -> None:
        if self._refusal:
            raise StoreError(self._refusal)
        if (hold := self._connection.hold) and hold.is_lost:
            raise hold.lost()
