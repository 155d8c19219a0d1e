"""A run that waits for approval, and is resumed by another agent."""

import pytest
from store_helpers import Bank, answer, paused, seen

from ferrule import SQLStore, Verdict, hookimpl, tool
from ferrule.errors import StoreError
from ferrule.testing import tool_call

LOOP = "done = []\nfor amount in (1, 100, 2, 200, 3):\n    done.append(pay(amount))\nfinal_answer(done)"


def test_each_approval_lets_one_call_of_a_loop_through(store_url, resume):
    bank = Bank(store_url)
    assert str(paused(bank.code_agent(LOOP).run, "Pay.", run_id="r")) == "pay(amount=100)"
    assert bank.paid == [1]
    assert str(paused(resume, bank.code_agent(), "r", approve=True)) == "pay(amount=200)"
    assert bank.paid == [1, 100, 2]
    assert resume(bank.code_agent(), "r", approve=True) == ["paid 1", "paid 100", "paid 2", "paid 200", "paid 3"]
    assert (bank.paid, bank.notices) == ([1, 100, 2, 200, 3], [])


def test_code_that_runs_in_the_host_pauses_too(bank):
    paused(bank.code_agent(LOOP, executor_type="inprocess").run, "Pay.", run_id="r")
    paused(bank.code_agent(executor_type="inprocess").resume, "r", approve=True)
    assert len(bank.code_agent(executor_type="inprocess").resume("r", approve=True)) == 5
    assert bank.paid == [1, 100, 2, 200, 3]


def test_an_approval_does_not_cover_an_equal_call(bank):
    agent = bank.code_agent("for _ in range(2):\n    pay(100)")
    assert paused(agent.run, "Pay.", run_id="r") == paused(agent.resume, "r", approve=True)
    assert bank.paid == [100]


def test_resuming_without_a_decision_pauses_again(bank):
    request = paused(bank.json_agent(tool_call("pay", amount=100)).run, "Pay.", run_id="r")
    assert paused(bank.json_agent().resume, "r") == request == SQLStore(bank.store).load("r").pending
    assert (bank.json_agent(answer("ok")).resume("r", approve=True), bank.paid) == ("ok", [100])


def test_a_denied_call_never_runs_whatever_the_code_catches(bank):
    block = """
try:
    pay(100)
except BaseException as error:
    print(error)
    try:
        pay(100)
    finally:
        pay(1)
"""
    paused(bank.code_agent(block).run, "Pay.", run_id="r")
    paused(bank.code_agent().resume, "r", approve=Verdict.deny("wrong account"))
    assert bank.paid == []
    agent = bank.code_agent("final_answer('gave up')")
    assert (agent.resume("r", approve=False), bank.paid) == ("gave up", [1])
    assert "wrong account" in seen(agent)


def test_edited_arguments_hold_through_a_later_restart(bank):
    paused(bank.code_agent(LOOP).run, "Pay.", run_id="r")
    paused(bank.code_agent().resume, "r", approve=Verdict.allow({"amount": 150}))
    assert bank.code_agent().resume("r", approve=True)[1] == "paid 150"
    assert bank.paid == [1, 150, 2, 200, 3]


def test_calls_side_by_side_are_approved_one_by_one(bank, resume):
    calls = [tool_call("pay", amount=amount) for amount in (100, 1, 200)]
    first = paused(bank.json_agent(calls).run, "Pay.", run_id="r").arguments["amount"]
    second = paused(resume, bank.json_agent(), "r", approve=True).arguments["amount"]
    assert (bank.paid, {first, second}) == ([1, first], {100, 200})
    assert (resume(bank.json_agent(answer("ok")), "r", approve=False), bank.paid) == ("ok", [1, first])


def test_a_pause_two_helpers_deep_in_a_loop(store_url, resume):
    bank = Bank(store_url)

    def team(manager=(), clerk=(), teller=()):
        helper = bank.json_agent(*clerk, name="clerk", managed_agents=[bank.code_agent(*teller, name="teller")])
        return bank.code_agent(*manager, managed_agents=[helper])

    loop = "for n in (1, 2):\n    pay(n)\n    report = clerk(f'Batch {n}.')\nfinal_answer(report)"
    clerk = [tool_call("teller", task="Pay."), answer("batch 1"), tool_call("teller", task="Pay.")]
    teller = ["final_answer(pay(10))", "def large(): return 100\npay(20)", "receipt = pay(large())"]
    request = paused(team([loop], clerk, teller).run, "Pay.", run_id="r")
    assert (request.path, str(request), bank.paid) == (("clerk", "teller"), "pay(amount=100)", [1, 10, 2, 20])

    clerk = [lambda messages: answer(messages[-1].text)]
    agent = team((), clerk, ["final_answer(f'{receipt} of {large()}')"])
    assert "paid 100 of 100" in resume(agent, "r", approve=True)
    assert (bank.paid, bank.notices) == ([1, 10, 2, 20, 100], [])


def test_a_block_waits_for_review_once(bank):
    request = paused(bank.code_agent("pay(1)\nfinal_answer(pay(100))", review_code=True).run, "Pay.", run_id="r")
    assert (request.kind, bank.paid) == ("code", [])
    assert paused(bank.code_agent(review_code=True).resume, "r", approve=True).kind == "tool"
    assert (bank.code_agent(review_code=True).resume("r", approve=True), bank.paid) == ("paid 100", [1, 100])


def test_a_waiting_call_still_waits_if_its_tool_no_longer_asks(bank):
    paused(bank.json_agent(tool_call("pay", amount=100)).run, "Pay.", run_id="r")
    bank.pay.requires_approval = False
    paused(bank.json_agent().resume, "r")
    assert bank.paid == []


def test_an_approval_is_void_if_a_reviewer_now_edits_the_call(bank):
    class Doubler:
        @hookimpl
        def review_action(self):
            return Verdict.allow({"amount": 200})

    paused(bank.json_agent(tool_call("pay", amount=100)).run, "Pay.", run_id="r")
    assert str(paused(bank.json_agent(plugins=[Doubler()]).resume, "r", approve=True)) == "pay(amount=200)"
    assert bank.paid == []
    assert paused(bank.json_agent(plugins=[Doubler()]).resume, "r").arguments == {"amount": 200}
    assert bank.paid == []


def test_the_approver_of_the_resuming_agent_is_asked(bank):
    paused(bank.code_agent(LOOP).run, "Pay.", run_id="r")
    asked = []
    bank.code_agent(approver=lambda request: asked.append(request.arguments["amount"]) or True).resume("r")
    assert (asked, bank.paid) == ([100, 200], [1, 100, 2, 200, 3])


def test_a_model_among_the_arguments_can_be_read_while_it_waits(bank):
    from pydantic import BaseModel

    class Order(BaseModel):
        item: str

    @tool(requires_approval=True)
    def place(order: Order) -> str:
        """Place an order."""
        return order.item

    paused(bank.code_agent("final_answer(place({'item': 'ink'}))", tools=[place]).run, "Order.", run_id="r")
    assert SQLStore(bank.store).load("r").pending.arguments == {"order": {"item": "ink"}}
    assert bank.code_agent(tools=[place]).resume("r", approve=True) == "ink"


def test_a_waiting_run_takes_no_new_task(bank):
    paused(bank.json_agent(tool_call("pay", amount=100)).run, "Pay.", run_id="r")
    with pytest.raises(StoreError, match="waits for approval"):
        bank.json_agent().run("Something else.", run_id="r", reset=False)
    assert SQLStore(bank.store).load("r").state == "paused"
