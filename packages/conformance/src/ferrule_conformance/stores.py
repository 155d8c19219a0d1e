"""The suite that every store must pass."""

import inspect
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from queue import SimpleQueue
from random import Random
from threading import Barrier
from typing import Any

import pytest

from ferrule import ToolCallingAgent, tool
from ferrule.errors import AgentInterrupted, RunPaused, StoreError
from ferrule.snapshots import CHUNK_BYTES, blob_digest
from ferrule.stores import Record, RunLog, RunStore, RunSummary, Unstored, open_store
from ferrule.testing import ScriptedModel, tool_call

__all__ = ["StoreConformance"]

Connect = Callable[[], RunStore]

PATIENCE = 60
VALUES = {
    "plain": [None, True, 0, -1.5, "", {"a": []}],
    "awkward text": "nul \0, half a pair \ud800, '; DROP TABLE runs; -- %s ? 🦀\r\n",
    "large numbers": [2**200, float("inf"), Decimal("0.10")],
    "containers": [(1, 2), {3}, frozenset({4}), {(5, 6): b"\x00\xff"}, {1: "a", "1": "b"}],
    "time": datetime(2026, 3, 29, 1, 30, tzinfo=UTC),
    "look-alikes": [{"$": "set", "v": [1]}, {"__class__": "os.system"}],
    "long": "x" * 1_000_000,
}


class _Client:
    def __repr__(self) -> str:
        return "Client(key='conformance-key-5f2c9a71')"

    def fetch(self) -> None: ...


def _task(text: str = "Pay.", at: float = 1.0) -> Record:
    return Record("task", "0", {"task": text}, at)


def _write(store: RunStore, run_id: str, *records: Record) -> None:
    with closing(store.open(run_id)) as log:
        for record in records:
            log.append(record)


def _put(store: RunStore, run_id: str, *blobs: bytes) -> list[str]:
    """Add blobs to a run, and then a record, as a step does."""
    with closing(store.open(run_id)) as log:
        if not log.records:
            log.append(_task())
        for data in blobs:
            log.put_blob(blob_digest(data), data)
        log.append(Record("step", "1", {}))
    return list(map(blob_digest, blobs))


def _end(state: str, at: float) -> Record:
    return Record("end", "1", {"state": state}, at)


def _owned(at: float, **metadata: Any) -> Record:
    return Record("task", "0", {"task": "Pay.", "metadata": metadata}, at)


def _ids(runs: list[RunSummary]) -> str:
    return "".join(run.run_id for run in runs)


