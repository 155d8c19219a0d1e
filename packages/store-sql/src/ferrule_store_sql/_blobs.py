"""Byte strings that are kept once, by their digests, for as long as any run has them."""

import sys
from collections.abc import Mapping

from ferrule.errors import StoreError
from ferrule.snapshots import CHUNK_BYTES, blob_digest
from ferrule_store_sql._connection import DAMAGED, Connection

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FREED_AT_ONCE = 16  # other writers wait meanwhile, and SQLite needs as much free disk as it erases

# Storing a blob again repairs a damaged copy, which would otherwise spoil every later run that shares it.
_ADD_BLOB = (
    "INSERT INTO ferrule_blobs (digest, data) VALUES (?, ?) "
    "ON CONFLICT (digest) DO UPDATE SET data = excluded.data WHERE ferrule_blobs.data <> excluded.data"
)
_ADD_USE = "INSERT INTO ferrule_run_blobs (run_id, digest, sequence) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_HAS = "SELECT 1 FROM ferrule_run_blobs JOIN ferrule_blobs USING (digest) WHERE run_id = ? AND digest = ?"
_GET = "SELECT data FROM ferrule_run_blobs LEFT JOIN ferrule_blobs USING (digest) WHERE run_id = ? AND digest = ?"
_SHARE = (
    "INSERT INTO ferrule_run_blobs (run_id, digest, sequence) "
    "SELECT ?, digest, sequence FROM ferrule_run_blobs WHERE run_id = ? AND sequence < ?"
)
_RELEASE = (
    "INSERT INTO ferrule_released_blobs (digest) "
    "SELECT digest FROM ferrule_run_blobs WHERE run_id = ? ON CONFLICT DO NOTHING"
)
_FREE = "DELETE FROM ferrule_blobs WHERE digest = ? AND NOT EXISTS (SELECT 1 FROM ferrule_run_blobs WHERE digest = ?)"


def compress(data: bytes) -> bytes:
    return zstd.compress(data, level=1)


class RunBlobs:
    """One run's blobs. The methods that write are parts of the caller's transaction."""

    def __init__(self, connection: Connection, run_id: str) -> None:
        self._connection, self._run_id = connection, run_id

    def __contains__(self, digest: str) -> bool:
        return bool(self._connection.execute(_HAS, self._run_id, digest).fetchall())

    def __getitem__(self, digest: str) -> bytes:
        if (data := self.get(digest)) is None:
            raise self._damaged(digest)
        return data

    def get(self, digest: str) -> bytes | None:
        """None if the run never had it."""
        if not (rows := self._connection.execute(_GET, self._run_id, digest).fetchall()):
            return None
        try:
            data = zstd.ZstdDecompressor().decompress(rows[0][0], CHUNK_BYTES)
        except (zstd.ZstdError, TypeError):
            data = None
        if data is None or blob_digest(data) != digest:
            raise self._damaged(digest)
        return data

    def add(self, compressed: Mapping[str, bytes], sequence: int) -> None:
        """`sequence` is that of the run's next record. The caller has locked the blobs."""
        for digest in sorted(compressed):  # in one order, so that two writers cannot wait for each other
            self._connection.execute(_ADD_BLOB, digest, compressed[digest])
            self._connection.execute(_ADD_USE, self._run_id, digest, sequence)

    def share(self, other_id: str, length: int) -> None:
        """Give another run those that came before the end of this one's first `length` records."""
        self._connection.execute(_SHARE, other_id, self._run_id, length)

    def release(self) -> None:
        """Leave them all to `free_released`. The caller has locked the blobs for itself."""
        self._connection.execute(_RELEASE, self._run_id)
        self._connection.execute("DELETE FROM ferrule_run_blobs WHERE run_id = ?", self._run_id)

    def _damaged(self, digest: str) -> StoreError:
        return self._connection.failure(DAMAGED, f"the blob {digest} of the run {self._run_id!r} is changed or missing")


def free_released(connection: Connection) -> None:
    """Delete the released blobs that no run has, also those left by a process that died at this."""

    def free_batch() -> int:
        connection.lock_blobs(exclusive=True)
        batch = connection.execute("SELECT digest FROM ferrule_released_blobs LIMIT ?", _FREED_AT_ONCE).fetchall()
        for (digest,) in batch:
            connection.execute(_FREE, digest, digest)
            connection.execute("DELETE FROM ferrule_released_blobs WHERE digest = ?", digest)
        return len(batch)

    while connection.write(free_batch, durable=False) == _FREED_AT_ONCE:
        pass
