"""A paused block finds the caller's files as they were up to its call, and as they are from there on."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from store_helpers import break_off, paused

from ferrule.errors import InexactResume


@pytest.fixture
def files(tmp_path):
    (directory := tmp_path / "files").mkdir()
    (directory / "a").write_text("1000")
    return directory


def across_a_pause(bank, before, after, meanwhile=lambda: None, tools=(), **options):
    block = f"import os, shutil, sqlite3\nfrom pathlib import Path\n{before}\npay(100)\nfinal_answer({after})"
    with bank.code_agent(block, tools=tools, executor_kwargs=options) as first:
        paused(first.run, "Go.", run_id="r")
    meanwhile()
    answer = bank.code_agent(tools=tools, executor_kwargs=options).resume("r", approve=True)
    assert (bank.paid, bank.notices) == ([100], [])
    return answer


def test_a_deposit_during_the_pause_is_not_overwritten(bank, files):
    balance = files / "a"
    debit = f"def debit():\n    (p := Path('{balance}')).write_text(str(int(p.read_text()) - 100))\ndebit()"
    across_a_pause(bank, debit, "debit()", lambda: balance.write_text("5900"), write=[files])
    assert balance.read_text() == "5800"


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("sum(int(each.read_text()) for each in Path().iterdir() if each.is_file())", 1000),
        ("[os.path.exists('a'), os.path.lexists('a'), os.access('a', os.R_OK)]", [True] * 3),
        ("[os.path.exists('b'), os.path.lexists('b'), os.access('b', os.R_OK)]", [False] * 3),
        ("None\ntry:\n    seen = open('b').read()\nexcept FileNotFoundError:\n    pass", None),
    ],
)
def test_relative_paths_are_seen_as_they_were(bank, files, question, answer):
    assert (
        across_a_pause(bank, f"seen = {question}", "seen", lambda: (files / "a").rename(files / "b"), folder=files)
        == answer
    )


def test_a_file_that_was_moved_into_the_sandbox_is_there(bank, files):
    moving = f"shutil.move('{files}/a', 'mine')\ntext = open('mine').read()"
    assert across_a_pause(bank, moving, f"[text, os.listdir('{files}')]", write=[files]) == ["1000", []]


def test_a_file_that_a_tool_wrote_into_the_sandbox_is_there(bank):
    def download(path: str) -> None:
        """Download the report."""
        Path(path).write_text("report")

    fetching = "download(os.path.abspath('r'))\ntext = open('r').read()"
    assert across_a_pause(bank, fetching, "text", tools=[download]) == "report"


@pytest.mark.parametrize("change", ["", "\nbooks.execute('update t set n = n - 100')\nbooks.commit()"])
def test_a_database_is_used_again_only_if_it_is_unchanged(bank, files, change):
    with closing(sqlite3.connect(files / "books", isolation_level=None)) as books:
        books.execute("create table t as select 1000 n")
        reading = f"books = sqlite3.connect('{files}/books')\nrows = books.execute('select n from t').fetchall()"
        if change:
            with pytest.raises(InexactResume, match="a second time"):
                across_a_pause(bank, reading + change, "rows", write=[files])
        else:
            assert across_a_pause(bank, reading, "rows", write=[files]) == [(1000,)]
        assert books.execute("select n from t").fetchall() == [(900 if change else 1000,)]


@pytest.mark.filterwarnings("ignore:The code moved")
def test_a_file_that_a_killed_first_block_has_removed_stays_removed(bank, files):
    options = {"executor_kwargs": {"folder": files}}
    break_off(bank.code_agent("import os\nos.remove('a')\nos._exit(1)", **options))
    assert bank.code_agent("import os\nfinal_answer(os.listdir())", **options).resume("r") == []


def test_a_file_that_the_code_has_moved_away_stays_away_after_checkpoints(bank, files):
    (files / "old").mkdir()
    (files / "old/b").touch()
    options = {"executor_kwargs": {"folder": files}}
    moving = "import os, shutil\nos.mkdir('done')\nshutil.move('a', 'done')\nshutil.rmtree('old')\nborn = os.getpid()"
    with pytest.warns(RuntimeWarning, match="only in its sandbox"):
        break_off(bank.code_agent(moving, **options))
    bank.code_agent("born = os.getpid()\nfinal_answer(0)", **options).resume("r")
    last = bank.code_agent("final_answer([os.listdir(), open('done/a').read()])", **options)
    assert (last.run("And?", run_id="r", reset=False), bank.notices) == ([["done"], "1000"], [])
