import asyncio
import runpy
import threading
from pathlib import Path

import pytest
from teams_helpers import WAIT, Counted, agent, answer, task_of

from ferrule import (
    ActionStep,
    AgentInterrupted,
    Budget,
    BudgetExceeded,
    FinalAnswerStep,
    Notice,
    hookimpl,
    load_agent,
    tool,
)
from ferrule.events import Lifecycle
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_teams import FanOut, Pipeline, Repeat, Router


def test_the_stream_has_each_member_s_work_under_its_path(driver):
    inner = FanOut([agent("reader", answer("read")), Counted(OSError("gone"))], name="inner")
    events = driver.stream(Pipeline([inner, len]))
    steps = [(event.path, event.tool_calls[0].name) for event in events if isinstance(event, ActionStep)]
    assert steps == [(("inner", "reader"), "final_answer"), (("inner",), "reader"), ((), "inner"), ((), "len")]
    assert [event.kind for event in events if isinstance(event, Notice)] == ["member_failed"]
    assert [event.output for event in events if isinstance(event, FinalAnswerStep)] == [events[-1].output] == [2]


def test_spans_form_one_tree(driver):
    class Spans:
        events = []

        @hookimpl
        def on_event(self, event):
            if isinstance(event, Lifecycle):
                self.events.append(event)

    router = Router({"a": agent("a", answer(1))}, model=ScriptedModel(["a"]))
    driver.run(Pipeline([FanOut([router, str])], plugins=[Spans()]))
    starts = [event for event in Spans.events if hasattr(event, "parent")]
    parents = {event.span: event.parent for event in starts}
    assert len(parents) == len(starts)
    assert [span for span, parent in parents.items() if parent not in parents] == ["run"]
    assert sum(type(event).__name__ == "ModelStarted" for event in starts) == 2


def test_a_manager_calls_a_team_and_survives_its_failure(driver):
    team = Pipeline([Counted(ValueError("busy"), "found")], name="lookup", description="Finds things.")
    ask = tool_call("lookup", task="x")
    manager = agent("manager", ask, ask, answer("done"), managed_agents=[team])
    assert driver.run(manager) == "done"
    seen = [request.messages[-1].text for request in manager.model.requests[1:]]
    assert "ValueError: busy" in seen[0]
    assert seen[1] == "found"


def test_one_budget_covers_all_members(driver):
    members = [agent(f"a{number}", answer(number)) for number in range(4)]
    with pytest.raises(BudgetExceeded, match="30 of 30 tokens"):
        driver.run(Pipeline([members[0], FanOut(members[1:], limit=1)], budget=Budget(tokens=30)))
    assert [len(member.model.requests) for member in members] == [1, 1, 0, 0]


def test_a_member_s_own_budget_fails_only_its_branch(driver):
    spender = agent("spender", tool_call("missing"), answer(1), budget=Budget(tokens=10))
    failure, result = driver.run(FanOut([spender, agent("other", answer(2))]))
    assert "spender has spent its budget" in failure.error
    assert result == 2


def test_an_interrupt_stops_branches_under_way_and_starts_no_more(driver):
    asking, released, later = threading.Event(), threading.Event(), Counted(None)

    def hang(messages):
        asking.set()
        released.wait(WAIT)
        return answer("late")

    def interrupt(_):
        assert asking.wait(WAIT)
        team.interrupt()

    steps = []
    team = FanOut([agent("slow", hang, step_callbacks=[steps.append]), interrupt, later], limit=2, merge=later)
    with pytest.raises(AgentInterrupted):
        driver.run(team)
    released.set()
    assert (later.inputs, steps) == ([], [])


def test_cancelling_the_task_cancels_the_members():
    async def scenario():
        started, cancelled = asyncio.Semaphore(0), []

        async def wait(item):
            started.release()
            try:
                await asyncio.sleep(WAIT)
            except asyncio.CancelledError:
                cancelled.append(item)
                raise

        running = asyncio.create_task(FanOut(member=wait, limit=2).arun([1, 2, 3]))
        await started.acquire()
        await started.acquire()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        return sorted(cancelled)

    assert asyncio.run(scenario()) == [1, 2]


def test_the_team_s_approver_answers_for_its_members(driver):
    @tool(requires_approval=True)
    def pay(invoice: str) -> str:
        """Pay."""
        return f"paid {invoice}"

    asked = []
    clerk = agent("clerk", tool_call("pay", invoice="a"), answer("b"), tools=[pay])
    team = Pipeline([Pipeline([clerk], name="desk"), pay], approver=lambda request: asked.append(request) or True)
    assert driver.run(team) == "paid b"
    assert [(request.path, str(request)) for request in asked] == [
        (("desk", "clerk"), "pay(invoice='a')"),
        ((), "pay(invoice='b')"),
    ]


def test_visualize_draws_every_member(capsys):
    def short(text):
        """Under ten words."""

    Router({"long": Repeat(agent("writer"), short)}, rule=len, default="long").visualize()
    lines = capsys.readouterr().err.splitlines()
    assert lines[:2] == ["Router", "├── long: Repeat"]
    assert "│   └── until: short | Function | Under ten words." in lines
    assert "│   ├── writer | ToolCallingAgent | scripted" in lines


def test_a_team_from_a_config_file(tmp_path):
    (tmp_path / "team.yaml").write_text(
        """
type: pipeline
members:
  - type: router
    routes:
      plan: {type: tool_calling, name: planner}
  - type: fan_out
    member: {type: repeat, member: "string:capwords", until: "keyword:iskeyword", limit: 1}
    merge: "os.path:commonprefix"
"""
    )
    model = ScriptedModel(["plan", answer(["team one", "team two"])])
    assert load_agent(tmp_path / "team.yaml", model=model).run("task") == "Team "


def example(name):
    return runpy.run_path(str(Path(__file__).parents[3] / "examples" / f"teams_{name}.py"))["main"]


def test_the_triage_example():
    triage = example("support_triage")
    model = ScriptedModel(["billing", tool_call("refund", number="A-17"), lambda seen: answer(seen[-1].text), "none"])
    assert triage(model, "Charged twice", approver=lambda request: True) == "Refunded 49.00 for A-17."
    assert "on call" in triage(model, "An outage!")
    assert "working day" in triage(model, "Do you sell hats?")


def test_the_research_example():
    def reply(messages):
        system, task = messages[0].text, messages[1].text
        if "narrower" in system:
            return code("final_answer(['Cost?', 'Noise?'])")
        return answer(task if "report" in system else f"On {task[-6:].strip()} much.")

    report = example("parallel_research")(ScriptedModel(reply), "Heat pumps?", tools=[])
    assert "Result 1 (Cost?):\nOn Cost? much.\n\nResult 2 (Noise?):\nOn Noise? much." in report


def test_the_writer_example():
    model = ScriptedModel(map(answer, ["Nice.", "Say how large.", "It holds a litre.", "APPROVED"]))
    result = example("writer_critic")(model, "A bottle")
    assert (result.output, result.state) == ("It holds a litre.", "success")


def test_a_later_task_does_not_get_an_earlier_list():
    reader = agent("reader", answer(1), answer(2))
    team = Pipeline([reader])
    team.run([1, 2])
    team.run("next", reset=False)
    assert task_of(reader) == "next"
