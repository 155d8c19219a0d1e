"""A store of format 1 becomes one of format 2 at its first write, wholly or not at all."""

import multiprocessing
import os
import signal
from contextlib import closing
from itertools import count

import peewee
import pytest
from store_helpers import contents, execute, filled

from ferrule import SQLStore, StoreError
from ferrule.errors import RunNotFound
from ferrule.snapshots import blob_digest
from ferrule.stores import Record
from ferrule_store_sql._connection import Connection

fork = multiprocessing.get_context("fork")


@pytest.fixture
def store(store_url):
    return SQLStore(filled(store_url, "runs"))


def format_of(store):
    [(version,)] = execute(store.url, "SELECT version FROM ferrule_format")
    return version


def add_run(store, run_id):
    with closing(store.open(run_id)) as log:
        log.append(Record("task", "0", {"task": "New.", "value": "large" * 1000}))


def old_records(store):
    return [row for row in contents(store.url, "records")[0] if not row[0].startswith("new")]


def test_reading_deleting_and_failing_leave_the_format(store):
    before, digest = contents(store.url), blob_digest(b"")
    assert [store.load(run.run_id).state for run in store.runs()] == [run.state for run in store.runs()]
    with closing(store.open_from("paused", 3)) as log:
        assert (log.skipped, log.has_blob(digest)) == (3, False)
        for get in (log.get_blob, store.blob_reader("paused")):
            with pytest.raises(StoreError, match="is missing"):
                get(digest)
    with pytest.raises(RunNotFound):
        store.copy("typo", "new", 1)
    assert contents(store.url) == before
    store.delete("finished")
    assert (format_of(store), len(store.runs())) == (1, 3)


def put_blob(store, run_id):
    read = store.blob_reader("paused")
    with closing(store.open("paused")) as log:
        log.put_blob(blob_digest(b"file"), b"file")
    assert read(blob_digest(b"file")) == b"file"


@pytest.mark.parametrize("write", [add_run, put_blob, lambda store, run_id: store.copy("paused", run_id, 5)])
def test_any_write_upgrades_and_changes_no_record(store, write):
    before = old_records(store)
    with closing(store.open("finished")) as opened_earlier:
        write(store, "new")
        assert (format_of(store), old_records(store)) == (2, before)
        opened_earlier.append(Record("task", "9", {"task": "long" * 2000}))
    assert store.read("finished")[-1].data == {"task": "long" * 2000}


@pytest.mark.needs("processes to kill")
def test_an_upgrade_that_is_killed_at_any_statement_loses_nothing(store):
    def die_after_statement(number):
        statements = count()

        def fatal(execute_statement):
            def execute_and_die(*arguments, **options):
                cursor = execute_statement(*arguments, **options)
                if next(statements) == number:
                    os.kill(os.getpid(), signal.SIGKILL)
                return cursor

            return execute_and_die

        with closing(store.open(f"new {number}")) as log:
            peewee.Database.execute_sql = fatal(peewee.Database.execute_sql)
            Connection.execute = fatal(Connection.execute)
            log.append(Record("task", "0", {"task": "long" * 2000}))

    before, paused, formats = old_records(store), store.load("paused").pending, []
    while formats[-1:] != [2]:
        (writer := fork.Process(target=die_after_statement, args=[len(formats)])).start()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
        assert (old_records(store), store.load("paused").pending, len(store.runs())) == (before, paused, 4)
        formats.append(format_of(store))
    assert formats.count(1) > 6  # at least one for each table, index and row that it writes
    add_run(store, "new")
    assert store.read("new")[0].data["value"] == "large" * 1000


@pytest.mark.needs("processes")
def test_processes_race_to_upgrade(store):
    before, together = old_records(store), fork.Barrier(4, timeout=60)

    def write(run_id):
        with closing(store.open(run_id)) as log:
            together.wait()
            log.append(Record("task", "0", {"task": "long" * 2000}))

    writers = [fork.Process(target=write, args=[f"new {number}"]) for number in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 4
    assert (format_of(store), old_records(store)) == (2, before)
    assert {store.read(f"new {number}")[0].data["task"] for number in range(4)} == {"long" * 2000}


def test_a_reader_that_meets_an_upgrade_halfway_sees_no_damage(store, monkeypatch):
    execute_statement = Connection.execute

    def upgrade_first(*arguments):
        monkeypatch.setattr(Connection, "execute", execute_statement)
        add_run(store, "new")
        return execute_statement(*arguments)

    monkeypatch.setattr(Connection, "execute", upgrade_first)
    assert len(store.runs()) == 5


@pytest.mark.needs("PostgreSQL")
def test_a_role_that_cannot_create_tables_is_told_what_to_do(postgres_url):
    role, [(schema,)] = f"role_{os.urandom(4).hex()}", execute(filled(postgres_url, "runs"), "SELECT current_schema()")
    grant = f"GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {role}"
    execute(postgres_url, f"CREATE ROLE {role} LOGIN PASSWORD 'secret'; {grant}")
    store = SQLStore(postgres_url.replace("//ferrule@", f"//{role}:secret@"))
    with pytest.raises(StoreError, match="as a role that may create tables"):
        add_run(store, "new")
    assert store.load("paused").state == "paused"
    add_run(SQLStore(postgres_url), "owner's")
    execute(postgres_url, grant)
    add_run(store, "new")
    assert len(store.runs()) == 6
