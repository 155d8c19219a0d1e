import os
import resource
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from ferrule import Recall
from ferrule.errors import StoreError
from ferrule_tools_recall import _file

FORMAT_1 = Path(__file__).parent / "data" / "recall-format-1.db"


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(FORMAT_1, tmp_path / "memories.db"))


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def test_format_1_still_opens(path):
    home = Recall(path, "home")
    assert [memory.id for memory in home.memories()] == [4, 3, 1]
    assert [home.recall(query)[0].id for query in ("servicing", "cafe", "火曜日")] == [1, 3, 4]
    assert [memory.text for memory in Recall(path, "work").recall("invoice")] == ["Invoices are paid on Fridays."]
    assert home.remember("The boiler is serviced every October.") == 1
    assert home.remember("The bins are green.") == 6
    assert home.forget(1) == 1
    assert home.recall("boiler") == []


@pytest.mark.needs("the embedding model")
def test_the_vectors_of_format_1_fit_the_default_model(path):
    assert Recall(path, "home", embeddings=True).recall("heating maintenance")[0].id == 1
    assert path.read_bytes() == FORMAT_1.read_bytes()


def test_only_remembering_makes_the_file_and_only_its_owner_can_read_it(tmp_path):
    memories = Recall(path := tmp_path / "new" / "memories.db")
    assert (memories.recall("x"), memories.forget(1), list(tmp_path.iterdir())) == ([], 0, [])
    memories.remember("x")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]


def test_an_empty_file_is_a_new_one(path):
    path.write_bytes(b"")
    assert Recall(path).recall("x") == []
    assert Recall(path).remember("x") == 1


def another_database(path):
    path.unlink()
    execute(path, "CREATE TABLE orders (id)")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 2"), "the newer format 2, not 1: upgrade Ferrule"),
        (lambda path: path.write_text("shopping list\n" * 50), "does not hold Ferrule's memories"),
        (another_database, "does not hold Ferrule's memories"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "is damaged"),
        (lambda path: execute(path, "DROP TABLE words"), "is damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_left_alone(path, spoil, message):
    spoil(path)
    before, memories = path.read_bytes(), Recall(path, "home")
    for call in (lambda: memories.remember("new"), lambda: memories.recall("boiler"), lambda: memories.forget(1)):
        with pytest.raises(StoreError, match=message) as caught:
            call()
        assert str(path) in str(caught.value)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("make", "message"), [(Path.mkdir, "is a directory.*add a file name"), (os.mkfifo, "pipe.*name a regular file")]
)
def test_a_path_that_is_no_file_is_called_what_it_is(tmp_path, make, message):
    make(path := tmp_path / "memories")
    for call in (Recall(path).remember, Recall(path).recall):
        with pytest.raises(StoreError, match=message):
            call("x")


def test_a_path_that_passes_through_a_file(path):
    with pytest.raises(StoreError, match="has a file where its path needs a directory"):
        Recall(path / "memories.db").remember("x")


def test_a_locked_file(path, monkeypatch):
    monkeypatch.setattr(_file, "BUSY_SECONDS", 0.01)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreError, match="locked by another program"):
            Recall(path).remember("x")
    assert Recall(path).remember("x") == 6


def test_a_file_that_cannot_grow_loses_nothing(path):
    memories, limits = Recall(path, "home"), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = memories.memories()
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size, limits[1]))
    try:
        with pytest.raises(StoreError, match="disk"):
            memories.remember(" ".join(map(str, range(1000))))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert memories.memories() == before
