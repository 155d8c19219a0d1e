import asyncio
import operator
import runpy
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from graph_helpers import chain, counting_to, graph_of, logs, side_by_side, to_log
from teams_helpers import WAIT, Counted, agent, answer, task_of

from ferrule import (
    AgentInterrupted,
    Budget,
    BudgetExceeded,
    CodeAgent,
    ConfigurationError,
    ToolCallingAgent,
    hookimpl,
    load_agent,
    tool,
)
from ferrule.errors import ModelAccessError, ModelError, ToolDenied
from ferrule.events import Lifecycle, ToolCall
from ferrule.memory import ActionStep
from ferrule.models import RetryPolicy
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_teams import END, START, FanOut, MemberError, NodeUpdate, Pipeline, Send

AT_ONCE = RetryPolicy(attempts=3, first_wait=0)


@tool
def repeat(text: str, n: int = 2) -> str:
    """Repeat a text."""
    return text * n


@pytest.mark.parametrize(
    ("task", "expected"),
    [("text", "bees"), ("Write {n} lines on {text}.", "Write 2 lines on bees."), (lambda state: state["text"][0], "b")],
)
def test_an_agent_s_task_is_a_key_a_template_or_a_function(driver, task, expected):
    writer = agent(None, answer("buzz"))
    state = driver.run(chain({"write": (writer, {"task": task, "update": "value"})}), {"text": "bees", "n": 2})
    assert (task_of(writer), state["value"]) == (expected, "buzz")


def test_a_code_agent_without_a_task_gets_the_state_as_a_variable():
    coder = CodeAgent([], ScriptedModel(code("final_answer({'n': task_input['n'] * 2})")), verbosity_level=-1)
    with chain({"double": coder}) as graph:
        assert graph.run({"n": 21})["n"] == 42


def test_the_fields_of_an_output_type_are_the_update():
    @dataclass
    class Reply:
        n: int
        text: str

    graph = chain({"a": (agent(None, answer({"n": 1, "text": "one"})), {"output_type": Reply})})
    assert graph.run({}) == {"n": 1, "text": "one", "log": []}
    with pytest.raises(ConfigurationError, match="output_type of 'a' has the key 'nope'"):
        chain({"a": (agent(None), {"output_type": TypedDict("Wrong", {"nope": int})})})


@pytest.mark.parametrize(
    ("task", "expected"), [(None, "aaa"), ("text", "aa"), (lambda state: {"text": "b", "n": 1}, "b")]
)
def test_a_tool_takes_its_arguments_from_the_state(driver, task, expected):
    graph = chain({"repeat": (repeat, {"task": task, "update": "value"})})
    assert driver.run(graph, {"text": "a", "n": 3})["value"] == expected


def test_a_team_is_a_node_and_a_graph_is_a_member():
    lengths = chain({"measure": (FanOut(member=len), {"task": "value", "update": "log"})}, input="value", output="log")
    assert Pipeline([str.split, lengths, sum], verbosity_level=-1).run("one three") == 8


def test_a_function_gets_the_additional_args_that_it_names():
    graph = chain({"a": lambda state, database: {"value": database["row"]}})
    assert graph.run({}, additional_args={"database": {"row": 1}, "other": 2})["value"] == 1


def test_an_inner_graph_gives_back_only_what_it_wrote_to_shared_keys(driver):
    class Inner(TypedDict):
        n: Annotated[int, operator.add]
        log: Annotated[list, operator.add]
        private: str

    inner = chain({"x": Counted({"n": 1, "log": ["x"], "private": "p"}), "y": Counted({"n": 1, "log": ["y"]})}, Inner)
    outer = side_by_side({"inner": inner, "other": Counted({"text": "new", "log": ["other"]})})
    state = driver.run(outer, {"n": 10, "text": "old", "log": ["input"]})
    assert state == {"n": 12, "text": "new", "log": ["input", "x", "y", "other"]}


def test_an_inner_graph_may_have_a_state_of_its_own():
    inner = counting_to(3, output="log")
    outer = chain({"inner": (inner, {"task": lambda state: {"n": len(state["text"])}, "update": "value"})})
    assert outer.run({"text": "a"}) == {"text": "a", "value": [1, 2], "log": []}


def test_one_agent_serves_parallel_branches(driver):
    together = threading.Barrier(3, timeout=WAIT)

    def reply(messages):
        together.wait()
        return answer(messages[1].text.removeprefix("Task: ").upper())

    graph = graph_of().add_node("shout", ToolCallingAgent([], ScriptedModel(reply), verbosity_level=-1), update=to_log)
    graph.add_conditional_edges(START, lambda state: [Send("shout", each) for each in "abc"]).add_edge("shout", END)
    assert driver.run(graph, {})["log"] == ["A", "B", "C"]


