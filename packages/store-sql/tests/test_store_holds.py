"""Many runs at once, interrupts from another process, and processes that lose their runs."""

import asyncio
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from queue import SimpleQueue

import pytest
from store_helpers import PATIENCE, Bank, answer, database, eventually, execute, paused
from store_postgres import restartable_server
from store_proxy import Proxy

from ferrule import SQLStore, tool
from ferrule.errors import AgentInterrupted, ConfigurationError, RunBusy, StoreError
from ferrule.stores import Record
from ferrule.testing import tool_call
from ferrule_store_sql import _records

fork = multiprocessing.get_context("fork")
needs_postgres = pytest.mark.needs("PostgreSQL")
TASK, STEP = Record("task", "0", {"task": "Go."}), Record("step", "1", {})


@contextmanager
def process(work):
    (child := fork.Process(target=work)).start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def named(url):
    """The URL with a name by which the server tells its connections, and a query for those."""
    name = f"holder_{os.urandom(4).hex()}"
    return f"{url}&application_name={name}", f"FROM pg_stat_activity WHERE application_name = '{name}'"


def store_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith(("ferrule-store", "ferrule-sched"))]


@pytest.mark.needs("processes")
@pytest.mark.parametrize("during", ["request", "block"])
def test_a_run_in_another_process_is_interrupted_and_then_resumed(store_url, during):
    bank, under_way = Bank(store_url), fork.Event()

    @tool
    def begin() -> None:
        """Say that the block has begun."""
        under_way.set()

    def slow_reply(messages):
        under_way.set()
        time.sleep(10 * PATIENCE)

    def drive():
        last = slow_reply if during == "request" else "begin()\nwhile True: pass"
        options = {"executor_kwargs": {"timeout_seconds": 10 * PATIENCE}}
        with pytest.raises(AgentInterrupted), bank.code_agent("pay(1)", last, tools=[begin], **options) as agent:
            asyncio.run(agent.arun("Pay.", run_id="r")) if during == "request" else agent.run("Pay.", run_id="r")
        os._exit(0)

    with process(drive) as driver, bank.code_agent("final_answer(2)", tools=[begin]) as agent:
        assert under_way.wait(PATIENCE)
        agent.interrupt("r")
        driver.join(PATIENCE)
        assert (driver.exitcode, agent.store.summary("r").state) == (0, "interrupted")
        agent.interrupt("r")
        assert agent.run("Go on.", run_id="r", reset=False) == 2


@pytest.mark.needs("processes to kill")
def test_an_interrupt_dies_with_the_process_that_never_took_it(store_url):
    store, holding, stopped = SQLStore(store_url), fork.Event(), SimpleQueue()

    def hold():
        (log := store.open("r")).append(TASK)
        log.watch(print)
        holding.set()
        time.sleep(PATIENCE)

    with process(hold) as holder:
        assert holding.wait(PATIENCE)
        os.kill(holder.pid, signal.SIGSTOP)
        assert (store.interrupt("r"), store.held(["r"])) == (True, {"r"})
    eventually(lambda: not store.held(["r"]))
    assert not store.interrupt("r")
    with closing(store.open("r")) as log:
        log.watch(lambda reason: stopped.put("r"))
        for other in ("s", "t"):
            with closing(store.open(other)) as later:
                later.watch(lambda reason: stopped.put("other"))
                store.interrupt(other)
                assert stopped.get(timeout=PATIENCE) == "other"
    assert stopped.empty()


def test_asking_whether_a_run_is_held_takes_it_from_nobody(store_url):
    store, done = SQLStore(store_url), threading.Event()
    with closing(store.open("other")) as log:
        log.append(TASK)

    def ask():
        while not done.wait(0.0005):
            store.held(["r"])

    with ThreadPoolExecutor(1) as pool, ExitStack() as cleanup:
        cleanup.callback(done.set)
        asking = pool.submit(ask)
        for _ in range(100):
            store.open("r").close()
    asking.result()


def test_a_run_stops_when_its_lock_file_is_removed(sqlite_url):
    store, stopped = SQLStore(sqlite_url), SimpleQueue()
    with closing(store.open("r")) as first:
        first.append(TASK)
        first.watch(stopped.put)
        [lock] = Path(sqlite_url.removeprefix("sqlite:///")).parent.glob("*-lock-*")
        lock.unlink()
        with closing(store.open("r")) as second:
            assert "lost the lock file" in str(stopped.get(timeout=PATIENCE))
            with pytest.raises(StoreError, match="lost the lock file"):
                first.append(STEP)
            first.close()
            assert store.held(["r"]) == {"r"}
            second.append(STEP)


