"""The suite that every store must pass."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue
from threading import Barrier
from typing import Any

import pytest

from ferrule import ToolCallingAgent, tool
from ferrule.errors import AgentInterrupted, RunPaused, StoreError
from ferrule.snapshots import blob_digest
from ferrule.stores import Record, RunLog, RunStore, Unstored, open_store
from ferrule.testing import ScriptedModel, tool_call
from ferrule_conformance.stores._blobs import BlobTests
from ferrule_conformance.stores._listing import ListingTests
from ferrule_conformance.stores._samples import PATIENCE, VALUES, Connect, task, write

__all__ = ["StoreConformance"]


class _Client:
    def __repr__(self) -> str:
        return "Client(key='conformance-key-5f2c9a71')"

    def fetch(self) -> None: ...


class StoreConformance(ListingTests, BlobTests):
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
            write(store, other, task())

    def test_records_come_back_in_order(self, connect: Connect) -> None:
        records = [task(), *(Record("start", "1.call1", {"n": n}, 1e9 - n / 7) for n in range(12))]
        write(connect(), "r", *records[:5])
        with closing(connect().open("r")) as log:
            for record in records[5:]:
                log.append(record)
            assert list(log.records) == records[:5]
            assert connect().read("r") == records

    @pytest.mark.parametrize("name", VALUES)
    def test_a_value_comes_back_as_it_was(self, connect: Connect, name: str) -> None:
        write(connect(), "r", task(), Record("result", "1.call1", {"value": VALUES[name]}))
        assert repr(connect().read("r")[1].data["value"]) == repr(VALUES[name])

    def test_a_later_change_to_a_value_is_not_stored(self, store: RunStore) -> None:
        rows = [1]
        with closing(store.open("r")) as log:
            log.append(Record("task", "0", {"task": "Pay.", "rows": rows}))
            rows.append(2)
        assert store.read("r")[0].data["rows"] == [1]

    def test_a_live_object_is_kept_by_its_type_alone(self, store: RunStore) -> None:
        write(store, "r", task(), Record("result", "1.call1", {"value": [1, _Client()]}))
        one, client = store.read("r")[1].data["value"]
        assert (one, client) == (1, Unstored("_Client"))
        assert "fetch" in client.methods
        assert "conformance-key" not in str(vars(client))

    def test_a_value_that_contains_itself_costs_only_that_value(self, store: RunStore) -> None:
        loop: list[Any] = []
        loop.append(loop)
        write(store, "r", task(), Record("result", "1.call1", {"tool": "pay", "value": loop}))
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
        write(store, "r", task(), Record("result", "1.call1", {"value": values}))
        with closing(store.open("r")) as log:
            assert log.digest(log.records[1].data["value"]) == log.digest(values)

    def test_ids_are_only_names(self, store: RunStore) -> None:
        ids = ["r", "R", "r ", "r%", "../r", "r'; --", "ř" * 200]
        for run_id in ids:
            write(store, run_id, task(run_id))
        store.delete("r%")
        assert {run.run_id: run.task for run in store.runs()} == {each: each for each in ids if each != "r%"}

    def test_an_interrupt_reaches_one_hold(self, interruptible_store: RunStore, connect: Connect) -> None:
        store, stopped = interruptible_store, SimpleQueue[tuple[str, type]]()

        def watched(run_id: str) -> RunLog:
            log = store.open(run_id)
            log.watch(lambda reason: stopped.put((run_id, type(reason))))
            return log

        write(store, "r", task())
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

    def test_a_deleted_id_starts_afresh(self, store: RunStore) -> None:
        write(store, "r", task("old"), Record("end", "1", {"state": "success"}))
        store.delete("r")
        write(store, "r", task("new"))
        assert store.read("r") == [task("new")]

    @pytest.mark.parametrize("records", [0, 1])
    def test_a_run_has_one_driver(self, store: RunStore, connect: Connect, records: int) -> None:
        write(store, "other", task())
        with closing(store.open("r")) as log:
            for _ in range(records):
                log.append(task())
            for refused in (store.open, connect().open, store.delete):
                with pytest.raises(StoreError, match="'r'"):
                    refused("r")
            store.open("other").close()
        with closing(connect().open("r")) as log:
            assert len(log.records) == records

    def test_a_closed_log_takes_no_records(self, store: RunStore) -> None:
        with closing(store.open("r")) as log:
            log.append(task())
        with pytest.raises(StoreError):
            log.append(task())
        assert len(store.read("r")) == 1

    def test_threads_share_a_log(self, store: RunStore) -> None:
        with closing(store.open("r")) as log, ThreadPoolExecutor(4) as pool:
            log.append(task())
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
                        log.append(task())
                        held.close()
                except StoreError:
                    return False
                return True

        with ThreadPoolExecutor(len(ids)) as pool:
            won = list(pool.map(drive, ids, [connect() for _ in ids]))
        assert (won[:3], sum(won[3:])) == ([True] * 3, 1)
        assert [connect().read(run_id) for run_id in ids] == [[task()]] * len(ids)

    def test_a_killed_driver_keeps_its_records_and_frees_its_run(self, connect: Connect) -> None:
        if not self.shared_by_processes or "fork" not in multiprocessing.get_all_start_methods():
            pytest.skip("needs a store that processes share, and fork")
        context = multiprocessing.get_context("fork")
        written, step = context.Event(), Record("step", "1", {}, 2.0)

        def drive() -> None:
            log = connect().open("r")
            log.append(task())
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
                assert [record for record in log.records if record.kind != "blob"] == [task(), step]
                assert log.has_blob(blob_digest(b"file"))
                return
            time.sleep(0.01)
        pytest.fail("The run is still locked.")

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
