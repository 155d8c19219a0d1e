"""How fast a store takes, forks, gives back and frees blobs, and what opening a long run at its end costs.

    python benchmarks/store_blobs.py [STORE_URL]

Without a URL the store is a SQLite file in a temporary folder (see TMPDIR).
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from random import Random
from statistics import median

from ferrule.snapshots import CHUNK_BYTES, blob_digest
from ferrule.stores import Record, RunStore, open_store

LOADS = {"50 random blobs of 4 MB": (50, CHUNK_BYTES), "5,000 random blobs of 2 kB": (5000, 2048)}
RECORDS = (100, 10_000)


@contextmanager
def timed(seconds: list[float]) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - started)


def blob_seconds(store: RunStore, count: int, size: int) -> list[float]:
    blobs = {blob_digest(data): data for data in map(Random(0).randbytes, [size] * count)}
    run_id, fork_id = (f"benchmark-{os.urandom(4).hex()}" for _ in range(2))
    seconds: list[float] = []
    with closing(store.open(run_id)) as log:
        log.append(Record("task", "0", {"task": "Keep these."}))
        with timed(seconds):
            for digest, data in blobs.items():
                log.put_blob(digest, data)
            log.append(Record("end", "1", {"state": "success"}))
    with timed(seconds):
        store.copy(run_id, fork_id, 2)
    with timed(seconds):
        assert list(map(store.blob_reader(fork_id), blobs)) == list(blobs.values())
    with timed(seconds):
        store.delete(run_id)
        store.delete(fork_id)
    return seconds


def opening_seconds(store: RunStore, length: int) -> float:
    run_id = f"benchmark-{os.urandom(4).hex()}"
    with closing(store.open(run_id)) as log:
        for number in range(length):
            log.append(Record("step", str(number), {"text": "x" * 1000}))
    seconds: list[float] = []
    for _ in range(25):
        with timed(seconds):
            store.open_from(run_id, length).close()
    store.delete(run_id)
    return median(seconds)


def main(store: RunStore) -> None:
    print("| Load | Write | Fork | Read | Delete both |\n|---|---|---|---|---|")
    for name, load in LOADS.items():
        print(f"| {name} |", *(f"{seconds:.3f} s |" for seconds in blob_seconds(store, *load)))
    for length in RECORDS:
        print(f"Opening after {length:,} records: {opening_seconds(store, length) * 1000:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(open_store(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/runs.db"))
