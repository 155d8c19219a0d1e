"""Stores with blobs and a checkpoint, as format 2 first wrote them. Every later release must read them."""

import sys

import pytest
from store_blob_runs import FILE, RECORDS
from store_checkpoint_runs import OPTIONS, PYTHON
from store_helpers import Bank, filled

from ferrule import SQLStore
from ferrule.snapshots import blob_digest


def test_a_fork_and_its_blobs_outlive_the_original(store_url):
    store = SQLStore(filled(store_url, "blobs", version=2))
    assert store.read("original") == RECORDS
    store.delete("original")
    assert (store.read("fork"), store.blob_reader("fork")(blob_digest(FILE))) == (RECORDS, FILE)


@pytest.mark.skipif(sys.version_info[:2] != PYTHON, reason="only the Python that wrote a checkpoint loads it")
def test_a_run_goes_on_from_its_checkpoint(store_url):
    bank = Bank(filled(store_url, "checkpoint", version=2))
    [run] = (store := SQLStore(store_url)).runs(state="paused", metadata={"user": "ada"})
    process = int(store.load(run.run_id).steps[1].observations.split()[2])  # no replay could give this
    with bank.code_agent(**OPTIONS) as agent:
        assert agent.resume("r", approve=True) == [6, [1, 2, 3], True, process]
    assert (bank.paid, bank.notices) == ([100], [])
