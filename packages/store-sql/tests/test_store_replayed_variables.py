"""A replay that no record can vouch for is checked by its variables."""

import pytest
from store_helpers import break_off, paused

from ferrule.errors import InexactResume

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
        "said = os.popen('echo x').read()\nshown, here, key = repr(object()), os.getcwd(), os.environ['KEY']\n"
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
