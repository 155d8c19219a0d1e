"""Each failure names its cause, and leaves the store as it was."""

import json
import os
import resource
import stat
import sys
import traceback
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
from store_helpers import Bank, answer, break_off, contents, database, execute, paused
from store_postgres import free_port

from ferrule import SQLStore, tool
from ferrule.errors import ConfigurationError, RunBusy, RunNotFound, StoreError
from ferrule.stores import Record, Unstored
from ferrule.testing import tool_call
from ferrule_store_sql import _records, _sqlite

needs_postgres = pytest.mark.needs("PostgreSQL")


def waiting(url):
    """A bank whose run "r" has paid 1, and waits to pay 100."""
    bank = Bank(url)
    paused(bank.json_agent(tool_call("pay", amount=1), tool_call("pay", amount=100)).run, "Pay.", run_id="r")
    return bank


def assert_refused(bank, message, agent=None):
    before = contents(bank.store)
    with pytest.raises(StoreError, match=message):
        (agent or bank.json_agent(answer("ok"))).resume("r", approve=True)
    assert (contents(bank.store), bank.paid) == (before, [1])


def assert_goes_on(bank):
    assert (bank.json_agent(answer("ok")).resume("r", approve=True), bank.paid) == ("ok", [1, 100])


def path_of(url):
    return Path(url.removeprefix("sqlite:///"))


def test_an_unknown_id(store_url):
    bank = waiting(store_url)
    before = contents(store_url)
    with pytest.raises(StoreError, match=r"'typo' is not in this store.*ferrule runs"):
        bank.json_agent().resume("typo")
    assert contents(store_url) == before


def test_a_mistyped_path_creates_nothing(tmp_path):
    for url in (f"sqlite:///{tmp_path}/runs.db", f"sqlite:///{tmp_path}/folder/runs.db"):
        with pytest.raises(StoreError, match="not in this store"):
            Bank(url).json_agent().resume("r")
        assert SQLStore(url).runs() == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("make", "message"), [(Path.mkdir, "is a directory.*add a file name"), (os.mkfifo, "pipe.*name a regular file")]
)
def test_a_path_that_is_no_file_is_called_what_it_is(tmp_path, make, message):
    make(path := tmp_path / "runs")
    bank, mode = Bank(url := f"sqlite:///{path}"), path.stat().st_mode
    for attempt in (SQLStore(url).runs, lambda: bank.json_agent(answer("ok")).run("Pay.")):
        with pytest.raises(StoreError, match=message):
            attempt()
    assert (list(tmp_path.rglob("*")), path.stat().st_mode) == ([path], mode)


def test_a_path_that_passes_through_a_file(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(StoreError, match="has a file where its path needs a directory"):
        Bank(f"sqlite:///{tmp_path}/notes/runs.db").json_agent(answer("ok")).run("Pay.")


def test_a_store_that_cannot_be_opened_is_not_called_damaged(sqlite_url):
    waiting(sqlite_url)
    store, limits = SQLStore(sqlite_url), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))  # file permissions would not stop root
    try:
        with pytest.raises(StoreError, match="cannot be opened"):
            store.runs()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_an_id_that_is_taken(store_url):
    bank = waiting(store_url)
    with pytest.raises(StoreError, match="already exists: resume it"):
        bank.json_agent(answer("ok")).run("Other.", run_id="r")
    assert_goes_on(bank)


def test_a_run_that_is_being_driven(store_url):
    bank = waiting(store_url)
    with closing(SQLStore(store_url).open("r")):
        assert_refused(bank, "another process or thread is running it")
    assert_goes_on(bank)


def test_busy_and_unknown_runs_have_errors_of_their_own(store_url):
    store = SQLStore(waiting(store_url).store)
    for attempt in (store.read, store.load, store.delete, store.blob_reader, lambda name: store.copy(name, "new", 1)):
        with pytest.raises(RunNotFound):
            attempt("typo")
    with closing(store.open("held")):
        for attempt in (store.open, store.delete, lambda name: store.copy("r", name, 1)):
            with pytest.raises(RunBusy):
                attempt("held")


