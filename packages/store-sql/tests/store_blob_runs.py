"""The runs of the fixture "blobs", which pins how blobs and references to them are written."""

from contextlib import closing

from ferrule import SQLStore
from ferrule.snapshots import blob_digest
from ferrule.stores import Record

FILE = b"item,amount\n" * 1000
RECORDS = [
    Record("task", "0", {"task": "Keep these."}, 1.0),
    Record("result", "1.call1", {"value": [*["é" * 1000] * 100, b"\0" * 5000, "x" * (5 << 20)]}, 2.0),
]


def write_runs(url):
    store = SQLStore(url)
    with closing(store.open("original")) as log:
        log.append(RECORDS[0])
        log.put_blob(blob_digest(FILE), FILE)
        log.append(RECORDS[1])
    store.copy("original", "fork", 2)