@pytest.mark.needs("hundreds of runs")
def test_hundreds_of_runs_at_once_and_nothing_left_when_they_wait(store_url):
    is_sqlite = store_url.startswith("sqlite")
    url, connections = (store_url, "") if is_sqlite else named(store_url)
    bank, count, seen = Bank(url), 100 if is_sqlite else 200, []

    async def drive_all():
        together = asyncio.Barrier(count)

        @tool
        async def meet() -> None:
            """Wait until all the runs are under way."""
            if await asyncio.wait_for(together.wait(), PATIENCE) == 0:
                seen.append(0 if is_sqlite else len(execute(store_url, f"SELECT 1 {connections}")))
                seen.append(len(store_threads()))

        replies = [tool_call("pay", amount=1), tool_call("meet"), tool_call("pay", amount=100)]
        agents = [bank.json_agent(*replies, tools=[meet]) for _ in range(count)]  # each with a store of its own
        return await asyncio.gather(*(agent.arun("Pay.") for agent in agents), return_exceptions=True)

    def is_open():
        if not is_sqlite:
            return execute(store_url, f"SELECT 1 {connections}")
        return len(os.listdir(os.path.dirname(url.removeprefix("sqlite:///")))) > 1  # SQLite's own files go last

    eventually(lambda: not store_threads())
    outcomes = asyncio.run(drive_all())
    assert ({type(outcome).__name__ for outcome in outcomes}, bank.paid) == ({"RunPaused"}, [1] * count)
    assert (seen[0] <= 9, seen[1] <= 2) == (True, True)
    eventually(lambda: not store_threads() and not is_open())
    assert len(SQLStore(url).runs(state="paused")) == count


@needs_postgres
def test_the_pool_has_the_size_in_the_url_and_close_ends_it(postgres_url):
    url, connections = named(f"{postgres_url}&pool_size=1")
    with closing(store := SQLStore(url)), closing(store.open("r")) as log, ThreadPoolExecutor(4) as pool:
        log.append(TASK)
        SQLStore(url).close()  # which must leave the others' runs alone
        assert list(pool.map(store.read, "r" * 20)) == [[TASK]] * 20
        assert (len(execute(postgres_url, f"SELECT 1 {connections}")), store.held(["r"])) == (2, {"r"})
    eventually(lambda: not execute(postgres_url, f"SELECT 1 {connections}"))
    assert store.read("r") == [TASK]
    with pytest.raises(ConfigurationError, match="pool_size is a number"):
        SQLStore(f"{postgres_url}&pool_size=0")


@needs_postgres
def test_the_lock_is_the_one_that_format_1_takes(postgres_server):
    store, number = SQLStore(postgres_server), -8599648342973052598  # of the run "r" in the schema "public"
    with database(postgres_server) as released:
        with closing(store.open("r")):
            assert released.execute(f"SELECT pg_try_advisory_lock({number})").fetchone() == (False,)
        assert released.execute(f"SELECT pg_try_advisory_lock({number})").fetchone() == (True,)
        with pytest.raises(RunBusy):
            store.open("r")
        assert store.held(["r", "s"]) == {"r"}


@needs_postgres
def test_a_forked_child_neither_keeps_nor_frees_its_parents_runs(postgres_url):
    store, results, finish = SQLStore(postgres_url), fork.SimpleQueue(), fork.Event()

    def parent():
        (log := store.open("r")).append(TASK)
        if os.fork() == 0:
            with ExitStack() as cleanup:
                cleanup.callback(os._exit, 0)
                with closing(store.open("child's")) as own:
                    own.append(TASK)
                    with pytest.raises(StoreError, match="lost its connection"):
                        log.append(STEP)
                    log.close()
                    results.put(store.held(["r"]))
                    finish.wait(PATIENCE)
        time.sleep(PATIENCE)

    try:
        with process(parent) as holder:
            eventually(lambda: not results.empty())
            assert results.get() == {"r"}
            holder.kill()
            eventually(lambda: store.held(["r", "child's"]) == {"child's"})
    finally:
        finish.set()


@pytest.fixture
def proxy(postgres):
    with closing(Proxy(postgres.port)) as proxy:
        proxy.carry = lambda url: url.replace(f":{postgres.port}/", f":{proxy.port}/")
        yield proxy


