"""The part of the store suite for blobs, and for the copies and partial logs that must keep them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest

from ferrule.errors import StoreError
from ferrule.snapshots import CHUNK_BYTES, blob_digest
from ferrule.stores import Record, RunStore
from ferrule_conformance.stores._samples import VALUES, Connect, task, write


def _put(store: RunStore, run_id: str, *blobs: bytes) -> list[str]:
    """Add blobs to a run, and then a record, as a step does."""
    with closing(store.open(run_id)) as log:
        if not log.records:
            log.append(task())
        for data in blobs:
            log.put_blob(blob_digest(data), data)
        log.append(Record("step", "1", {}))
    return list(map(blob_digest, blobs))


class BlobTests:
    def test_blobs_come_back_while_the_run_is_held_and_afterwards(self, connect: Connect) -> None:
        blobs = [b"", b"\0\xff'", Random(0).randbytes(CHUNK_BYTES), b""]
        digests = list(map(blob_digest, blobs))
        with closing(connect().open("r")) as log, ThreadPoolExecutor(4) as pool:
            log.append(task())
            assert not any(map(log.has_blob, digests))
            list(pool.map(log.put_blob, digests, blobs))
            assert all(map(log.has_blob, digests))
            assert list(map(log.get_blob, digests)) == blobs
            log.append(Record("step", "1", {}))
            assert list(pool.map(connect().blob_reader("r"), digests)) == blobs
        with closing(connect().open("r")) as log:
            assert all(map(log.has_blob, digests))
            assert list(map(log.get_blob, digests)) == blobs

    def test_a_run_has_only_its_own_blobs(self, store: RunStore) -> None:
        [digest] = _put(store, "other", b"private")
        _put(store, "r", b"deleted")
        store.delete("r")
        _put(store, "r")
        with closing(store.open("r")) as log:
            for missing in (digest, blob_digest(b"deleted")):
                assert not log.has_blob(missing)
                for get in (log.get_blob, store.blob_reader("r")):
                    with pytest.raises(StoreError, match=missing):
                        get(missing)

    def test_a_copy_has_the_first_records_and_their_blobs(self, store: RunStore) -> None:
        [early] = _put(store, "r", b"early")
        write(store, "r", Record("result", "2.call1", {"value": VALUES}), Record("end", "2", {"state": "paused"}))
        first = store.read("r")
        [late, _] = _put(store, "r", b"late", b"early")
        whole = store.read("r")
        with closing(store.open("r")):
            store.copy("r", "fork", len(first))
        assert [(run.task, run.state) for run in store.runs() if run.run_id == "fork"] == [("Pay.", "paused")]
        assert store.read("fork") == first
        with closing(store.open("fork")) as log:
            assert (log.has_blob(early), log.has_blob(late)) == (True, False)
            log.append(task("Again."))
        assert store.read("r") == whole
        store.delete("r")
        assert (store.read("fork"), store.blob_reader("fork")(early)) == ([*first, task("Again.")], b"early")

    def test_a_copy_needs_a_run_and_a_new_id(self, store: RunStore) -> None:
        write(store, "r", task())
        write(store, "taken", task("Mine."))
        for run_id, new_id, named in [("missing", "new", "missing"), ("r", "taken", "taken"), ("r", "r", "r")]:
            with pytest.raises(StoreError, match=f"'{named}'"):
                store.copy(run_id, new_id, 1)
        assert {run.run_id: store.read(run.run_id) for run in store.runs()} == {
            "r": [task()],
            "taken": [task("Mine.")],
        }

    @pytest.mark.parametrize("start", [0, 1, 4, 99])
    def test_a_log_may_leave_out_the_records_that_are_known(self, store: RunStore, start: int) -> None:
        [digest] = _put(store, "r", b"file")
        write(store, "r", Record("step", "2", {}), Record("step", "3", {}))
        records = store.read("r")
        with closing(store.open_from("r", start)) as log:
            assert log.skipped <= min(start, len(records))
            assert (list(log.records), log.get_blob(digest)) == (records[log.skipped :], b"file")
            with pytest.raises(StoreError, match="'r'"):
                store.open_from("r", start)
            log.append(task("Again."))
        assert store.read("r") == [*records, task("Again.")]
