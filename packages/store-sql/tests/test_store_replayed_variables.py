"""A replay that no record can vouch for is checked by its variables."""

import time

import pytest
from store_helpers import break_off, paused

from ferrule import CodeAgent, SQLStore
from ferrule.errors import InexactResume
from ferrule.snapshots import Snapshot
from ferrule.testing import ScriptedModel, code
from ferrule_sandbox._snapshots import REPLAY_SECONDS, Snapshots
from ferrule_sandbox.guest import marks
from ferrule_sandbox.guest.masks import Masks

PID = "import os, subprocess\n"


@pytest.mark.parametrize(
    ("block", "name"),
    [
        ("born = os.getpid()\npay(100)", "born"),
        ("def main():\n    ids = {'a': [os.getpid()]}\n    pay(1)\n    pay(100)\nmain()", "ids in main"),
        ("import sqlite3\nrow = sqlite3.connect(':memory:').execute('select random()').fetchone()\npay(100)", "row"),
        ("said = os.popen('echo $$').read()\npay(100)", "said"),
    ],
)
def test_a_paused_block_that_comes_out_differently_makes_no_call(bank, block, name):
    paused(bank.code_agent(PID + block).run, "Go.", run_id="r")
    with pytest.raises(InexactResume, match=f"gave {name} another value"):
        bank.code_agent().resume("r", approve=True)
    assert 100 not in bank.paid


def test_a_difference_that_reaches_a_call_is_reported_as_a_divergence(bank):
    paused(bank.code_agent(PID + "born = os.getpid()\npay(1)\npay(100 + born)").run, "Go.", run_id="r")
    assert bank.code_agent("final_answer('told')").resume("r", approve=True) == "told"
    assert (bank.paid, [each.kind for each in bank.notices]) == ([1], ["divergence"])


def test_addresses_keys_and_the_sandboxs_path_are_no_difference(bank):
    block = (
        "said = os.popen('echo x').read()\nshown, here = repr(object()), os.getcwd()\n"
        "key = os.popen('echo $KEY').read()\n"
        "huge = 10 ** 9000\nfinal_answer(pay(100))"
    )
    with bank.code_agent(PID + block, executor_kwargs={"env": {"KEY": "first-secret"}}) as first:
        paused(first.run, "Go.", run_id="r")
        second = bank.code_agent(executor_kwargs={"env": {"KEY": "other-secret"}})
        assert (second.resume("r", approve=True), bank.notices) == ("paid 100", [])


@pytest.mark.parametrize(("command", "notices"), [("echo same", 0), ("echo $$", 1)])
def test_without_checkpoints_a_program_that_says_something_else_is_reported(bank, recwarn, command, notices):
    block = f"done = subprocess.run({command!r}, shell=True, capture_output=True)"
    break_off(bank.code_agent(PID + block, checkpoints=False))
    assert bank.code_agent("final_answer(done.returncode)", checkpoints=False).resume("r") == 0
    assert ["gave done another value" in each.message for each in bank.notices] == [True] * notices
    assert sum(each.category is RuntimeWarning for each in recwarn) == notices


def test_without_checkpoints_a_paused_block_is_stopped_and_reported(bank):
    block = "said = subprocess.check_output('echo $$', shell=True)\npay(100)"
    paused(bank.code_agent(PID + block, checkpoints=False).run, "Go.", run_id="r")
    assert bank.code_agent("final_answer('told')", checkpoints=False).resume("r", approve=True) == "told"
    assert (bank.paid, {each.kind for each in bank.notices}) == ([], {"divergence"})


BY_ADDRESS = (
    "class Node:\n    pass\nnodes = [Node() for _ in range(30)]\ndrawn = sum(map(hash, nodes)) + os.getsid(0)\n"
)


def has_checkpoint(bank):
    return any(snapshot and snapshot.checkpoint for _, snapshot in SQLStore(bank.store).load("r").snapshots())


@pytest.mark.parametrize(
    "blocks",
    [
        ["order = list({('a', None), ('b', None)})"],
        ["import zipfile\nzipfile.ZipFile('a', 'w').close()"],
        ["import os\ndef born(): return os.getpid()", "n = born()"],
    ],
)
def test_a_block_that_is_likely_to_differ_gets_a_checkpoint(bank, blocks):
    break_off(bank.code_agent(*blocks))
    assert [each for each in SQLStore(bank.store).read("r") if each.kind == "ran"][-1].data["snapshot"]["checkpoint"]


def test_so_does_any_block_with_a_library_when_the_model_takes_its_time(bank):
    replies = iter([PID + BY_ADDRESS, "final_answer(drawn)"])

    def reply(_):
        time.sleep(REPLAY_SECONDS + 0.1)
        return code(next(replies))

    drawn = CodeAgent([bank.pay], ScriptedModel(reply), store=bank.store, verbosity_level=-1).run("Go.", run_id="r")
    assert bank.code_agent("final_answer(drawn)").run("Again.", run_id="r", reset=False) == drawn