def desk(triage, billing, **options):
    graph = graph_of("survey", **options).add_edge(START, "triage")
    graph.add_node("triage", triage, task="text", update=to_log, handoffs=["billing"])
    graph.add_node("billing", billing, update=to_log, handoffs=["triage"])
    return graph.add_edge("triage", "survey").add_edge("survey", END).add_edge("billing", END)


def test_an_agent_hands_its_conversation_over(driver):
    transfer = tool_call("transfer_to_billing", message="Charged twice.")
    triage = agent(None, tool_call("repeat", text="ticket7"), transfer, tools=[repeat])
    billing = agent(None, answer("Refunded."), description="Handles money.")
    assert driver.run(desk(triage, billing), {"text": "My bill is wrong."})["log"] == ["Refunded."]
    assert all(part in task_of(billing) for part in ("My bill is wrong.", "ticket7ticket7", "billing: Charged twice."))
    offered = {each.name: each.description for each in triage.model.requests[0].tools_to_call_from}
    assert offered.keys() == {"repeat", "final_answer", "transfer_to_billing"}
    assert offered["transfer_to_billing"].endswith("Handles money.")


def test_code_hands_over_too_and_an_agent_that_answers_follows_its_edges():
    billing = CodeAgent([], ScriptedModel(code("transfer_to_triage('Not mine.')")), verbosity_level=-1)
    triage = agent(None, tool_call("transfer_to_billing", message="Yours?"), answer("Solved."))
    with desk(triage, billing) as graph:
        assert graph.run({"text": "Help."})["log"] == ["Solved.", "survey"]
    assert task_of(triage).index("billing: Yours?") < task_of(triage).index("triage: Not mine.")


def test_a_node_is_retried_on_a_fresh_copy_of_the_state(driver):
    seen = []

    def flaky(state):
        seen.append(list(state["log"]))
        state["log"].append("spoilt")
        if len(seen) < 3:
            raise ConnectionError
        return {"n": 1}

    assert driver.run(chain({"a": (flaky, {"retry": AT_ONCE})}), {})["n"] == 1
    assert seen == [[], [], []]


@pytest.mark.parametrize(
    ("outcome", "calls"),
    [(ConnectionError(), 3), (ValueError(), 1), ({"unknown": 1}, 1)],
    ids=["named", "other", "key"],
)
def test_a_retry_policy_has_limits(outcome, calls):
    with pytest.raises(MemberError):
        chain({"a": (node := Counted(outcome), {"retry": AT_ONCE, "retry_on": OSError})}).run({})
    assert len(node.inputs) == calls


def test_agents_and_tools_are_retried_but_not_after_a_denial_or_a_rejected_key(store):
    options, outcomes, asked = {"retry": AT_ONCE, "update": "value"}, Counted(OSError(), "sent"), Counted(False)

    def send(text: str) -> str:
        """Send a text."""
        return outcomes(text)

    assert chain({"a": (tool(send), options)}, store=store).run({"text": ""})["value"] == "sent"
    assert chain({"a": (agent(None, ModelError("down"), answer(1)), options)}, store=store).run({})["value"] == 1
    with pytest.raises(ModelAccessError):
        chain({"a": (agent(None, ModelAccessError("no key"), answer(1)), options)}).run({})
    with pytest.raises(ToolDenied):
        chain({"a": (tool(send, requires_approval=True), options)}, approver=asked).run({"text": ""})
    assert len(asked.inputs) == 1


def test_a_stream_has_each_update_with_its_node_s_path(driver):
    inner = chain({"write": (agent("writer", answer("hi")), {"update": "text"})})
    events = driver.stream(chain({"first": logs("first"), "inner": inner}), {})
    assert [(each.path, each.update, each.step_number) for each in events if isinstance(each, NodeUpdate)] == [
        (("first",), {"log": ["first"]}, 1),
        (("inner", "write"), {"text": "hi"}, 1),
        (("inner",), {"text": "hi"}, 2),
    ]
    assert [each.path for each in events if isinstance(each, ToolCall) and each.name == "final_answer"] == [
        ("inner", "write")
    ]
    assert [each.step_number for each in events if isinstance(each, ActionStep) and not each.path] == [1, 2]
    assert all(each.to_dict()["type"] for each in events)


def test_spans_form_one_tree(driver):
    class Spans(list):
        @hookimpl
        def on_event(self, event):
            if isinstance(event, Lifecycle) and hasattr(event, "parent"):
                self.append(event)

    nodes = {"agent": (agent(None, answer(1)), {"update": "n"}), "tool": (repeat, {"update": "value"})}
    driver.run(side_by_side({**nodes, "inner": chain({"deep": logs(1)})}, plugins=[starts := Spans()]), {"text": ""})
    parents = {event.span: event.parent for event in starts}
    assert len(parents) == len(starts)
    assert [span for span, parent in parents.items() if parent not in parents] == ["run"]
    assert {getattr(event, "name", None) for event in starts} >= {"agent", "repeat", "inner", "deep"}


