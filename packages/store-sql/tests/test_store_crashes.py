"""A real host is killed with SIGKILL between every two records, and another process resumes its run."""

import signal
import time
from collections import Counter
from contextlib import suppress

import pytest
import store_scenarios
from store_hosts import warm_hosts
from store_scenarios import TASK, UNKNOWN, World

from ferrule import SQLStore
from ferrule.errors import StoreError

pytestmark = pytest.mark.needs("two hundred processes")

EXPECTED = {
    "code_run": ([["A:6", "B:28"], 105, 1, ["sent", "A:6", "B:28"]], ["pay A 6", "pay B 28", "send A:6 B:28"]),
    "json_run": ("sent receipts", ["pay A 6", "pay B 28", "send receipts"]),
}


@pytest.fixture(scope="module")
def host():
    with warm_hosts() as host:
        yield host


def new_world(tmp_path, name):
    (tmp_path / name).mkdir()
    return World(tmp_path / name)


def records_left(store, run_id):
    """PostgreSQL takes a moment to notice that a holder has died."""
    for _ in range(6000):
        with suppress(StoreError):
            (log := store.open(run_id)).close()
            return log.records
        time.sleep(0.01)
    return store.open(run_id)


def in_flight(records):
    finished = {record.key for record in records if record.kind == "result"}
    return {record.data["tool"] for record in records if record.kind == "start" and record.key not in finished}


def repeats(world, name):
    return sum(times - 1 for times in Counter(world.lines(name)).values())


def moments(scenario, url, records):
    """Just after one record and just before the next: any side effect lies between the two.

    Sandboxes make the code run slow, so there each database takes one of the two moments of each boundary.
    """
    every = range(1, 2 * records)
    return every if scenario == "json_run" else every[1::2] if url.startswith("sqlite") else every[::2]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("scenario", EXPECTED)
def test_a_kill_at_every_record_boundary(host, store_url, tmp_path, scenario):
    build, (answer, effects), store = getattr(store_scenarios, scenario), EXPECTED[scenario], SQLStore(store_url)
    with build(calm := new_world(tmp_path, "calm"), store) as agent:
        assert agent.run(TASK, run_id="calm") == answer
    assert sorted(calm.lines("effects")) == effects
    assert calm.lines("books/ledger") == (["booked A", "booked B"] if scenario == "code_run" else [])
    outcomes = Counter()

    for boundary in moments(scenario, store_url, len(store.read("calm"))):
        world = new_world(tmp_path, run_id := f"boundary-{boundary}")
        status = host(scenario=scenario, folder=str(world.folder), url=store_url, run_id=run_id, boundary=boundary)
        assert status == -signal.SIGKILL
        left = records_left(store, run_id)
        assert len(left) == (boundary + 1) // 2
        unrecorded = {
            name: len(world.lines(name)) - sum(record.kind == kind for record in left)
            for name, kind in (("requests", "reply"), ("approvals", "decision"))
        }
        with build(world, store) as agent:
            resumed = agent.resume(run_id)

        assert repeats(world, "effects") == repeats(world, "books/ledger") == 0, run_id
        assert repeats(world, "lookups") <= ("price" in in_flight(left)), run_id
        assert {name: repeats(world, name) for name in unrecorded} == unrecorded, run_id
        assert store.load(run_id).state == "success"
        if in_flight(left) & {"pay", "send"}:
            assert resumed == UNKNOWN, run_id
            assert set(world.lines("effects")) <= set(effects), run_id
        else:
            assert (resumed, sorted(world.lines("effects"))) == (answer, effects), run_id
            assert world.lines("books/ledger") == calm.lines("books/ledger"), run_id
            assert set(world.lines("requests")) == set(calm.lines("requests")), f"{run_id}: the model saw a difference"
        outcomes[resumed == UNKNOWN] += 1

    assert outcomes[True] >= len(effects)
    assert outcomes[False] > 30


def test_a_kill_before_the_first_record_leaves_nothing(host, store_url, tmp_path):
    status = host(scenario="json_run", folder=str(tmp_path), url=store_url, run_id="r", boundary=0)
    assert (status, records_left(SQLStore(store_url), "r")) == (-signal.SIGKILL, [])
    assert store_scenarios.json_run(World(tmp_path), store_url).run(TASK, run_id="r") == EXPECTED["json_run"][0]


def test_a_run_gets_there_when_every_resume_is_killed_too(host, sqlite_url, tmp_path):
    store, world, order = SQLStore(sqlite_url), World(tmp_path), {"folder": str(tmp_path), "url": sqlite_url}
    statuses = [host(scenario="code_run", run_id="r", boundary=1, **order)]
    while statuses[-1] == -signal.SIGKILL and len(statuses) < 40:
        statuses.append(host(scenario="code_run", run_id="r", boundary=5, resume=True, **order))  # three records each
    assert (statuses[-1], store.load("r").state) == (0, "success")
    assert len(statuses) > 3
    assert repeats(world, "effects") == repeats(world, "requests") == 0