def test_a_block_on_plain_data_gets_none(bank):
    bank.code_agent("rows = [{'n': n} for n in range(3)]", "print(pay(len(rows)))", "final_answer(1)").run(
        "Go.", run_id="r"
    )
    assert not has_checkpoint(bank)


def test_a_finished_block_that_comes_out_differently_is_an_error_though_nothing_printed_it(bank, monkeypatch):
    monkeypatch.setattr(Snapshots, "_checkpoint", lambda _: Snapshot())  # as when there is no time to spare
    break_off(bank.code_agent(PID + BY_ADDRESS))
    with pytest.warns(RuntimeWarning), pytest.raises(InexactResume) as raised:
        bank.code_agent("final_answer(drawn)").resume("r")
    assert raised.value.lost == ["drawn"]


@pytest.mark.parametrize("is_written", [False, True])
def test_threads_may_race_differently_unless_a_file_holds_the_first_outcome(bank, is_written):
    block = (
        "import os, threading\nseen = []\n"
        "(t := threading.Thread(target=lambda: seen.append(os.getpid()))).start()\nt.join()\n"
        f"print(seen if {is_written} else 0, file=open('seen', 'w'))\nfinal_answer(pay(100))"
    )
    paused(bank.code_agent(block).run, "Go.", run_id="r")
    if is_written:
        with pytest.raises(InexactResume, match="gave seen another value"):
            bank.code_agent().resume("r", approve=True)
    else:
        assert bank.code_agent().resume("r", approve=True) == "paid 100"


def test_temporary_names_are_the_same_after_a_checkpoint(bank):
    blocks = (
        "import os, tempfile\ntempfile.mkdtemp()\nborn = os.getpid()",
        "made = tempfile.mkdtemp()\npay(100)\nfinal_answer(os.listdir(made))",
    )
    paused(bank.code_agent(*blocks).run, "Go.", run_id="r")
    assert (bank.code_agent().resume("r", approve=True), bank.notices) == ([], [])


@pytest.mark.filterwarnings("ignore:A value of type")
def test_a_paused_block_that_needs_a_tools_live_result_says_so_to_the_caller(bank):
    def bills() -> object:
        """List the bills."""
        return iter([100, 1])

    paused(bank.code_agent("for bill in bills():\n    pay(bill)", tools=[bills]).run, "Go.", run_id="r")
    with pytest.raises(InexactResume, match="the object behind list_iterator"):
        bank.code_agent(tools=[bills]).resume("r", approve=True)
    assert bank.code_agent("final_answer('told')", tools=[bills]).resume("r", allow_inexact=True) == "told"
    assert bank.paid == [100]


@pytest.mark.parametrize(
    "value",
    [
        "{os.getpid(): 1}",
        "collections.namedtuple('Row', 'n')(os.getpid())",
        "collections.deque([os.getpid()])",
        "Slotted(os.getpid())",
        "sqlite3.Row(cursor := sqlite3.connect(':memory:').execute('select random()'), cursor.fetchone())",
        "__import__('pandas').DataFrame({'n': [os.getpid()]})",
    ],
)
def test_a_difference_is_seen_within(bank, value):
    block = (
        "import collections, os, sqlite3\nclass Slotted:\n    __slots__ = ('n', 'unset')\n"
        "    def __init__(self, n): self.n = n\n    def __getattr__(self, name): return pay(1)\n"
    )
    paused(bank.code_agent(f"{block}held = {value}\npay(100)").run, "Go.", run_id="r")
    with pytest.raises(InexactResume, match="gave held another value"):
        bank.code_agent().resume("r", approve=True)
    assert bank.paid == []


def test_looking_at_a_functions_variables_keeps_none_alive_and_spares_its_locals(bank):
    block = (
        "def write():\n    file = open('n', 'w')\n    file.write('data')\n    pay(1)\n    del file\n"
        "    return open('n').read()\n"
        "def describe(n):\n    own = locals()\n    pay(1)\n    return own['n']\nfinal_answer([write(), describe(2)])"
    )
    assert bank.code_agent(block).run("Go.") == ["data", 2]


def test_a_glance_reads_a_bounded_part_of_a_value(monkeypatch):
    monkeypatch.setattr(marks, "digest_of", lambda data: [len(data)])
    masks = Masks({"secrets": [], "env": {}, "root": "/root"})
    assert marks.glance_at([["x" * 50_000] * 1000] * 1000, masks)[0] < 150_000


def test_timeit_gives_the_same_time_again(bank):
    block = "import timeit\nseconds = timeit.timeit(int, number=9)\nfinal_answer(pay(100))"
    paused(bank.code_agent(block).run, "Go.", run_id="r")
    assert bank.code_agent().resume("r", approve=True) == "paid 100"
