"""What the conformance suite leaves out of `runs`: its cost, bad arguments, and runs from format 1."""

import multiprocessing
import os
import signal
from contextlib import closing
from random import Random

import pytest
from store_helpers import database, execute, filled

from ferrule import SQLStore, StoreError
from ferrule.stores import Record
from ferrule_store_sql import _listing, _records, _values
from ferrule_store_sql._connection import Connection


def write(store, run_id, **metadata):
    with closing(store.open(run_id)) as log:
        log.append(Record("task", "0", {"task": "Go.", "metadata": metadata}))


def write_as_format_1(url, runs):
    """Each is an id, a state and metadata."""
    mark = "?" if url.startswith("sqlite") else "%s"
    summaries, records = [], []
    for time, (run_id, state, metadata) in enumerate(runs):
        text = _values.encode("task", {"task": "Old.", "metadata": metadata})
        summaries.append((run_id, '"Old."', state, float(time), float(time), 1))
        records.append((run_id, 0, "task", "0", float(time), _records.checksum(run_id, 0, "task", "0", text), text))
    with database(url) as connection:
        (cursor := connection.cursor()).execute("BEGIN")
        for table, rows in [("runs (run_id, task, state, started, updated, length)", summaries), ("records", records)]:
            cursor.executemany(f"INSERT INTO ferrule_{table} VALUES ({', '.join(mark for _ in rows[0])})", rows)
        cursor.execute("COMMIT")


def ids(runs):
    return [run.run_id for run in runs]


def unlisted(url):
    return sorted(run_id for (run_id,) in execute(url, "SELECT run_id FROM ferrule_runs WHERE listed = 0"))


def test_runs_of_format_1_are_found_before_and_after_the_upgrade(store_url):
    store = SQLStore(filled(store_url, "runs"))
    before = store.runs()
    for _ in range(2):
        [found] = store.runs(metadata={"team": "billing"}, state="success", limit=1)
        assert (found, found.metadata) == (store.summary("finished"), {"team": "billing"})
        assert store.runs(after=before[1].cursor, limit=1) == before[2:3]
        write(store, "new")
    assert (store.runs()[1:], unlisted(store_url)) == (before, [])


def test_a_process_of_format_1_may_go_on_writing_after_the_upgrade(store_url):
    store = SQLStore(filled(store_url, "runs"))
    with closing(store.open("finished")):  # it holds this one, and is about to start another
        write(store, "new")
        execute(store_url, "UPDATE ferrule_runs SET state = 'paused', updated = 9e9 WHERE run_id = 'finished'")
    write_as_format_1(store_url, [("late", "paused", {"team": "billing"}), ("other", "paused", {})])
    for left in (["finished", "late", "other"], []):
        assert ids(store.runs(state="paused", metadata={"team": "billing"})) == ["finished", "late"]
        assert unlisted(store_url) == left
        write(SQLStore(store_url), "new")


def test_a_damaged_run_of_format_1_is_listed_and_spares_the_rest(store_url):
    store = SQLStore(filled(store_url, "runs"))
    execute(store_url, "UPDATE ferrule_records SET data = '' WHERE run_id = 'paused'")
    before = store.runs()
    write(store, "new")
    assert (len(before), store.runs()[1:], unlisted(store_url)) == (4, before, ["paused"])


@pytest.mark.needs("processes to kill")
def test_a_kill_while_old_runs_are_being_listed_hides_none(store_url, monkeypatch):
    write_as_format_1(filled(store_url, "runs"), [(f"old {n}", "paused", {"user": "ada"}) for n in range(5)])
    monkeypatch.setattr(_listing, "_LISTED_AT_ONCE", 3)

    def die_halfway():
        add = _listing.RunListing.add

        def add_and_die(listing, record):
            add(listing, record)
            if listing._run_id == "old 1":
                os.kill(os.getpid(), signal.SIGKILL)

        _listing.RunListing.add = add_and_die
        write(SQLStore(store_url), "killed")

    (writer := multiprocessing.get_context("fork").Process(target=die_halfway)).start()
    writer.join()
    for left in (6, 0):
        store = SQLStore(store_url)
        assert ids(store.runs(metadata={"user": "ada"})) == [f"old {4 - n}" for n in range(5)]
        assert (writer.exitcode, len(unlisted(store_url))) == (-signal.SIGKILL, left)
        write(store, "new")


