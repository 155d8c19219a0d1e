"""Approvals for the rest of a task."""

import pytest

from ferrule import ModelError, RunPaused, ToolCallingAgent, Verdict, hookimpl, tool
from ferrule.testing import ScriptedModel, tool_call

ALWAYS = Verdict.allow(always=True)
DONE = tool_call("final_answer", answer="done")


@pytest.fixture
def agent_of(paid):
    @tool(requires_approval=True)
    def pay(amount: int) -> None:
        """Pay."""
        paid.append(amount)

    return lambda *replies, **options: ToolCallingAgent([pay], ScriptedModel(replies), verbosity_level=-1, **options)


def pay(amount):
    return tool_call("pay", amount=amount)


def approving(asked):
    return lambda request: asked.append(request.arguments["amount"]) or ALWAYS


def test_it_covers_calls_that_wait_for_their_turn_and_ends_with_the_task(driver, agent_of, paid):
    asked = []
    agent = agent_of([pay(1), pay(2), pay(3)], pay(4), DONE, pay(5), pay(6), DONE, approver=approving(asked))
    driver.run(agent)
    assert (len(asked), sorted(paid)) == (1, [1, 2, 3, 4])
    driver.run(agent, reset=False)
    assert (asked[1:], paid[4:]) == ([5], [5, 6])


def test_an_async_approver_can_give_it(driver, agent_of, paid):
    verdicts = [ALWAYS]

    async def approver(request):
        return verdicts.pop()

    driver.run(agent_of(pay(1), pay(2), DONE, approver=approver))
    assert paid == [1, 2]


def test_a_resume_gives_it_to_all_that_wait_and_it_is_stored(driver, agent_of, paid, store):
    with pytest.raises(RunPaused) as first:
        driver.run(agent_of([pay(1), pay(2), pay(3)], store=store, max_tool_threads=1), run_id="r")
    agent = agent_of(store=store, max_tool_threads=1)
    with pytest.raises(ModelError, match="no more replies"):
        driver.resume(agent, "r", approve=ALWAYS, request_id=first.value.requests[-1].id)
    assert driver.resume(agent_of(pay(4), DONE, store=store), "r") == "done"
    assert paid == [1, 2, 3, 4]


def test_it_answers_neither_a_denial_nor_a_later_doubt(driver, agent_of, paid):
    class Reviewer:
        @hookimpl
        def review_action(self, request):
            amount = request.arguments["amount"]
            return Verdict.deny() if amount > 999 else Verdict.ask("a lot") if amount > 99 else None

    asked, calls = [], map(pay, [1, 2, 100, 200, 1000, 3])
    driver.run(agent_of(*calls, DONE, approver=approving(asked), plugins=[Reviewer()]))
    assert (asked, paid) == ([1, 100], [1, 2, 100, 200, 3])


def test_it_does_not_cover_a_sub_agents_tool_of_the_same_name(driver, agent_of):
    asked, clerk = [], agent_of(pay(2), pay(3), DONE, name="clerk", description="Pays.")
    script = pay(1), tool_call("clerk", task="Pay."), pay(4), DONE
    driver.run(agent_of(*script, managed_agents=[clerk], approver=approving(asked)))
    assert asked == [1, 2]