def test_one_budget_covers_all_nodes(driver):
    worker = agent(None, *[answer({"n": 0})] * 5)
    with pytest.raises(BudgetExceeded, match="30 of 30 tokens"):
        driver.run(counting_to(1, worker, budget=Budget(tokens=30)), {})
    assert len(worker.model.requests) == 2


def test_an_agent_that_runs_out_of_steps_marks_the_run():
    graph = chain({"a": (agent(None, "best guess", max_steps=0), {"update": "text"}), "b": logs("b")})
    result = chain({"inner": graph}).run({}, return_full_result=True)
    assert (result.state, result.output["text"]) == ("max_steps_error", "best guess")


def test_an_interrupt_stops_a_cycle(driver):
    graph = counting_to(9, lambda state: graph.interrupt() or {"n": calls(state)})
    calls = Counted(0)
    with pytest.raises(AgentInterrupted):
        driver.run(graph, {})
    assert len(calls.inputs) == 1


def test_cancelling_reaches_an_async_node():
    async def main():
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def wait(state):
            started.set()
            try:
                await asyncio.sleep(WAIT)
            finally:
                cancelled.set()

        running = asyncio.create_task(side_by_side({"a": wait, "b": logs("b")}).arun({}))
        await started.wait()
        running.cancel()
        await asyncio.wait([running])
        return running.cancelled(), cancelled.is_set()

    assert asyncio.run(main()) == (True, True)


def test_a_manager_calls_a_graph(driver):
    shout = {"shout": lambda state: {"value": state["text"].upper()}}
    graph = chain(shout, input="text", output="value", name="crier", description="Shouts.")
    manager = agent("manager", tool_call("crier", task="hello"), answer("done"), managed_agents=[graph])
    driver.run(manager)
    assert manager.model.requests[-1].messages[-1].text == "HELLO"


def test_text_may_be_the_state_as_json():
    assert counting_to(2).run('{"n": 1}') == {"n": 2, "log": [1]}


def test_a_config_file_describes_a_graph(tmp_path):
    (tmp_path / "essay_parts.py").write_text(
        "from typing import TypedDict\n"
        "class Essay(TypedDict):\n    topic: str\n    draft: str\n    words: int\n"
        "def count(essay): return {'words': len(essay['draft'].split())}\n"
        "def verdict(essay): return essay['words'] < 3\n"
    )
    (tmp_path / "graph.yaml").write_text(
        "type: graph\nstate: essay_parts:Essay\ninput: topic\noutput: draft\nmax_steps: 6\n"
        "nodes:\n"
        "  write: {run: {type: tool_calling}, task: 'Write on {topic}.', update: draft, retry: 2}\n"
        "  count: essay_parts:count\n"
        "edges:\n"
        "  - {from: START, to: write}\n"
        "  - {from: write, to: count}\n"
        "  - {from: count, route: 'essay_parts:verdict', to: {false: write, true: END}}\n"
    )
    model = ScriptedModel([answer("Bees buzz a lot."), answer("Bees buzz.")])
    assert load_agent(tmp_path / "graph.yaml", model=model, verbosity_level=-1).run("bees") == "Bees buzz."
    assert model.requests[-1].messages[1].text == "Task: Write on bees."


def example(name):
    return runpy.run_path(str(Path(__file__).parents[3] / "examples" / f"graph_{name}.py"))["main"]


def test_the_supervisor_example():
    def assign(worker):
        return answer({"worker": worker, "instruction": "Go on."})

    replies = [assign("analyst"), code("final_answer(6 * 7)"), assign("writer"), answer("It is 42."), assign("nobody")]
    model = ScriptedModel(replies)
    assert example("supervisor")(model, "Six sevens?") == ["analyst: 42", "writer: It is 42."]
    assert "analyst: 42" in model.requests[3].messages[1].text


def test_the_review_example(monkeypatch, store):
    monkeypatch.setattr("builtins.input", typed := Counted("Shorter.", ""))
    model = ScriptedModel([answer("A long draft."), answer("Short.")])
    assert example("review_loop")(model, "A bottle", store) == "Short."
    assert [prompt.splitlines()[0] for prompt in typed.inputs] == ["A long draft.", "Short."]
    assert model.requests[-1].messages[1].text.endswith("A long draft.\n\nFeedback: Shorter.")


def test_the_map_reduce_example():
    def reply(messages):
        task = messages[1].text.removeprefix("Task: ")
        return answer(["Cost?", "Noise?"] if task.startswith("Heat") else task if "report" in task else f"On {task}")

    report = example("map_reduce")(ScriptedModel(reply), "Heat pumps?", tools=[])
    assert report.split("\n\n") == ["Write a short report on: Heat pumps?", "On Cost?", "On Noise?"]