def test_other_tools(store_url):
    def refund(amount: int) -> str:
        """Refund."""

    def pay(cents: int) -> str:
        """Pay."""

    bank = waiting(store_url)
    assert_refused(bank, "refund is new", bank.json_agent(tools=[refund]))
    assert_refused(bank, "clerk is new", bank.json_agent(managed_agents=[bank.json_agent(name="clerk")]))
    assert_refused(bank, "the action format has changed", bank.code_agent())
    (agent := bank.json_agent()).tools["pay"] = tool(pay)
    assert_refused(bank, "pay has changed", agent)
    del agent.tools["pay"]
    assert_refused(bank, "pay is missing", agent)
    bank.pay.description = "Reworded."
    assert_goes_on(bank)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE ferrule_format SET version = 3", "the newer format 3, not 2: upgrade Ferrule"),
        ("DELETE FROM ferrule_format", "is damaged"),
        ("UPDATE ferrule_records SET data = replace(data, '100', '900')", "damaged .*changed or missing"),
        ("DELETE FROM ferrule_records WHERE sequence = 2", "damaged .*record 2 of the run 'r'"),
        ("DELETE FROM ferrule_records WHERE sequence > 2", "damaged .*has 3 of its 8 records"),
        ("ALTER TABLE ferrule_records RENAME COLUMN data TO other", "is damaged"),
        ("DELETE FROM ferrule_runs", "is damaged"),
    ],
)
def test_rows_that_cannot_be_used(store_url, statement, message):
    bank = waiting(store_url)
    execute(store_url, statement)
    assert_refused(bank, message)


def test_a_damaged_run_spares_the_others_and_can_be_deleted(store_url):
    bank, store = waiting(store_url), SQLStore(store_url)
    bank.json_agent(answer("other")).run("Other.", run_id="other")
    execute(store_url, "UPDATE ferrule_records SET data = '' WHERE run_id = 'r'")
    store.delete("r")
    assert [store.load(run.run_id).output for run in store.runs()] == ["other"]


def another_database(path):
    path.unlink()
    execute(f"sqlite:///{path}", "CREATE TABLE orders (id)")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("shopping list\n" * 50), "is not a Ferrule store"),
        (another_database, "is not a Ferrule store"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff")), "is damaged"),
    ],
)
def test_a_file_that_cannot_be_used(sqlite_url, spoil, message):
    bank, path = waiting(sqlite_url), path_of(sqlite_url)
    spoil(path)
    before = path.read_bytes()
    agent = bank.json_agent(answer("ok"))
    for attempt in (lambda: agent.resume("r", approve=True), lambda: agent.run("New."), SQLStore(sqlite_url).runs):
        with pytest.raises(StoreError, match=message):
            attempt()
    assert (path.read_bytes(), list(path.parent.iterdir()), bank.paid) == (before, [path], [1])


def test_a_file_that_another_program_has_locked(sqlite_url, monkeypatch):
    bank = waiting(sqlite_url)
    monkeypatch.setattr(_sqlite, "BUSY_SECONDS", 0.01)
    with database(sqlite_url) as other:
        other.execute("BEGIN IMMEDIATE")
        assert_refused(bank, "is locked by another program")
    assert_goes_on(bank)


@needs_postgres
def test_a_table_that_another_program_has_locked(postgres_url, monkeypatch):
    bank = waiting(postgres_url)
    monkeypatch.setattr("ferrule_store_sql._postgres_session._SETTINGS", "SET lock_timeout = '10ms'")
    SQLStore(postgres_url).close()  # the next connections get that setting
    with database(postgres_url) as other, other.transaction():
        other.execute("LOCK ferrule_records IN EXCLUSIVE MODE")
        assert_refused(bank, "is locked by another program")
    assert_goes_on(bank)


def test_a_full_sqlite_database(sqlite_url, monkeypatch):
    """SQLite reports its page limit exactly as it does a full disk."""
    bank, connect = waiting(sqlite_url), _sqlite.SQLiteFile.connect

    def connect_without_room(file):
        (connection := connect(file)).database.execute_sql("PRAGMA max_page_count = 1")
        return connection

    before = contents(sqlite_url)
    with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"disk is full.*free some space"):  # noqa: PT012
        patch.setattr(_sqlite.SQLiteFile, "connect", connect_without_room)
        bank.json_agent(answer("ok")).run("long " * 5000)
    assert contents(sqlite_url) == before
    assert_goes_on(bank)


def test_a_disk_that_fills_between_a_call_and_its_record(bank):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def export() -> str:
        """Export."""
        bank.paid.append("export")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        return Random(0).randbytes(2 << 20).hex()  # too large even when compressed

    agent = bank.code_agent("try:\n    export()\nexcept BaseException:\n    pass\npay(1)", tools=[export])
    try:
        with pytest.raises(StoreError, match="disk"):
            agent.run("Export.", run_id="r")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert SQLStore(bank.store).read("r")[-1].kind == "start"
    assert bank.code_agent("final_answer('checked')", tools=[export]).resume("r") == "checked"
    assert (bank.paid, [notice.kind for notice in bank.notices]) == (["export"], ["unknown_outcome"])


@needs_postgres
def test_a_server_that_reports_a_full_disk(postgres_url):
    bank = waiting(postgres_url)
    execute(
        postgres_url,
        "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
        "CREATE TRIGGER full_disk BEFORE INSERT ON ferrule_records EXECUTE FUNCTION full_disk()",
    )
    assert_refused(bank, "free some space, then resume")
    execute(postgres_url, "DROP TRIGGER full_disk ON ferrule_records")
    assert_goes_on(bank)


