import enum
import operator
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import closing
from dataclasses import dataclass, field, make_dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict

import pytest
from graph_helpers import chain, counting_to, graph_of, logs, side_by_side, to_log
from teams_helpers import Counted, agent, answer

from ferrule import AgentMaxStepsError, CodeAgent, ConfigurationError, RunPaused, Verdict, tool
from ferrule.errors import AgentExecutionError, ModelError, StoreError, ToolDenied
from ferrule.events import Notice
from ferrule.models import RetryPolicy
from ferrule.runs import ask_user
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_teams import END, START, MemberError, Overwrite, Send

PAUSE = {"pause_before": True}


def paused(call, *args, **options):
    with pytest.raises(RunPaused) as raised:
        call(*args, **options)
    return raised.value


def notices(events):
    return [each.message for each in events if isinstance(each, Notice)]


def test_a_person_reads_and_edits_the_state_before_a_node(driver, store):
    first, publish = Counted({"text": "draft", "log": ["a"]}), Counted({"log": ["published"]})
    graph = chain({"write": first, "publish": (publish, PAUSE)}, store=store)
    request = paused(driver.run, graph, {}, run_id="r").request
    assert (request.name, request.arguments) == ("publish", {"text": "draft", "log": ["a"]})
    state = driver.resume(graph, "r", approve=Verdict.allow({"text": "final", "log": ["edited"]}))
    assert publish.inputs == [{"text": "final", "log": ["edited"]}]
    assert state == graph.history("r")[-1].state == {"text": "final", "log": ["edited", "published"]}
    assert len(first.inputs) == 1


def test_an_approver_is_asked_in_place_of_a_pause():
    graph = chain({"a": (lambda state: {"value": state["n"]}, PAUSE)}, approver=lambda request: Verdict.allow({"n": 2}))
    assert graph.run({"n": 1})["value"] == 2


def test_after_a_wrong_edit_or_a_refusal_the_question_is_put_again(store):
    graph = chain({"a": (node := Counted(None), PAUSE)}, store=store)
    paused(graph.run, {}, run_id="r")
    assert "Did you mean 'text'" in paused(graph.resume, "r", Verdict.allow({"txt": "x"})).request.reason
    with pytest.raises(ToolDenied, match="'a' was denied and did not run: not yet"):
        graph.resume("r", Verdict.deny("not yet"))
    paused(graph.resume, "r")
    assert node.inputs == []
    assert notices(graph.resume("r", Verdict.allow({"text": "x"}), stream=True)) == []
    assert node.inputs == [{"text": "x", "log": []}]


def test_each_node_that_pauses_needs_its_own_decision(store):
    graph = side_by_side({"a": (node := Counted(None), PAUSE), "b": (node, PAUSE)}, store=store)
    assert paused(graph.run, {}, run_id="r").request.name == "a"
    second = paused(graph.resume, "r", Verdict.allow({"n": 1})).request
    assert (second.name, second.arguments["n"], node.inputs) == ("b", 1, [])
    assert graph.resume("r", True)["n"] == 1


def test_an_edit_inside_an_inner_graph_reaches_the_outer_one(store):
    graph = chain({"inner": chain({"a": logs("a"), "b": (logs("b"), PAUSE)})}, store=store)
    assert paused(graph.run, {"log": ["input"]}, run_id="r").request.path == ("inner",)
    assert graph.resume("r", Verdict.allow({"log": ["edited"], "n": 1})) == {"log": ["edited", "b"], "n": 1}


def test_several_nodes_wait_at_once(driver, store):
    @tool(requires_approval=True)
    def pay(n: int) -> str:
        """Pay."""
        return f"paid {n}"

    block = "print(bump())\nfinal_answer(ask_user('Which city?'))"
    bumps, other = Counted(1), Counted({"log": ["other"]})

    def bump() -> int:
        """Count."""
        return bumps(None)

    def build():
        coder = CodeAgent([bump, "ask_user"], model, verbosity_level=-1)
        nodes = {"tool": (pay, {"update": to_log}), "coder": (coder, {"update": to_log}), "other": other}
        return side_by_side({**nodes, "function": lambda state: to_log(ask_user("Which day?"))}, store=store)

    model = ScriptedModel([code(block)])
    with build() as graph:
        ids = {str(each): each.id for each in paused(driver.run, graph, {"n": 5}, run_id="r").requests}
    assert ids.keys() == {"pay(n=5)", "Which city?", "Which day?"}
    with build() as graph:
        assert len(paused(driver.resume, graph, "r", answer="Oslo", request_id=ids["Which city?"]).requests) == 2
        state = driver.resume(graph, "r", decisions={ids["pay(n=5)"]: True, ids["Which day?"]: Verdict.reply("Monday")})
    assert state["log"] == ["paid 5", "Oslo", "other", "Monday"]
    assert len(bumps.inputs) == len(other.inputs) == 1


