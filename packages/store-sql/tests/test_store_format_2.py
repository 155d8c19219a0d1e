"""A store with blobs, as format 2 first wrote them. Every later release must read it."""

from store_blob_runs import FILE, RECORDS
from store_helpers import filled

from ferrule import SQLStore
from ferrule.snapshots import blob_digest


def test_a_fork_and_its_blobs_outlive_the_original(store_url):
    store = SQLStore(filled(store_url, "blobs", version=2))
    assert store.read("original") == RECORDS
    store.delete("original")
    assert (store.read("fork"), store.blob_reader("fork")(blob_digest(FILE))) == (RECORDS, FILE)
