"""Blobs are stored once, checked when read, and freed with their last run."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
from PIL import Image
from store_helpers import answer, contents, execute

from ferrule import SQLStore, StoreError, tool
from ferrule.snapshots import CHUNK_BYTES, blob_digest
from ferrule.stores import Record
from ferrule.testing import tool_call
from ferrule_store_sql import _blobs, _large_values

NOISE = Random(0).randbytes(300_000)


@pytest.fixture
def store(store_url):
    return SQLStore(store_url)


def write(store, run_id, *blobs, **data):
    with closing(store.open(run_id)) as log:
        log.append(Record("task", "0", {"task": "Go."}))
        for blob in blobs:
            log.put_blob(blob_digest(blob), blob)
        log.append(Record("result", "1.call1", data))


def stored_bytes(url):
    sizes = (execute(url, f"SELECT SUM(length(data)) FROM ferrule_{table}")[0][0] for table in ("records", "blobs"))
    return sum(size or 0 for size in sizes)


def test_runs_and_forks_share_a_blob_until_the_last_is_deleted(store, store_url):
    write(store, "a", NOISE, bytes(CHUNK_BYTES), *(b"%d" % number for number in range(40)))
    write(store, "b", NOISE)
    store.copy("b", "fork", 2)
    assert stored_bytes(store_url) < 1.05 * len(NOISE)
    for run_id in ("a", "b"):
        store.delete(run_id)
        assert store.blob_reader("fork")(blob_digest(NOISE)) == NOISE
        assert execute(store_url, "SELECT digest FROM ferrule_blobs") == [(blob_digest(NOISE),)]
    store.delete("fork")
    assert not any(contents(store_url)[1:] + contents(store_url, "blobs", "run_blobs", "released_blobs"))


def test_deleting_shrinks_the_file_and_erases_the_blob(sqlite_url):
    store, path = SQLStore(sqlite_url), Path(sqlite_url.removeprefix("sqlite:///"))
    write(store, "r", NOISE)
    before = path.read_bytes()
    store.delete("r")
    assert path.stat().st_size < len(before) - 0.9 * len(NOISE)
    assert (NOISE[5000:5020] in before, NOISE[5000:5020] in path.read_bytes()) == (True, False)


def test_an_image_that_a_tool_returned_is_stored_once(bank):
    image = Image.frombytes("RGB", (500, 200), NOISE)

    @tool
    def shot() -> Image.Image:
        """Take a screenshot."""
        return image

    shot.shown_images = 2
    bank.json_agent(tool_call("shot"), answer("image_1_1.png"), tools=[shot]).run("Look.", run_id="r")
    assert stored_bytes(bank.store) < 1.1 * len(NOISE)
    assert SQLStore(bank.store).load("r").output.tobytes() == NOISE


def nested(value, levels):
    return nested({1: value}, levels - 1) if levels else value


LARGE_VALUES = {
    "text of several chunks": "é🦀" * 500_000,
    "bytes": NOISE,
    "many numbers": [*map(Random(1).uniform, range(5000), range(1, 5001))],
    "many parts": {f"row {number}": Random(number).randbytes(40 * number).hex() for number in range(120)},
    "deep": nested(NOISE.hex(), 95),
    "look-alikes": [NOISE.hex(), {"$": "blobs", "v": ["ab" * 32]}, f'{{"$":"blobs","v":["{"ab" * 32}"]}}'],
}


@pytest.mark.parametrize("name", LARGE_VALUES)
def test_a_large_value_comes_back_and_costs_little_the_second_time(store, store_url, name):
    value = LARGE_VALUES[name]
    write(store, "a", value=value)
    once = stored_bytes(store_url)
    write(store, "b", output=value)
    assert stored_bytes(store_url) - once < _large_values.LARGE_BYTES
    store.delete("a")
    assert store.read("b")[1].data == {"output": value}


def test_blobs_that_name_blobs_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(_large_values, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(ValueError, match="more than a record can"):
        _large_values.join('{"$":"blobs","v":["a"]}', {"a": b'{"$":"blobs","v":["b","b","b"]}', "b": b"1" * 900}.get)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM ferrule_blobs",
        "UPDATE ferrule_blobs SET data = 'nonsense'",
        "UPDATE ferrule_blobs SET data = substr(data, 1, 100)",
        "UPDATE ferrule_blobs SET data = (SELECT data FROM ferrule_blobs ORDER BY length(data) LIMIT 1)",
    ],
)
def test_a_damaged_blob_is_reported_and_spoils_no_later_run(store, store_url, statement):
    write(store, "r", b"other", NOISE, value=NOISE.hex())
    execute(store_url, statement)
    for attempt in (store.read, store.open, lambda run_id: store.blob_reader(run_id)(blob_digest(NOISE))):
        with pytest.raises(StoreError, match=r"damaged \(the blob \w+ of the run 'r'"):
            attempt("r")
    write(store, "later", value=NOISE.hex())
    assert store.read("later")[1].data == store.read("r")[1].data == {"value": NOISE.hex()}


def test_a_blob_that_breaks_the_rules_is_refused_and_the_run_goes_on(store):
    too_large = bytes(CHUNK_BYTES + 1)
    with closing(store.open("r")) as log:
        with pytest.raises(StoreError, match="append a record before"):
            log.put_blob(blob_digest(b"a"), b"a")
        log.append(Record("task", "0", {}))
        with pytest.raises(StoreError, match="at most 4,194,304 bytes"):
            log.put_blob(blob_digest(too_large), too_large)
        with pytest.raises(StoreError, match="not the digest"):
            log.put_blob(blob_digest(b"a"), b"b")
        assert not log.has_blob(blob_digest(b"a"))
        log.append(Record("step", "1", {}))
    with pytest.raises(StoreError, match="closed"):
        log.put_blob(blob_digest(b"a"), b"a")


def test_runs_that_come_and_go_at_once_neither_lose_nor_leave_a_blob(store_url):
    def come_and_go(run_id):
        store = SQLStore(store_url)
        for _ in range(12):
            write(store, run_id, b"shared", value="shared" * 1000)
            store.copy(run_id, f"{run_id} fork", 2)
            store.delete(run_id)
            assert store.blob_reader(f"{run_id} fork")(blob_digest(b"shared")) == b"shared"
            assert store.read(f"{run_id} fork")[1].data == {"value": "shared" * 1000}
            store.delete(f"{run_id} fork")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(come_and_go, "abc"))
    assert contents(store_url, "blobs", "run_blobs", "released_blobs") == [[], [], []]


@pytest.mark.needs("PostgreSQL")
def test_a_delete_waits_for_a_writer_that_is_taking_up_the_same_blob(postgres_url, monkeypatch):
    store, add, deletions = SQLStore(postgres_url), _blobs.RunBlobs.add, []
    write(store, "old", b"shared")

    def add_and_let_the_delete_in(*arguments):
        add(*arguments)
        deletions.append(pool.submit(store.delete, "old"))
        while not deletions[0].done() and not execute(postgres_url, "SELECT 1 FROM pg_locks WHERE NOT granted"):
            pass

    monkeypatch.setattr(_blobs.RunBlobs, "add", add_and_let_the_delete_in)
    with ThreadPoolExecutor(1) as pool:
        write(store, "new", b"shared")
    deletions[0].result()
    assert store.blob_reader("new")(blob_digest(b"shared")) == b"shared"


def test_a_run_that_is_deleted_while_it_is_read_is_read_whole(store, monkeypatch):
    write(store, "r", value=NOISE)
    get = _blobs.RunBlobs.get
    monkeypatch.setattr(_blobs.RunBlobs, "get", lambda *arguments: store.delete("r") or get(*arguments))
    assert (store.read("r")[1].data, store.runs()) == ({"value": NOISE}, [])


def test_the_next_delete_frees_what_an_interrupted_one_left(store, store_url, monkeypatch):
    write(store, "a", b"only a's", b"taken up")
    with monkeypatch.context() as patch:
        patch.setattr("ferrule_store_sql._store.free_released", lambda connection: None)
        store.delete("a")
    write(store, "b", b"taken up")
    write(store, "c")
    store.delete("c")
    assert execute(store_url, "SELECT digest FROM ferrule_blobs") == [(blob_digest(b"taken up"),)]


@pytest.mark.parametrize("statement", ["UPDATE ferrule_records SET data = '{}'", "DELETE FROM ferrule_records"])
def test_a_damaged_run_is_not_copied(store, store_url, statement):
    write(store, "r", value=1)
    execute(store_url, f"{statement} WHERE sequence = 1")
    with pytest.raises(StoreError, match="damaged"):
        store.copy("r", "fork", 2)
    assert [run.run_id for run in store.runs()] == ["r"]


def test_a_copy_that_fails_at_its_end_leaves_nothing(store, store_url, monkeypatch):
    write(store, "r", b"file")
    before = contents(store_url)
    monkeypatch.setattr(_blobs, "_SHARE", "not SQL ? ? ?")
    with pytest.raises(StoreError):
        store.copy("r", "fork", 2)
    assert contents(store_url) == before


def test_the_fork_of_an_old_run_is_new(store):
    with closing(store.open("r")) as log:
        log.append(Record("task", "0", {"task": "Go."}, 1.0))
    store.copy("r", "fork", 1)
    assert [(run.run_id, run.updated > 1e9) for run in store.runs()] == [("fork", True), ("r", False)]


def test_skipped_records_are_not_even_read(store, store_url):
    write(store, "r", value=NOISE)
    execute(store_url, "UPDATE ferrule_records SET checksum = '' WHERE sequence = 0")
    for start, kinds in [(1, ["result"]), (2, [])]:
        with closing(store.open_from("r", start)) as log:
            assert (log.skipped, [record.kind for record in log.records]) == (start, kinds)