def test_any_pages_agree_with_a_plain_search(store_url):
    random, store = Random(22), SQLStore(filled(store_url, "runs"))

    def some_metadata():
        return {name: random.choice([1, "1", None]) for name in random.sample("abc", random.randrange(3))}

    def some_runs(prefix):
        return [(f"{prefix}{n}", random.choice(["paused", "success"]), some_metadata()) for n in range(30)]

    write_as_format_1(store_url, some_runs("listed"))
    write(store, "new")
    write_as_format_1(store_url, some_runs("Not listed"))
    everything = store.runs()
    assert (len(everything), [run.updated for run in everything]) == (
        65,
        sorted((run.updated for run in everything), reverse=True),
    )
    for _ in range(25):
        state, metadata, found = random.choice([None, "paused"]), some_metadata(), []
        options = {"state": state, "metadata": metadata, "limit": random.randint(3, 9)}
        while page := store.runs(after=found[-1].cursor if found else None, **options):
            found += page
        assert found == [
            run for run in everything if state in (None, run.state) and metadata.items() <= run.metadata.items()
        ]


def work_for_a_page(store, monkeypatch, **filters):
    """SQLite's instructions, or the pages that PostgreSQL reads."""
    work, execute_statement = [], Connection.execute

    def counted(connection, statement, *parameters):
        if "UNION" in statement and store.url.startswith("sqlite"):
            connection.database.connection().set_progress_handler(lambda: work.append(1), 10)
        elif "UNION" in statement:
            explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}"
            [([found],)] = execute_statement(connection, explain, *parameters)
            work.append(found["Plan"]["Shared Hit Blocks"] + found["Plan"]["Shared Read Blocks"])
        return execute_statement(connection, statement, *parameters)

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "execute", counted)
        assert len(store.runs(limit=5, **filters)) == 5
    return sum(work)


@pytest.mark.needs("thousands of runs")
def test_a_page_takes_no_more_work_among_many_runs(store_url, monkeypatch):
    ada, store = {"user": "ada", "app": "shop"}, SQLStore(filled(store_url, "runs"))
    filters = [{}, {"state": "paused"}, {"metadata": ada}, {"metadata": {"user": "bob"}, "state": "failed"}]
    first = [("paused", ada), ("failed", ada | {"user": "bob"})] * 50
    more = [("success", ada | {"user": "bob"})] * 2000
    work = []
    for runs in (first, first + more):
        write_as_format_1(store_url, [(f"{len(work)} {n}", *run) for n, run in enumerate(runs)])
        write(SQLStore(store_url), "new")
        store.runs()  # PostgreSQL's first scan clears the index of what has changed
        work.append([work_for_a_page(store, monkeypatch, **each) for each in filters])
    assert all(0 < many < 3 * few for few, many in zip(*work, strict=True)), work


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"after": "page 2"}, "not a cursor"),
        ({"after": "WzEsMl0="}, "not a cursor"),
        ({"after": 7}, "not a cursor"),
        ({"limit": -1}, "from 0 up"),
        ({"limit": "5"}, "from 0 up"),
        ({"state": "a\0"}, "A state is"),
        ({"metadata": "user"}, "plain values"),
        ({"metadata": {"user": object()}}, "plain values"),
    ],
)
def test_bad_arguments_are_named(sqlite_url, arguments, message):
    write(store := SQLStore(sqlite_url), "r", user=object())
    with pytest.raises(StoreError, match=message):
        store.runs(**arguments)


def test_deleting_erases_the_metadata(store_url):
    write(store := SQLStore(store_url), "r", user="ada")
    store.delete("r")
    assert execute(store_url, "SELECT * FROM ferrule_listing") == []
