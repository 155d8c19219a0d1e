import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest
from teams_helpers import WAIT, Counted, agent, answer

from ferrule import AgentExecutionError, Budget, BudgetExceeded, ModelError, RunPaused, StoreError, tool
from ferrule.testing import ScriptedModel, tool_call
from ferrule_teams import Failure, FanOut, MemberError, Pipeline, Repeat, Router

KILLED = """
import os, signal, sys
from ferrule import ToolCallingAgent
from ferrule.testing import ScriptedModel, tool_call
from ferrule_teams import FanOut, Pipeline

def plan(messages):
    print("plan", flush=True)
    return tool_call("final_answer", answer=[1, 2, 3])

def square(number):
    print(number, flush=True)
    if number == 2 and sys.argv[2] == "run":
        os.kill(os.getpid(), signal.SIGKILL)
    return number**2

planner = ToolCallingAgent([], ScriptedModel(plan))
team = Pipeline([planner, FanOut(member=square, merge=sum, limit=1)], store=sys.argv[1])
print(team.run("task", run_id="r") if sys.argv[2] == "run" else team.resume("r"))
"""


def test_after_a_kill_only_unfinished_members_run(store):
    first, second = (
        subprocess.run([sys.executable, "-c", KILLED, store, mode], capture_output=True, text=True, timeout=WAIT)
        for mode in ("run", "resume")
    )
    assert (first.returncode, first.stdout.split()) == (-9, ["plan", "1", "2"])
    assert second.stdout.split() == ["2", "3", "14"], second.stderr


def test_each_paused_branch_gets_its_own_decision(driver, store):
    paid = []

    @tool(requires_approval=True)
    def pay(invoice: str) -> str:
        """Pay."""
        paid.append(invoice)
        return "paid"

    def clerk(name):
        return agent(name, tool_call("pay", invoice=name), lambda seen: answer(seen[-1].text), tools=[pay])

    free = Counted("free")
    team = FanOut([clerk("a"), clerk("b"), free], store=store)
    with pytest.raises(RunPaused) as first:
        driver.run(team, run_id="r")
    with pytest.raises(RunPaused) as second:
        driver.resume(team, "r", approve=False)
    assert [first.value.request.path, second.value.request.path] == [("a",), ("b",)]
    denied, *others = driver.resume(team, "r", approve=True)
    assert "denied" in denied
    assert (others, paid, len(free.inputs)) == (["paid", "free"], ["b"], 1)


def test_resuming_tries_only_the_failed_branch_again(driver, store):
    steady, flaky = Counted("ok"), agent("flaky", ModelError("down"), answer("up"))
    team = FanOut([steady, flaky], on_error="raise", store=store)
    with pytest.raises(MemberError):
        driver.run(team, run_id="r")
    assert driver.resume(team, "r") == driver.resume(team, "r") == ["ok", "up"]
    assert len(steady.inputs) == 1


@pytest.mark.parametrize("as_merge", [True, False])
def test_a_failure_that_was_passed_on_stays_one(driver, store, as_merge):
    broken, after = Counted(OSError("gone"), "back"), Counted(ValueError("crash"), "done")
    team = FanOut([str, broken], merge=after, store=store) if as_merge else None
    team = team or Pipeline([FanOut([str, broken]), after], store=store)
    with pytest.raises(MemberError):
        driver.run(team, run_id="r")
    assert driver.resume(team, "r") == "done"
    assert after.inputs == [["task", Failure("Counted", "Counted failed with OSError: gone")]] * 2


def test_a_route_is_chosen_once(driver, store):
    rule, model = Counted(None, "b"), ScriptedModel(["a", "b"])
    team = Router({"a": Counted(OSError(), "from a"), "b": str}, rule=rule, model=model, store=store)
    with pytest.raises(MemberError):
        driver.run(team, run_id="r")
    assert (driver.resume(team, "r"), len(rule.inputs), len(model.requests)) == ("from a", 1, 1)


@dataclass
class Draft:
    words: int


def test_a_repeat_goes_on_with_a_larger_budget(driver, store):
    writer = agent("writer", answer({"words": 1}), answer({"words": 2}))
    check = Counted("longer", OSError(), True)
    team = Repeat(writer, check, store=store, budget=Budget(tokens=15))
    with pytest.raises(BudgetExceeded):
        driver.run(team, run_id="r", output_type=Draft)
    with pytest.raises(MemberError):
        driver.resume(team, "r", budget=Budget(tokens=99))
    result = driver.resume(team, "r", return_full_result=True)
    assert (result.output, result.token_usage.total_tokens) == (Draft(2), 30)
    assert check.inputs == [Draft(1), Draft(2), Draft(2)]
    assert [step["step_number"] for step in result.steps[1:]] == [1, 2, 3, 4]


def test_a_list_task_comes_back_from_the_store(driver, store):
    team = FanOut(member=Counted(1, OSError(), 2), limit=1, on_error="raise", store=store)
    with pytest.raises(MemberError):
        driver.run(team, [{"n": 1}, {"n": 2}], run_id="r")
    assert driver.resume(team, "r") == [1, 2]
    assert team.member.function.inputs == [{"n": 1}, {"n": 2}, {"n": 2}]


@pytest.mark.parametrize(("outcome", "calls"), [(OSError("refused"), 2), (KeyboardInterrupt(), 1)])
def test_a_tool_is_tried_again_after_an_error_but_not_after_an_unknown_outcome(store, outcome, calls):
    counted = Counted(outcome, "sent")

    @tool
    def send(text: str) -> str:
        """Send."""
        return counted(text)

    team = Pipeline([send], store=store)
    with pytest.raises((AgentExecutionError, KeyboardInterrupt)):
        team.run("task", run_id="r")
    if calls == 2:
        assert team.resume("r") == "sent"
    else:
        with pytest.raises(AgentExecutionError, match="outcome is unknown"):
            team.resume("r")
    assert len(counted.inputs) == calls


def test_a_team_pauses_and_resumes_under_a_manager(driver, store):
    @tool(requires_approval=True)
    def publish(text: str) -> str:
        """Publish."""
        return f"published {text}"

    draft = Counted("news")
    team = Pipeline([draft, publish], name="press", description="Publishes.")
    replies = tool_call("press", task="x"), lambda seen: answer(seen[-1].text)
    manager = agent("manager", *replies, managed_agents=[team], store=store)
    with pytest.raises(RunPaused):
        driver.run(manager, run_id="r")
    assert (driver.resume(manager, "r", approve=True), len(draft.inputs)) == ("published news", 1)


def test_a_result_that_could_not_be_stored_is_not_passed_on(store):
    after = Counted(OSError(), "done")
    team = Pipeline([lambda _: {"lock": threading.Lock()}, after], store=store)
    with pytest.raises(MemberError):
        team.run("task", run_id="r")
    with pytest.raises(StoreError, match="held a lock, which cannot be stored"):
        team.resume("r")
    assert len(after.inputs) == 1


def test_another_team_cannot_resume_the_run(store):
    with pytest.raises(MemberError):
        Pipeline([str.upper, int], store=store).run("task", run_id="r")
    for other in (Pipeline([int, str.upper], store=store), FanOut([str.upper, int], store=store)):
        with pytest.raises(StoreError, match="has changed"):
            other.resume("r")