def test_only_the_failed_branch_runs_again(driver, store):
    good, bad = Counted({"log": ["good"]}), Counted(OSError("down"), {"log": ["bad"]})
    graph = side_by_side({"bad": bad, "good": good}, store=store)
    with pytest.raises(MemberError, match="bad failed with OSError: down"):
        driver.run(graph, {}, run_id="r")
    assert driver.resume(graph, "r")["log"] == ["bad", "good"]
    assert (len(good.inputs), len(bad.inputs)) == (1, 2)


def test_updates_that_cannot_merge_stay_until_the_run_is_forked(store):
    graph = chain({"a": Counted({"log": "no list"}, {"log": ["mended"]})}, store=store)
    for attempt in (lambda: graph.run({}, run_id="r"), lambda: graph.resume("r")):
        with pytest.raises(MemberError, match="fork the run"):
            attempt()
    assert graph.resume(graph.fork("r"))["log"] == ["mended"]


def test_an_async_function_asks_a_question(driver, store):
    async def ask(state):
        return {"text": ask_user("Which day?")}

    graph = chain({"ask": ask}, store=store)
    assert str(paused(driver.run, graph, {}, run_id="r").request) == "Which day?"
    assert driver.resume(graph, "r", answer="Monday")["text"] == "Monday"


def test_a_node_does_not_run_again_when_its_route_failed(store):
    graph = graph_of(store=store).add_node("a", node := Counted({"n": 1})).add_edge(START, "a")
    graph.add_conditional_edges("a", Counted(OSError(), END))
    with pytest.raises(MemberError, match="route after 'a' failed"):
        graph.run({}, run_id="r")
    assert (graph.resume("r")["n"], len(node.inputs)) == (1, 1)


def test_a_resume_goes_on_with_the_attempt_that_was_under_way(store):
    asker = agent(None, ModelError("down"), tool_call("ask_user", question="?"), answer(1), tools=["ask_user"])
    graph = chain({"a": (asker, {"update": "n", "retry": RetryPolicy(2, 0)})}, store=store)
    paused(graph.run, {}, run_id="r")
    assert graph.resume("r", answer="yes")["n"] == 1
    assert asker.model.requests[-1].messages[-1].text == "yes"


def test_history_lists_each_step(store):
    graph = counting_to(2, store=store)
    graph.run({"n": 0}, run_id="r")
    history = counting_to(2, store=store).history("r")
    assert [(each.step, each.updates, each.next) for each in history] == [
        (0, [(START, {"n": 0})], ["count"]),
        (1, [("count", {"n": 1, "log": [0]})], ["count"]),
        (2, [("count", {"n": 2, "log": [1]})], []),
    ]
    assert [history[step].state["log"] for step in (1, 2, 0)] == [[0], [0, 1], []]


@pytest.mark.parametrize("step", range(4))
def test_a_fork_branches_from_any_step(store, step):
    calls = []
    graph = counting_to(3, lambda state: calls.append(0) or {"n": state["n"] + 1, "log": [len(calls)]}, store=store)
    graph.run({"n": 0}, run_id="r")
    events = list(graph.resume(branch := graph.fork("r", step), stream=True))
    assert events[-1].output == {"n": 3, "log": [*range(1, step + 1), *range(4, 7 - step)]}
    assert notices(events) == []
    assert graph.history(branch)[step].state == graph.history("r")[step].state
    assert graph.resume("r")["log"] == [1, 2, 3]


@pytest.mark.parametrize(("step", "log"), [(0, [7]), (1, [0, 7]), (2, [0, 1])])
def test_a_fork_may_edit_the_state(store, step, log):
    graph = counting_to(2, store=store)
    graph.run({"n": 0}, run_id="r")
    branch = graph.fork("r", step, edit={"n": 7})
    assert graph.history(branch)[step + 1].updates == [(START, {"n": Overwrite(7)})]
    assert graph.resume(branch) == {"n": 7 if step == 2 else 8, "log": log}