class StoreConformance:
    """Subclass this in a test module, and give it the fixture `store_url`: that of a new, empty store.

    For a store that has no URL, replace the fixture `connect` instead.
    """

    shared_by_processes = True
    """False for a store that lives in one process."""

    @pytest.fixture
    def connect(self, store_url: str) -> Iterator[Connect]:
        """Each call gives another `RunStore` on the same storage, as another program would have."""
        with ExitStack() as opened:
            yield lambda: opened.enter_context(closing(open_store(store_url)))

    @pytest.fixture
    def store(self, connect: Connect) -> RunStore:
        return connect()

    @pytest.fixture
    def paging_store(self, store: RunStore) -> RunStore:
        if "after" not in inspect.signature(store.runs).parameters:
            pytest.skip("needs a store whose `runs` takes filters")
        return store

    @pytest.fixture
    def interruptible_store(self, store: RunStore) -> RunStore:
        if type(store).interrupt is RunStore.interrupt:
            pytest.skip("needs a store that has `interrupt`")
        with closing(store.open("r")) as log:
            if type(log).watch is RunLog.watch:
                pytest.skip("needs a log that has `watch`")
        return store

    def test_a_run_exists_from_its_first_record(self, store: RunStore) -> None:
        with closing(store.open("r")) as log:
            assert list(log.records) == []
        assert store.runs() == []

    @pytest.mark.parametrize("method", ["read", "load", "delete"])
    def test_an_unknown_id_is_named(self, store: RunStore, method: str) -> None:
        for other in ("first", "second"):  # in an empty store, then in a used one
            with pytest.raises(StoreError, match="'missing'"):
                getattr(store, method)("missing")
            _write(store, other, _task())

    def test_records_come_back_in_order(self, connect: Connect) -> None:
        records = [_task(), *(Record("start", "1.call1", {"n": n}, 1e9 - n / 7) for n in range(12))]
        _write(connect(), "r", *records[:5])
        with closing(connect().open("r")) as log:
            for record in records[5:]:
                log.append(record)
            assert list(log.records) == records[:5]
            assert connect().read("r") == records

    @pytest.mark.parametrize("name", VALUES)
    def test_a_value_comes_back_as_it_was(self, connect: Connect, name: str) -> None:
        _write(connect(), "r", _task(), Record("result", "1.call1", {"value": VALUES[name]}))
        assert repr(connect().read("r")[1].data["value"]) == repr(VALUES[name])

    def test_a_later_change_to_a_value_is_not_stored(self, store: RunStore) -> None:
        rows = [1]
        with closing(store.open("r")) as log:
            log.append(Record("task", "0", {"task": "Pay.", "rows": rows}))
            rows.append(2)
        assert store.read("r")[0].data["rows"] == [1]

    def test_a_live_object_is_kept_by_its_type_alone(self, store: RunStore) -> None:
        _write(store, "r", _task(), Record("result", "1.call1", {"value": [1, _Client()]}))
        one, client = store.read("r")[1].data["value"]
        assert (one, client) == (1, Unstored("_Client"))
        assert "fetch" in client.methods
        assert "conformance-key" not in str(vars(client))

    def test_a_value_that_contains_itself_costs_only_that_value(self, store: RunStore) -> None:
        loop: list[Any] = []
        loop.append(loop)
        _write(store, "r", _task(), Record("result", "1.call1", {"tool": "pay", "value": loop}))
        assert store.read("r")[1].data == {"tool": "pay", "value": Unstored("list")}

    def test_digests_tell_values_apart(self, store: RunStore) -> None:
        values = [1, "1", [1], [1, 2], [2, 1], {"a": 1}, {"a": 2}, {"b": 1}, b"1", None, [_Client(), 1], [_Client(), 2]]
        with closing(store.open("r")) as log:
            assert len(set(map(log.digest, values))) == len(values)

    def test_digests_ignore_order_that_equality_ignores(self, store: RunStore) -> None:
        with closing(store.open("r")) as log:
            assert log.digest({"a": 1, "b": {1: 2, 3: 4}}) == log.digest({"b": {3: 4, 1: 2}, "a": 1})
            assert log.digest({0, 8}) == log.digest({8, 0})

    def test_a_value_has_the_same_digest_after_it_is_stored(self, store: RunStore) -> None:
        values = [*VALUES.values(), _Client()]
        _write(store, "r", _task(), Record("result", "1.call1", {"value": values}))
        with closing(store.open("r")) as log:
            assert log.digest(log.records[1].data["value"]) == log.digest(values)

    def test_ids_are_only_names(self, store: RunStore) -> None:
        ids = ["r", "R", "r ", "r%", "../r", "r'; --", "ř" * 200]
        for run_id in ids:
            _write(store, run_id, _task(run_id))
        store.delete("r%")
        assert {run.run_id: run.task for run in store.runs()} == {each: each for each in ids if each != "r%"}

    def test_the_listing_has_the_latest_first(self, store: RunStore) -> None:
        _write(store, "a", _task(first := str(VALUES["awkward text"]), 1.0), Record("end", "1", {"state": "paused"}, 2))
        _write(store, "b", _task("B", 3.0), Record("end", "1.call1/2", {"state": "success"}, 4.0))
        assert store.runs() == [RunSummary("b", "B", "unfinished", 3, 4), RunSummary("a", first, "paused", 1, 2)]
        _write(store, "a", Record("task", "1", {"task": "Again."}, 5.0))
        assert store.runs()[0] == RunSummary("a", first, "unfinished", 1, 5)

    def test_runs_are_found_by_state_and_metadata(self, paging_store: RunStore) -> None:
        store, awkward = paging_store, VALUES["awkward text"]
        _write(store, "a", _owned(1, user="ada", team=1), _end("paused", 2))
        _write(store, "b", _owned(3, user="ada", team="1"), _end("success", 4))
        _write(store, "c", _owned(5, user=awkward, team=1, tags={"x": [1], "y": None}), _end("paused", 6))
        _write(store, "d", _task(at=7))
        _write(store, "b", replace(_owned(4.5, user="bob"), key="1"), _end("success", 4.5))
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
        _write(store, "a", _owned(1, **mine), _end("paused", 2))
        _write(store, "b", _owned(3, **mine), _end("paused", 4))
        with closing(store.open("a")) as log, closing(store.open("c")) as other:
            log.append(Record("step", "1", {}, 5))
            other.append(_owned(6, user="bob"))
            found = [_ids(store.runs(state=state, metadata=mine)) for state in (None, "paused", "unfinished")]
            assert found == ["ab", "b", "a"]
            log.append(_end("paused", 7))
            assert _ids(store.runs(state="paused", metadata=mine, limit=1)) == "a"

    def test_metadata_goes_with_a_copy_and_not_with_an_id(self, paging_store: RunStore) -> None:
        store = paging_store
        _write(store, "a", _owned(1, user="ada"))
        store.copy("a", "b", 1)
        store.delete("a")
        _write(store, "a", _owned(2, user="bob"))
        assert [_ids(store.runs(metadata={"user": user})) for user in ("ada", "bob")] == ["b", "a"]

    def test_pages_have_each_run_once(self, paging_store: RunStore) -> None:
        store = paging_store
        for number, run_id in enumerate("aBcDeFg"):
            _write(store, run_id, _owned(10 + number // 3, user="ada"))  # some at the same time
        whole, seen, after = _ids(store.runs()), "", None
        while page := store.runs(metadata={"user": "ada"}, after=after, limit=2):
            assert len(page) <= 2
            seen, after = seen + _ids(page), page[-1].cursor
            _write(store, page[0].run_id, Record("step", "1", {}, 1.0))  # from a computer whose clock is behind
            store.delete(page[-1].run_id)
        assert seen == whole

    def test_a_run_can_be_followed_and_summed_up(self, paging_store: RunStore, connect: Connect) -> None:
        store, records = paging_store, [_task(), Record("step", "1", {}, 2), _end("paused", 3)]
        with closing(store.open("r")) as log:
            for start, record in enumerate(records):
                log.append(record)
                assert [connect().read_from("r", start + more) for more in (0, 1, 9)] == [[record], [], []]
            assert connect().summary("r") == RunSummary("r", "Pay.", "paused", 1, 3)
        for attempt in (store.summary, lambda run_id: store.read_from(run_id, 1)):
            with pytest.raises(StoreError, match="'missing'"):
                attempt("missing")

    def test_an_interrupt_reaches_one_hold(self, interruptible_store: RunStore, connect: Connect) -> None:
        store, stopped = interruptible_store, SimpleQueue[tuple[str, type]]()

        def watched(run_id: str) -> RunLog:
            log = store.open(run_id)
            log.watch(lambda reason: stopped.put((run_id, type(reason))))
            return log

        _write(store, "r", _task())
        assert (connect().interrupt("r"), connect().interrupt("missing")) == (False, False)
        with closing(store.open("r")):
            assert connect().interrupt("r")  # nothing watches, so nothing takes it
        with closing(watched("r")):
            for other in ("s", "t"):  # by the second, a stale request would have shown
                with closing(watched(other)):
                    assert connect().held(["r", "s", "t"]) == {"r", other}
                    assert connect().interrupt(other)
                    assert stopped.get(timeout=PATIENCE) == (other, AgentInterrupted)
        assert stopped.empty()
        with closing(store.open("r")) as log:
            connect().interrupt("r")
            log.watch(lambda reason: stopped.put(("early", type(reason))))
            assert stopped.get(timeout=PATIENCE) == ("early", AgentInterrupted)

    def test_only_an_old_run_is_deleted_as_one(self, paging_store: RunStore) -> None:
        store = paging_store
        _write(store, "r", _task(), _end("success", 5))
        assert (store.delete_if_older("r", 5), _ids(store.runs())) == (False, "r")
        assert (store.delete_if_older("r", 6), _ids(store.runs())) == (True, "")

    def test_a_deleted_id_starts_afresh(self, store: RunStore) -> None:
        _write(store, "r", _task("old"), Record("end", "1", {"state": "success"}))
        store.delete("r")
        _write(store, "r", _task("new"))
        assert store.read("r") == [_task("new")]

    @pytest.mark.parametrize("records", [0, 1])
    def test_a_run_has_one_driver(self, store: RunStore, connect: Connect, records: int) -> None:
        _write(store, "other", _task())
        with closing(store.open("r")) as log:
            for _ in range(records):
                log.append(_task())
            for refused in (store.open, connect().open, store.delete):
                with pytest.raises(StoreError, match="'r'"):
                    refused("r")
            store.open("other").close()
        with closing(connect().open("r")) as log:
            assert len(log.records) == records

    def test_a_closed_log_takes_no_records(self, store: RunStore) -> None:
        with closing(store.open("r")) as log:
            log.append(_task())
        with pytest.raises(StoreError):
            log.append(_task())
        assert len(store.read("r")) == 1

    def test_threads_share_a_log(self, store: RunStore) -> None:
        with closing(store.open("r")) as log, ThreadPoolExecutor(4) as pool:
            log.append(_task())
            list(pool.map(log.append, [Record("result", f"1.call{n}", {"n": n}) for n in range(40)]))
        assert sorted(record.data["n"] for record in store.read("r")[1:]) == list(range(40))

    def test_drivers_race_for_a_new_store(self, connect: Connect) -> None:
        ids = ["a", "b", "c", "shared", "shared", "shared"]
        together = Barrier(len(ids), timeout=PATIENCE)

        def drive(run_id: str, store: RunStore) -> bool:
            together.wait()
            with ExitStack() as held:
                held.callback(together.wait)
                try:
                    with closing(store.open(run_id)) as log:
                        log.append(_task())
                        held.close()
                except StoreError:
                    return False
                return True

        with ThreadPoolExecutor(len(ids)) as pool:
            won = list(pool.map(drive, ids, [connect() for _ in ids]))
        assert (won[:3], sum(won[3:])) == ([True] * 3, 1)
        assert [connect().read(run_id) for run_id in ids] == [[_task()]] * len(ids)

    def test_a_killed_driver_keeps_its_records_and_frees_its_run(self, connect: Connect) -> None:
        if not self.shared_by_processes or "fork" not in multiprocessing.get_all_start_methods():
            pytest.skip("needs a store that processes share, and fork")
        context = multiprocessing.get_context("fork")
        written, step = context.Event(), Record("step", "1", {}, 2.0)

        def drive() -> None:
            log = connect().open("r")
            log.append(_task())
            log.put_blob(blob_digest(b"file"), b"file")
            log.append(step)
            written.set()
            time.sleep(PATIENCE)

        driver = context.Process(target=drive)
        driver.start()
        try:
            assert written.wait(PATIENCE)
            with pytest.raises(StoreError):
                connect().open("r")
        finally:
            driver.kill()
            driver.join()
        store, deadline = connect(), time.monotonic() + PATIENCE
        while time.monotonic() < deadline:  # a server takes a moment to notice
            with suppress(StoreError), closing(store.open("r")) as log:
                assert [record for record in log.records if record.kind != "blob"] == [_task(), step]
                assert log.has_blob(blob_digest(b"file"))
                return
            time.sleep(0.01)
        pytest.fail("The run is still locked.")

    def test_blobs_come_back_while_the_run_is_held_and_afterwards(self, connect: Connect) -> None:
        blobs = [b"", b"\0\xff'", Random(0).randbytes(CHUNK_BYTES), b""]
        digests = list(map(blob_digest, blobs))
        with closing(connect().open("r")) as log, ThreadPoolExecutor(4) as pool:
            log.append(_task())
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
        _write(store, "r", Record("result", "2.call1", {"value": VALUES}), Record("end", "2", {"state": "paused"}))
        first = store.read("r")
        [late, _] = _put(store, "r", b"late", b"early")
        whole = store.read("r")
        with closing(store.open("r")):
            store.copy("r", "fork", len(first))
        assert [(run.task, run.state) for run in store.runs() if run.run_id == "fork"] == [("Pay.", "paused")]
        assert store.read("fork") == first
        with closing(store.open("fork")) as log:
            assert (log.has_blob(early), log.has_blob(late)) == (True, False)
            log.append(_task("Again."))
        assert store.read("r") == whole
        store.delete("r")
        assert (store.read("fork"), store.blob_reader("fork")(early)) == ([*first, _task("Again.")], b"early")

    def test_a_copy_needs_a_run_and_a_new_id(self, store: RunStore) -> None:
        _write(store, "r", _task())
        _write(store, "taken", _task("Mine."))
        for run_id, new_id, named in [("missing", "new", "missing"), ("r", "taken", "taken"), ("r", "r", "r")]:
            with pytest.raises(StoreError, match=f"'{named}'"):
                store.copy(run_id, new_id, 1)
        assert {run.run_id: store.read(run.run_id) for run in store.runs()} == {
            "r": [_task()],
            "taken": [_task("Mine.")],
        }

    @pytest.mark.parametrize("start", [0, 1, 4, 99])
    def test_a_log_may_leave_out_the_records_that_are_known(self, store: RunStore, start: int) -> None:
        [digest] = _put(store, "r", b"file")
        _write(store, "r", Record("step", "2", {}), Record("step", "3", {}))
        records = store.read("r")
        with closing(store.open_from("r", start)) as log:
            assert log.skipped <= min(start, len(records))
            assert (list(log.records), log.get_blob(digest)) == (records[log.skipped :], b"file")
            with pytest.raises(StoreError, match="'r'"):
                store.open_from("r", start)
            log.append(_task("Again."))
        assert store.read("r") == [*records, _task("Again.")]

    def test_an_agent_pauses_and_another_resumes(self, connect: Connect) -> None:
        paid = []

        @tool(requires_approval=True)
        def pay(invoice: str) -> str:
            """Pay an invoice."""
            paid.append(invoice)
            return "receipt 7"

        def agent(*replies: Any) -> ToolCallingAgent:
            return ToolCallingAgent([pay], ScriptedModel(replies), store=connect(), verbosity_level=-1)

        with pytest.raises(RunPaused) as pause:
            agent(tool_call("pay", invoice="A")).run("Pay A.", run_id="r")
        assert (connect().load("r").pending, paid) == (pause.value.request, [])
        answer = agent(lambda seen: tool_call("final_answer", answer=seen[-1].text)).resume("r", approve=True)
        assert "receipt 7" in answer
        assert (agent().resume("r"), connect().load("r").state, paid) == (answer, "success", ["A"])
