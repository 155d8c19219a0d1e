"""Stores that the first release wrote. Every later one must list, read and resume them."""

import pytest
from store_format_runs import VALUES, Office, Total
from store_helpers import answer, filled, seen
from store_nested_runs import Firm, database

from ferrule import AgentToolCallError, SQLStore, StoreError
from ferrule.stores import Unstored


@pytest.fixture
def office(store_url):
    return Office(filled(store_url, "runs"))


@pytest.fixture
def firm(store_url):
    return Firm(filled(store_url, "nested"))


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


def test_a_run_with_values_that_could_not_be_stored(firm):
    run = SQLStore(firm.store).load("unstored")
    assert run.pending.arguments == {"source": Unstored("Cursor"), "amount": 500}
    assert type(run.records[0].data["variables"]["db"]) is Unstored
    with pytest.raises(StoreError, match="was given db, which cannot be stored"):
        firm.auditor().resume("unstored", approve=True)
    agent = firm.auditor("final_answer(total)")
    assert agent.resume("unstored", approve=True, additional_args={"db": database()}) == 42
    assert (firm.audited, firm.notices) == ([500], [])


def test_a_run_that_waits_two_sub_agents_deep(firm, resume):
    pending = SQLStore(firm.store).load("sub-agent").pending
    assert (str(pending), pending.path) == ("pay(amount=200)", ("manager", "clerk"))
    agent = firm.director([answer("settled")], ["final_answer([first, report])"], [answer("both paid")])
    assert resume(agent, "sub-agent", approve=True) == "settled"
    assert ("paid 1" in seen(agent), "both paid" in seen(agent)) == (True, True)
    assert (firm.paid, firm.notices) == ([200], [])


def test_a_team_that_waits_after_a_failed_branch_and_a_rejected_attempt(firm, resume):
    pending = SQLStore(firm.store).load("team").pending
    assert (str(pending), pending.path) == ("pay(amount=107)", ("Repeat", "cashier"))
    assert resume(firm.team(), "team", approve=True) == "paid 107"
    assert (firm.paid, firm.worked, firm.notices) == ([107], [], [])


def test_rewording_the_prompts_stops_no_run(firm, monkeypatch):
    monkeypatch.setattr("ferrule.tools._json_schema._python_type", lambda kind, schema: f"a JSON {kind}")
    monkeypatch.setattr("ferrule.ToolCallingAgent.prompt_file", "common")
    agent = firm.director([answer("settled")], ["final_answer(report)"], [answer("both paid")])
    assert (agent.resume("sub-agent", approve=True), firm.paid) == ("settled", [200])
    assert "pay(amount: a JSON integer)" in seen(agent.managed_agents["manager"])