@pytest.mark.parametrize(("options", "message"), [({"step": 3}, "has 2 steps"), ({"edit": {"m": 1}}, "the key 'm'")])
def test_a_wrong_fork_leaves_no_run_behind(store, options, message):
    graph = counting_to(2, store=store)
    graph.run({"n": 0}, run_id="r")
    with pytest.raises(ConfigurationError, match=message):
        graph.fork("r", **options)
    assert len(graph.store.runs()) == 1


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_later_task_goes_on_from_the_state(store, is_stored):
    def build():
        return chain({"a": lambda state: {"log": [len(state["log"])]}}, store=store if is_stored else None)

    graph = build()
    graph.run({"log": ["one"], "n": 1}, run_id="r")
    state = (build() if is_stored else graph).run({"log": ["two"]}, run_id="r", reset=False)
    assert state == {"log": ["one", 1, "two", 3], "n": 1}


def test_a_run_goes_on_past_its_step_limit(store):
    graph = counting_to(5, store=store, max_steps=2)
    with pytest.raises(AgentMaxStepsError):
        graph.run({"n": 0}, run_id="r")
    events = list(graph.resume("r", max_steps=5, stream=True))
    assert (events[-1].output["log"], notices(events)) == ([0, 1, 2, 3, 4], [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: graph.add_edge("a", END), "the set of edges has changed"),
        (lambda graph: graph.add_node("c", len).add_edge("b", "c").add_edge("c", END), "the node c is new"),
    ],
)
def test_a_graph_that_has_changed_does_not_resume(store, change, message):
    def build():
        return chain({"a": logs("a"), "b": (logs("b"), PAUSE)}, store=store)

    paused(build().run, {}, run_id="r")
    with pytest.raises(StoreError, match=message):
        change(build()).resume("r", True)
    assert build().resume("r", True)["log"] == ["a", "b"]


class Colour(enum.Enum):
    RED = 1


class Point(NamedTuple):
    x: int
    colour: Colour


@dataclass(frozen=True, slots=True)
class Tag:
    name: str


@dataclass
class Price:
    cents: int
    tags: set = field(default_factory=set)

    def __post_init__(self):
        self.cents += 1
        self.text = f"{self.cents} cents"


def after_a_restart(value, store, state=None):
    """As the next node gets it from the state and from a Send, and as a finished run gives it."""

    def build():
        graph = graph_of(store=store, **({"state": state} if state else {}))
        graph.add_node("make", Counted({"value": value})).add_node("use", use, pause_before=True)
        graph.add_conditional_edges("make", lambda state: ["use", Send("use", state)])
        return graph.add_edge(START, "make").add_edge("use", END)

    use = Counted(None)
    paused(build().run, {}, run_id="r")
    build().resume("r", True)
    return [each["value"] for each in (*use.inputs, build().resume("r"), build().history("r")[1].state)]


@pytest.mark.parametrize(
    "value",
    [
        (1, [2.0, True], {3: b"4"}, date(2020, 1, 2), frozenset({5})),
        [Point(1, Colour.RED), Price(1, {Tag("a")})],
        {Tag("a"): deque([Colour.RED], 3), (1, 2): OrderedDict(a=Tag("b"))},
        [defaultdict(list, {Colour.RED: [Tag("a")]}), Counter({Tag("a"): 2})],
    ],
    ids=["built in", "records", "keys", "collections"],
)
def test_values_come_back_as_what_they_were(store, value):
    assert [(each, repr(each)) for each in after_a_restart(value, store)] == [(value, repr(value))] * 4


def test_local_and_pydantic_classes_come_back_through_the_annotations(store):
    pydantic = pytest.importorskip("pydantic")

    class Item(pydantic.BaseModel, frozen=True):
        n: Annotated[int, pydantic.AfterValidator(lambda n: n + 1)]
        _secret: str = "private"

    @dataclass
    class Basket:
        items: tuple[Item]

    value = Basket((Item(n=1),))
    assert after_a_restart(value, store, TypedDict("Shop", {"value": Basket})) == [value] * 4


def test_a_finished_run_gives_the_state_s_own_class_again(store):
    graph = chain({"a": Counted({"tags": {Tag("a")}})}, Price, store=store)
    assert graph.run({"cents": 1}, run_id="r") == graph.resume("r") == Price(1, {Tag("a")})


