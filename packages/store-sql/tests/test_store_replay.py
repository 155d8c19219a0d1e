"""Blocks that are run again: what they see of the world, and what happens when they act otherwise."""

from pathlib import Path

import pytest
from store_helpers import break_off, paused, seen

from ferrule import SQLStore, tool
from ferrule.errors import AgentInterrupted

READ_SETTING = "import os\nsetting = int(os.environ['SETTING'])\n"


@pytest.fixture
def agent(bank):
    """`setting` is something that code can see and no record holds, so changing it makes a replay diverge."""

    def build(*blocks, setting=0, sandbox=None, **options):
        executor = {"env": {"SETTING": str(setting)}, **(sandbox or {})}
        imports = ["os", "pathlib", "secrets", "uuid"]
        return bank.code_agent(*blocks, executor_kwargs=executor, additional_authorized_imports=imports, **options)

    return build


def notices(bank):
    return [notice.kind for notice in bank.notices]


def test_clocks_and_random_numbers_repeat_and_then_go_on(bank, agent):
    kept = []

    def keep(values: list[str]) -> None:
        """Keep values."""
        kept.append(values)

    first = """
import datetime, random, secrets, time, uuid
def draw():
    sources = time.time, time.monotonic, datetime.datetime.now, random.random, uuid.uuid4, secrets.token_hex
    return [str(source()) for source in sources]
early = draw()
keep(early)
"""
    second = "late = draw()\nkeep(late)\npay(100)\nfinal_answer([early, late, draw()])"
    paused(agent(first, second, tools=[keep]).run, "Go.", run_id="r")
    early, late, new = agent(tools=[keep]).resume("r", approve=True)
    assert ([early, late], notices(bank)) == (kept, [])
    assert all(len(set(values)) == 3 for values in zip(early, late, new, strict=True))


def test_scratch_files_are_written_again(agent):
    append = "with open('notes.txt', 'a') as file:\n    file.write('line ')\n"
    paused(agent(append, f"{append}pay(100)\nfinal_answer(open('notes.txt').read())").run, "Go.", run_id="r")
    assert agent().resume("r", approve=True) == "line line "


def test_a_call_that_names_a_scratch_file_is_the_same_call(bank, agent):
    def upload(path: str) -> None:
        """Upload a file."""
        bank.paid.append(Path(path).read_text())

    block = "import pathlib\n(chart := pathlib.Path('chart')).write_text('bars')\nupload(str(chart.resolve()))"
    agent(block, "kept = 1\nfinal_answer(chart)", tools=[upload]).run("Draw.", run_id="r")
    resumed = agent("final_answer([kept, chart.read_text()])", tools=[upload])
    assert resumed.run("Again.", run_id="r", reset=False) == [1, "bars"]
    assert (bank.paid, notices(bank)) == (["bars"], [])


def test_the_callers_files_are_not_written_twice(bank, agent, tmp_path):
    (folder := tmp_path / "out").mkdir()
    sandbox, ledger = {"write": [str(folder)]}, folder / "ledger.txt"
    first = f"def note(n):\n    with open({str(ledger)!r}, 'a') as file:\n        file.write(f'{{n}} ')\nnote(0)"
    second = "for n in (1, 100, 2):\n    note(n)\n    pay(n)\nfinal_answer('done')"
    paused(agent(first, second, sandbox=sandbox).run, "Go.", run_id="r")
    assert ledger.read_text() == "0 1 100 "
    assert agent(sandbox=sandbox).resume("r", approve=True) == "done"
    assert (ledger.read_text(), notices(bank)) == ("0 1 100 2 ", [])


