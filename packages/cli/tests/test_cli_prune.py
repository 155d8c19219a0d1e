import sqlite3
import time
from contextlib import closing

import pytest

from ferrule import SQLStore
from ferrule.stores import Record
from ferrule_cli import ExitCode

DAY = 86400


@pytest.fixture
def store(folder, monkeypatch):
    """All its runs began 100 days ago."""
    monkeypatch.setenv("FERRULE_STORE", "sqlite:///runs.db")
    store, now = SQLStore("sqlite:///runs.db"), time.time()
    for run_id, state, days in [("a", "failed", 50), ("b", "success", 40), ("p", "paused", 45), ("new", "success", 2)]:
        with closing(store.open(run_id)) as log:
            log.append(Record("task", "0", {"task": "Go."}, now - 100 * DAY))
            log.append(Record("end", "1", {"state": state}, now - days * DAY))
    return store


def ids(store):
    return sorted(run.run_id for run in store.runs())


@pytest.mark.parametrize("age", ["30d", "30", "720h", "4.5w", "43200 min"])
def test_old_runs_go_and_paused_ones_stay(ferrule, store, age):
    result = ferrule("runs", "prune", "--older-than", age)
    assert (result.code, result.out, ids(store)) == (ExitCode.OK, "a\nb\n", ["new", "p"])
    assert "--include-paused" in result.err
    assert (ferrule("runs", "prune", "--older-than", age, "--include-paused").out, ids(store)) == ("p\n", ["new"])


@pytest.mark.parametrize(("flags", "left"), [([], ["a", "new", "p"]), (["--dry-run"], ["a", "b", "new", "p"])])
def test_a_held_run_stays_and_a_dry_run_only_tells(ferrule, store, flags, left):
    with closing(store.open("a")):
        result = ferrule("runs", "prune", "--older-than", "30d", "--json", *flags)
    assert result.json == {"dry_run": bool(flags), "deleted": ["b"], "paused": ["p"], "in_use": ["a"], "failed": []}
    assert (result.code, ids(store)) == (ExitCode.OK, left)


def test_a_run_that_goes_on_after_it_was_listed_stays(ferrule, store, monkeypatch):
    listed = store.runs()
    with closing(store.open("b")) as log:
        log.append(Record("task", "1", {"task": "More."}))
    with monkeypatch.context() as patch:
        patch.setattr(SQLStore, "runs", lambda self: listed)
        assert ferrule("runs", "prune", "--older-than", "30d").out == "a\n"
    assert ids(store) == ["b", "new", "p"]


def test_a_damaged_run_is_named_and_the_others_still_go(ferrule, store):
    with closing(sqlite3.connect("runs.db", isolation_level=None)) as database:
        database.execute("UPDATE ferrule_records SET data = '' WHERE run_id = 'a'")
    result = ferrule("runs", "prune", "--older-than", "30d")
    assert (result.code, result.out, ids(store)) == (ExitCode.FAILED, "b\n", ["a", "new", "p"])
    assert "a was kept" in result.err


@pytest.mark.parametrize(
    "words",
    ["prune", "prune --older-than 6m", "prune --older-than=-1d", "prune a --older-than 1d", "delete a --dry-run"],
)
def test_an_unclear_request_deletes_nothing(ferrule, store, words):
    assert (ferrule("runs", *words.split()).code, len(ids(store))) == (ExitCode.USAGE, 4)
