"""The part of the store suite that finds runs: summaries, filters, pages and pruning."""

import inspect
from contextlib import closing
from dataclasses import replace
from typing import Any

import pytest

from ferrule.errors import StoreError
from ferrule.stores import Record, RunStore, RunSummary
from ferrule_conformance.stores._samples import VALUES, Connect, task, write


def _end(state: str, at: float) -> Record:
    return Record("end", "1", {"state": state}, at)


def _owned(at: float, **metadata: Any) -> Record:
    return Record("task", "0", {"task": "Pay.", "metadata": metadata}, at)


def _ids(runs: list[RunSummary]) -> str:
    return "".join(run.run_id for run in runs)


class ListingTests:
    @pytest.fixture
    def paging_store(self, store: RunStore) -> RunStore:
        if "after" not in inspect.signature(store.runs).parameters:
            pytest.skip("needs a store whose `runs` takes filters")
        return store

    def test_the_listing_has_the_latest_first(self, store: RunStore) -> None:
        write(store, "a", task(first := str(VALUES["awkward text"]), 1.0), Record("end", "1", {"state": "paused"}, 2))
        write(store, "b", task("B", 3.0), Record("end", "1.call1/2", {"state": "success"}, 4.0))
        assert store.runs() == [RunSummary("b", "B", "unfinished", 3, 4), RunSummary("a", first, "paused", 1, 2)]
        write(store, "a", Record("task", "1", {"task": "Again."}, 5.0))
        assert store.runs()[0] == RunSummary("a", first, "unfinished", 1, 5)

    def test_runs_are_found_by_state_and_metadata(self, paging_store: RunStore) -> None:
        store, awkward = paging_store, VALUES["awkward text"]
        write(store, "a", _owned(1, user="ada", team=1), _end("paused", 2))
        write(store, "b", _owned(3, user="ada", team="1"), _end("success", 4))
        write(store, "c", _owned(5, user=awkward, team=1, tags={"x": [1], "y": None}), _end("paused", 6))
        write(store, "d", task(at=7))
        write(store, "b", replace(_owned(4.5, user="bob"), key="1"), _end("success", 4.5))
        expected: list[tuple[str | None, Any, str]] = [
            (None, {}, "dcba"),
            ("paused", None, "ca"),
            ("unfinished", None, "d"),
            (None, {"user": "ada"}, "ba"),
            ("paused", {"user": "ada"}, "a"),
            (None, {"user": "ada", "team": 1}, "a"),
            (None, {"user": awkward}, "c"),
            (None, {"tags": {"y": None, "x": [1]}}, "c"),
            (None, {"user": "bob"}, ""),  # only the first task's counts
            (None, {"user": "%"}, ""),
            (None, {"user": None}, ""),
        ]
        for state, metadata, ids in expected:
            assert _ids(store.runs(state=state, metadata=metadata)) == ids, (state, metadata)
        assert store.runs(metadata={"team": "1"})[0].metadata == {"user": "ada", "team": "1"}

    def test_a_listing_is_current_while_runs_are_held(self, paging_store: RunStore) -> None:
        store, mine = paging_store, {"user": "ada"}
        write(store, "a", _owned(1, **mine), _end("paused", 2))
        write(store, "b", _owned(3, **mine), _end("paused", 4))
        with closing(store.open("a")) as log, closing(store.open("c")) as other:
            log.append(Record("step", "1", {}, 5))
            other.append(_owned(6, user="bob"))
            found = [_ids(store.runs(state=state, metadata=mine)) for state in (None, "paused", "unfinished")]
            assert found == ["ab", "b", "a"]
            log.append(_end("paused", 7))
            assert _ids(store.runs(state="paused", metadata=mine, limit=1)) == "a"

    def test_metadata_goes_with_a_copy_and_not_with_an_id(self, paging_store: RunStore) -> None:
        store = paging_store
        write(store, "a", _owned(1, user="ada"))
        store.copy("a", "b", 1)
        store.delete("a")
        write(store, "a", _owned(2, user="bob"))
        assert [_ids(store.runs(metadata={"user": user})) for user in ("ada", "bob")] == ["b", "a"]

    def test_pages_have_each_run_once(self, paging_store: RunStore) -> None:
        store = paging_store
        for number, run_id in enumerate("aBcDeFg"):
            write(store, run_id, _owned(10 + number // 3, user="ada"))  # some at the same time
        whole, seen, after = _ids(store.runs()), "", None
        while page := store.runs(metadata={"user": "ada"}, after=after, limit=2):
            assert len(page) <= 2
            seen, after = seen + _ids(page), page[-1].cursor
            write(store, page[0].run_id, Record("step", "1", {}, 1.0))  # from a computer whose clock is behind
            store.delete(page[-1].run_id)
        assert seen == whole

    def test_a_run_can_be_followed_and_summed_up(self, paging_store: RunStore, connect: Connect) -> None:
        store, records = paging_store, [task(), Record("step", "1", {}, 2), _end("paused", 3)]
        with closing(store.open("r")) as log:
            for start, record in enumerate(records):
                log.append(record)
                assert [connect().read_from("r", start + more) for more in (0, 1, 9)] == [[record], [], []]
            assert connect().summary("r") == RunSummary("r", "Pay.", "paused", 1, 3)
        for attempt in (store.summary, lambda run_id: store.read_from(run_id, 1)):
            with pytest.raises(StoreError, match="'missing'"):
                attempt("missing")

    def test_only_an_old_run_is_deleted_as_one(self, paging_store: RunStore) -> None:
        store = paging_store
        write(store, "r", task(), _end("success", 5))
        assert (store.delete_if_older("r", 5), _ids(store.runs())) == (False, "r")
        assert (store.delete_if_older("r", 6), _ids(store.runs())) == (True, "")
