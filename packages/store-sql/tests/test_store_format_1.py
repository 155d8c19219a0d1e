"""Stores that the first release wrote. Every later one must list, read and resume them."""

import shutil
from pathlib import Path

import pytest
from store_format_runs import VALUES, Office, Total
from store_helpers import execute, seen

from ferrule import AgentToolCallError, SQLStore

DATA = Path(__file__).parent / "data"


@pytest.fixture
def office(store_url):
    if store_url.startswith("sqlite"):
        (path := Path(store_url.removeprefix("sqlite:///"))).parent.mkdir()
        shutil.copyfile(DATA / "runs-format-1.db", path)
    else:
        execute(store_url, (DATA / "runs-format-1.sql").read_text())
    return Office(store_url)


def test_the_runs_are_listed_and_hold_every_kind_of_record(office):
    store = SQLStore(office.store)
    assert [(run.run_id, run.task, run.state) for run in store.runs()] == [
        ("compacted", "Read.", "budget_exceeded"),
        ("in flight", "Send.", "interrupted"),
        ("paused", "Pay.", "paused"),
        ("finished", "Add up.", "success"),
    ]
    kinds = {record.kind for run in store.runs() for record in store.read(run.run_id)}
    assert " ".join(sorted(kinds)) == "block compaction decision end pause ran reply result start step tape task"


def test_a_finished_run(office):
    run = SQLStore(office.store).load("finished")
    assert (run.metadata, run.token_usage.total_tokens, run.steps[1].plan) == ({"team": "billing"}, 45, "The plan.")
    assert isinstance(run.steps[2].error, AgentToolCallError)
    assert office.json_agent().resume("finished") == Total(5)


def test_a_run_that_waits_inside_a_helper(office):
    pending = SQLStore(office.store).load("paused").pending
    assert (str(pending), pending.path) == ("pay(amount=300)", ("clerk",))
    agent = office.team(["final_answer([receipts, double(4), values, report, str(stamp)])"])
    receipts, doubled, values, report, stamp = agent.resume("paused", approve=True)
    assert (receipts, doubled, values) == (["paid 1", "paid 2", "paid 100", "paid 200"], 8, VALUES)
    assert ("paid 300" in report, stamp in seen(agent)) == (True, True)
    assert (office.paid, office.notices) == ([300], [])


def test_a_run_with_a_call_in_flight(office):
    assert office.code_agent("final_answer('checked')", tools=[office.send]).resume("in flight") == "checked"
    assert (office.paid, office.sent, [notice.kind for notice in office.notices]) == ([], 0, ["unknown_outcome"])


def test_a_compacted_run_that_spent_its_budget(office):
    agent = office.code_agent("final_answer('read')", context_tokens=100_000)  # room enough not to compact again
    result = agent.resume("compacted", return_full_result=True)
    assert (result.output, result.token_usage.total_tokens, office.notices) == ("read", 135, [])
    assert ("0 " * 399 in seen(agent), "7 " * 399 in seen(agent)) == (False, True)
