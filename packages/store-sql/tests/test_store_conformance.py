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
        self.read, self.runs, self.delete = store.read, store.runs, store.delete

    def open(self, run_id):
        return FirstContractLog(self._store.open(run_id))


class FirstContractSubclass(SQLStore):
    def open(self, run_id):
        return FirstContractLog(super().open(run_id))


class TestStoresWithoutBlobs(StoreConformance):
    @pytest.fixture(params=[FirstContractStore, FirstContractSubclass])
    def connect(self, request, sqlite_url):
        return lambda: request.param(sqlite_url)