class Text(str):
    pass


@pytest.mark.parametrize(
    ("value", "name"),
    [([threading.Lock()], "lock"), ({"a": Text()}, "Text"), ({make_dataclass("Tag", [], frozen=True)(): 1}, "Tag")],
    ids=["live", "subclass", "class that no module has"],
)
def test_a_value_that_cannot_come_back_is_an_error_only_while_the_state_holds_it(store, value, name):
    def build(second):
        return chain({"a": Counted({"value": value}), "b": second, "c": (logs("c"), PAUSE)}, store=store)

    paused(build(Counted(None)).run, {}, run_id="kept")
    with pytest.raises(StoreError, match=f"'value' held a {name}"):
        build(Counted(None)).resume("kept", True)
    paused(build(Counted({"value": 1})).run, {}, run_id="replaced")
    assert build(Counted(None)).resume("replaced", True)["value"] == 1


def test_a_resume_does_not_depend_on_reducers_or_defaults_answering_alike(store):
    @dataclass
    class Stamped:
        id: bytes = field(default_factory=lambda: os.urandom(8))
        log: Annotated[list, lambda old, new: [*old, (new, os.urandom(8))]] = field(default_factory=list)

    graph = chain({"a": logs("a"), "b": logs("b"), "c": (Counted(None), PAUSE)}, Stamped, store=store)
    shown = paused(graph.run, {}, run_id="r").request.arguments
    assert vars(graph.resume("r", True)) == shown
    assert graph.history(graph.fork("r", 0))[0].state.id == shown["id"]


def test_what_is_stored_grows_with_the_updates_and_not_with_the_state(tmp_path):
    class Growing(TypedDict):
        n: int
        log: Annotated[list, lambda old, new: old + new]
        text: Annotated[str, operator.add]
        table: Annotated[dict, lambda old, new: {**old, **new}]
        seen: Annotated[set, operator.or_]

    def grow(state):
        n = state["n"] + 1
        return {"n": n, "log": [{"row": [n]}], "text": "words", "table": {n: Tag("a")}, "seen": {n}}

    graph = counting_to(140, grow, state=Growing, store=f"sqlite:///{tmp_path}/runs.db")
    assert graph.run({"n": 100}, run_id="r") == graph.resume("r")
    with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        sizes = [size for (size,) in database.execute("SELECT length(data) FROM ferrule_records WHERE kind = 'step'")]
    assert len(sizes) == 40
    assert max(sizes[1:]) < min(sizes[1:]) + 30


def run_program(folder, *arguments):
    command = [sys.executable, str(Path(__file__).with_name("graph_program.py")), *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


EFFECTS = ["first", "left", "charge", "ship", "last"]
FINAL = "['first', 'left', 'charged shipped', 'last']\n"


@pytest.mark.parametrize(("place", "again"), [("left", ["left"]), ("route", []), ("block", [])])
def test_a_killed_process_resumes_where_it_was(tmp_path, place, again):
    assert run_program(tmp_path, place).returncode == -signal.SIGKILL
    resumed = run_program(tmp_path, "nowhere")
    assert resumed.stdout == FINAL, resumed.stderr
    assert Counter((tmp_path / "effects").read_text().split()) == Counter(EFFECTS + again)
    assert ("stopped before 'left' had finished" in resumed.stderr) == bool(again)


def test_a_tool_that_was_cut_off_is_not_retried_but_a_fork_calls_it(store):
    calls = Counted(KeyboardInterrupt(), "sent")

    @tool
    def send() -> str:
        """Send it."""
        return calls(None)

    graph = chain({"send": (send, {"update": "text", "retry": RetryPolicy(3, 0)})}, store=store)
    with pytest.raises(KeyboardInterrupt):
        graph.run({}, run_id="r")
    with pytest.raises(AgentExecutionError, match="outcome is unknown"):
        graph.resume("r")
    assert len(calls.inputs) == 1
    assert graph.resume(graph.fork("r"))["text"] == "sent"


@pytest.mark.needs("some seconds")
def test_a_kill_after_any_record_repeats_nothing(tmp_path):
    process = run_program(tmp_path, "record")
    assert process.stdout == FINAL, process.stderr
    assert (tmp_path / "effects").read_text().split() == EFFECTS
    assert process.stderr.count("killed") >= 20