@needs_postgres
def test_a_driver_that_lost_its_connection_stops(postgres_url):
    bank = Bank(f"{postgres_url}&application_name=doomed")

    def cut_connection(messages):
        execute(
            postgres_url,
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'doomed'",
        )
        return tool_call("pay", amount=2)

    with pytest.raises(StoreError, match="cannot be reached"):
        bank.json_agent(tool_call("pay", amount=1), cut_connection).run("Pay.", run_id="r")
    assert (bank.json_agent(answer("ok")).resume("r"), bank.paid) == ("ok", [1])


def test_a_driver_whose_lock_was_taken_cannot_write(sqlite_url):
    store = SQLStore(waiting(sqlite_url).store)
    with closing(store.open("r")) as first:
        [lock] = path_of(sqlite_url).parent.glob("*-lock-*")
        lock.unlink()
        with closing(store.open("r")) as second:
            second.append(Record("start", "9.call1", {"by": "second"}))
        with pytest.raises(StoreError, match="changed by another driver"):
            first.append(Record("start", "9.call1", {"by": "first"}))
    assert store.read("r")[-1].data == {"by": "second"}


@needs_postgres
@pytest.mark.parametrize("form", ["{user}:hunter%402@{rest}", "{user}@{rest}?password=hunter%402"])
def test_a_password_is_used_and_never_shown(postgres_server, form):
    user = f"user_{os.urandom(4).hex()}"
    execute(postgres_server, f"CREATE ROLE {user} LOGIN PASSWORD 'hunter@2'")
    url = "postgresql://" + form.format(user=user, rest=postgres_server.partition("@")[2])
    assert SQLStore(url).runs() == []
    assert execute(SQLStore(url).conninfo, "SELECT current_user") == [(user,)]
    closed = f"postgresql://{form.format(user=user, rest=f'127.0.0.1:{free_port()}/postgres')}"
    for wrong, message in ((url, "its permissions"), (url.replace("%402", "3"), "password"), (closed, "be reached")):
        with pytest.raises(StoreError, match=message) as caught:
            Bank(wrong).json_agent().run("Pay.")
        assert "hunter" not in "".join(traceback.format_exception(caught.value)) + repr(SQLStore(wrong))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("runs.db", "A store is a URL"),
        ("sqlite://runs.db", "is a file"),
        ("sqlite:///:memory:", "is a file"),
        ("mysql://host/runs", "no store named 'mysql'"),
        ("postgresql://me:hunter/2@127.0.0.1/runs", "percent-encoded"),
    ],
)
def test_a_bad_url(url, message):
    with pytest.raises(ConfigurationError, match=message) as caught:
        Bank(url).json_agent()
    assert "hunter" not in str(caught.value)


def test_a_new_file_is_private_and_deleting_erases(tmp_path):
    path = tmp_path / "a b?#%20é" / "runs.db"
    store = SQLStore(waiting(f"sqlite:///{path}").store)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]
    assert b"paid 1" in path.read_bytes()
    store.delete("r")
    assert (list(path.parent.iterdir()), b"paid 1" in path.read_bytes()) == ([path], False)


def test_a_value_past_the_limit_is_left_out(sqlite_url):
    with closing(SQLStore(sqlite_url).open("r")) as log:
        log.append(Record("task", "0", {"task": "Go.", "variables": {"large": "x" * (65 << 20), "small": 1}}))
    assert SQLStore(sqlite_url).read("r")[0].data["variables"] == {"large": Unstored("str"), "small": 1}


def test_reading_imports_and_calls_nothing_that_a_record_names(bank, tmp_path, monkeypatch):
    (tmp_path / "store_canary.py").write_text("class Report: ...")
    monkeypatch.syspath_prepend(tmp_path)
    break_off(bank.json_agent())
    [(text,)] = execute(bank.store, "SELECT data FROM ferrule_records WHERE sequence = 0")
    named = {"$": "dataclass", "v": ["store_canary:Report", ["total"], False, [3]]}
    text = json.dumps(json.loads(text) | {"output_type": "store_canary:Report", "metadata": {"report": named}})
    with database(bank.store) as connection:
        checksum = _records.checksum("r", 0, "task", "0", text)
        connection.execute("UPDATE ferrule_records SET data = ?, checksum = ? WHERE sequence = 0", (text, checksum))
    assert SQLStore(bank.store).load("r").metadata["report"].total == 3
    with pytest.raises(StoreError, match="pass that type as output_type="):
        bank.json_agent().resume("r")
    assert "store_canary" not in sys.modules