def test_a_changed_input_is_read_as_it_was(bank, agent, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (rates := folder / "rates.txt").write_text("3")
    sandbox, read = {"read": [str(folder)]}, f"int(open({str(rates)!r}).read())"
    break_off(agent(f"rate = {read}", sandbox=sandbox))
    rates.write_text("4")
    assert agent(f"final_answer([rate, {read}])", sandbox=sandbox).resume("r") == [3, 4]
    assert notices(bank) == []


def test_without_checkpoints_a_changed_input_is_reported_even_if_nothing_printed_changes(bank, agent, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (rates := folder / "rates.txt").write_text("3")
    sandbox = {"read": [str(folder)]}
    break_off(agent(f"rate = int(open({str(rates)!r}).read())", sandbox=sandbox, checkpoints=False))
    rates.write_text("4")
    resumed = agent("print(rate)", "final_answer(rate)", sandbox=sandbox)
    with pytest.warns(RuntimeWarning, match="step 1"):
        assert resumed.resume("r") == 4
    assert (notices(bank), "rates.txt changed" in seen(resumed)) == (["divergence"], True)


def test_a_killed_step_is_not_run_again(bank, agent):
    sandbox = {"timeout_seconds": 1}
    break_off(agent("pay(1)\nlost = True\nwhile True: pass", sandbox=sandbox))
    assert agent("final_answer('lost' in globals())").resume("r") is False
    assert (bank.paid, notices(bank)) == ([1], [])


def test_a_printed_address_is_no_divergence(bank, agent):
    break_off(agent(f"{READ_SETTING}padding = [object() for _ in range(setting)]\nprint(object())\nobject()"))
    assert (agent("final_answer(1)", setting=5000).resume("r"), notices(bank)) == (1, [])


@pytest.mark.parametrize(
    ("block", "report"),
    [
        ("pay(1 + setting)", "called pay with other arguments"),
        ("pay(1)\nif setting:\n    pay(1)", "made a new call of pay"),
        ("if not setting:\n    pay(1)\nNone", "gave another result"),
        ("pay(1)\nprint(setting)", "gave another result"),
        ("pay(1)\nsetting", "gave another result"),
        ("pay(1)\n1 / (1 - setting)", "failed, so what it defined may be missing"),
        ("pay(1)\nx = 1 / setting", "gave another result"),
    ],
)
def test_a_finished_step_that_diverges_is_reported_and_calls_nothing(bank, agent, block, report):
    break_off(agent(READ_SETTING + block))
    resumed = agent("final_answer('went on')", setting=1)
    with pytest.warns(RuntimeWarning, match=report):
        assert resumed.resume("r") == "went on"
    assert (bank.paid, notices(bank), report in seen(resumed)) == ([1], ["divergence"], True)


@pytest.mark.parametrize(
    "block",
    [
        "pay(1 + setting)\npay(100)",
        "pay(1)\npay(100 + setting)",
        "pay(1)\npay(100 - setting)",
        "for n in (1, 100)[setting:]:\n    pay(n)",
        "pay(1)\ntry:\n    pay(100 + setting)\nexcept BaseException:\n    pay(2)",
        "pay(1)\nif not setting:\n    pay(100)",
        "pay(1)\nfinal_answer('skipped') if setting else pay(100)",
    ],
)
def test_a_waiting_step_that_diverges_does_not_use_its_approval(bank, agent, block):
    paused(agent(READ_SETTING + block).run, "Go.", run_id="r")
    resumed = agent("final_answer('went on')", setting=1)
    assert resumed.resume("r", approve=True) == "went on"
    assert (bank.paid, notices(bank)) == ([1], ["divergence"])
    assert "already been made: pay({'amount': 1})" in seen(resumed)


def test_an_approvers_yes_does_not_pass_to_another_call(bank, agent):
    def approve_and_stop(request):
        first.interrupt()
        return True

    first = agent(f"{READ_SETTING}pay(100 + setting)", approver=approve_and_stop)
    with pytest.raises(AgentInterrupted):
        first.run("Go.", run_id="r")
    assert "decision" in [record.kind for record in SQLStore(bank.store).read("r")]
    assert agent("final_answer('went on')", setting=800).resume("r") == "went on"
    assert (bank.paid, notices(bank)) == ([], ["divergence"])


@pytest.mark.parametrize(("idempotent", "calls"), [(False, 1), (True, 2)])
def test_a_call_in_flight_is_repeated_only_if_it_is_idempotent(bank, agent, idempotent, calls):
    made = []

    @tool(idempotent=idempotent)
    def send() -> str:
        """Send."""
        made.append("send")
        if len(made) == 1:
            raise KeyboardInterrupt
        return "sent"

    retrying = "while True:\n    try:\n        print(send())\n        break\n    except BaseException:\n        pass"
    with pytest.raises(KeyboardInterrupt):
        agent(retrying, tools=[send]).run("Send.", run_id="r")
    resumed = agent("final_answer('done')", tools=[send])
    assert (resumed.resume("r"), len(made)) == ("done", calls)
    assert ("send() was under way, so its outcome is unknown" in seen(resumed)) != idempotent