@needs_postgres
@pytest.mark.parametrize("cut", ["the locks' connection", "all"])
def test_a_driver_that_was_cut_off_calls_no_tool_while_another_has_its_run(postgres_url, proxy, cut):
    bank, other = Bank(proxy.carry(postgres_url)), SQLStore(postgres_url)
    with ExitStack() as held:

        def lose_the_run(messages):
            proxy.cut(proxy.links if cut == "all" else proxy.links[:1])
            eventually(lambda: not other.held(["r"]))
            held.enter_context(closing(other.open("r")))  # it writes nothing, so only the token can tell
            return tool_call("pay", amount=2)

        with pytest.raises(StoreError, match="lost its connection"):
            bank.json_agent(tool_call("pay", amount=1), lose_the_run).run("Pay.", run_id="r")
        assert other.read("r")[-1].kind == "step"
    assert (bank.json_agent(answer("ok")).resume("r"), bank.paid) == ("ok", [1])


@needs_postgres
def test_a_process_that_was_frozen_within_a_write_cannot_commit_it(postgres_url):
    (url, connections), store = named(postgres_url), SQLStore(postgres_url)

    def freeze_before_commit():
        (log := SQLStore(url).open("r")).append(TASK)
        append = _records.RunRecords.append
        _records.RunRecords.append = lambda *given: (append(*given), os.kill(os.getpid(), signal.SIGSTOP))[0]
        with pytest.raises(StoreError, match=r"lost its connection|cannot be reached"):
            log.append(Record("start", "1.call1", {}))
        os._exit(0)

    with process(freeze_before_commit) as frozen:
        os.waitpid(frozen.pid, os.WUNTRACED)
        execute(postgres_url, f"SELECT pg_terminate_backend(pid, 60000) {connections} AND state = 'idle'")
        with closing(store.open("r")) as log:
            os.kill(frozen.pid, signal.SIGCONT)
            frozen.join(PATIENCE)
            log.append(STEP)
    assert (frozen.exitcode, store.read("r")) == (0, [TASK, STEP])


@needs_postgres
def test_a_run_outlives_the_pools_connections(postgres_url, proxy):
    with closing((store := SQLStore(proxy.carry(postgres_url))).open("r")) as log:
        log.append(TASK)
        proxy.cut(proxy.links[1:])
        log.append(STEP)
    assert store.read("r") == [TASK, STEP]


@needs_postgres
def test_a_store_that_was_cut_off_unnoticed_opens_runs(postgres_url, proxy):
    with closing((store := SQLStore(proxy.carry(postgres_url))).open("r")) as stale:
        stale.append(TASK)
        proxy.cut(proxy.links)
        eventually(lambda: not SQLStore(postgres_url).held(["r"]))
        with closing(store.open("other")), closing(store.open("r")) as log:
            log.append(STEP)
            stale.close()
            assert store.held(["r"]) == {"r"}


@needs_postgres
def test_a_restart_stops_the_runs_and_the_same_store_goes_on(postgres, postgres_url):
    store, stopped = SQLStore(postgres_url), SimpleQueue()
    bank = Bank(store)
    paused(bank.json_agent(tool_call("pay", amount=100)).run, "Pay.", run_id="paused")
    with closing(store.open("r")) as log:
        log.append(TASK)
        log.watch(stopped.put)
        postgres.stop()
        try:
            assert isinstance(stopped.get(timeout=PATIENCE), StoreError)
            with pytest.raises(StoreError, match="cannot be reached"):
                store.runs()
        finally:
            postgres.start()
        with pytest.raises(StoreError, match="lost its connection"):
            log.append(STEP)
        with closing(store.open("r")) as again:
            again.append(STEP)
    assert (bank.json_agent(answer("ok")).resume("paused", approve=True), bank.paid) == ("ok", [100])


@needs_postgres
def test_a_standby_can_be_read():
    with restartable_server() as server, closing(store := SQLStore(server.url)):
        with closing(store.open("r")) as log:
            log.append(TASK)
        server.stop()
        (server.data / "standby.signal").touch()
        (server.data / "standby.signal").chmod(0o666)  # the server may run as another user
        server.start()
        assert execute(server.url, "SELECT pg_is_in_recovery()") == [(True,)]
        assert (store.read("r"), len(store.runs())) == ([TASK], 1)
