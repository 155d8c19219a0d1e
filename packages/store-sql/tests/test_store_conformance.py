import pytest

from ferrule import SQLStore
from ferrule.stores import RunLog, RunStore
from ferrule.testing import StoreConformance


class TestSQLStore(StoreConformance):
    """On both databases, through the fixture `store_url`."""


class FirstContractLog(RunLog):
    def __init__(self, log):
        self.records, self.append, self.digest, self.close = log.records, log.append, log.digest, log.close


class FirstContractStore(RunStore):
    """Has only the methods that the first release asked of a store."""

    def __init__(self, url):
        self._store = store = SQLStore(url)
        self.read, self.delete = store.read, store.delete

    def runs(self):
        return self._store.runs()

    def open(self, run_id):
        return FirstContractLog(self._store.open(run_id))


class FirstContractSubclass(SQLStore):
    def open(self, run_id):
        return FirstContractLog(super().open(run_id))


class TestStoresWithoutBlobs(StoreConformance):
    @pytest.fixture(params=[FirstContractStore, FirstContractSubclass])
    def connect(self, request, sqlite_url):
        return lambda: request.param(sqlite_url)


def test_the_defaults_follow_and_prune_in_a_store_of_the_first_contract(sqlite_url):
    suite, store = StoreConformance(), FirstContractStore(sqlite_url)
    suite.test_only_an_old_run_is_deleted_as_one(store)
    suite.test_a_run_can_be_followed_and_summed_up(store, lambda: store)
