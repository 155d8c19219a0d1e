import asyncio
import operator
import threading
from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated, Literal, NotRequired, TypedDict
from uuid import UUID, uuid4

import pytest
from graph_helpers import State, chain, counting_to, graph_of, logs, side_by_side
from teams_helpers import WAIT, Counted

from ferrule import AgentMaxStepsError, ConfigurationError
from ferrule.events import Notice
from ferrule_teams import END, START, Command, Graph, MemberError, Overwrite, Pipeline, Send


@dataclass
class Counts:
    n: int = 5
    log: Annotated[list, operator.add] = field(default_factory=lambda: ["default"])


def test_a_cycle_runs_until_its_route_ends_it(driver):
    assert driver.run(counting_to(3), {"n": 0}) == {"n": 3, "log": [0, 1, 2]}


def test_nodes_and_routes_may_be_async(driver):
    async def count(state):
        await asyncio.sleep(0)
        return {"n": state["n"] + 1}

    async def again(state):
        return END if state["n"] == 2 else "count"

    graph = graph_of().add_node(count).add_edge(START, "count").add_conditional_edges("count", again)
    assert driver.run(graph, {"n": 0})["n"] == 2


def test_the_step_limit_allows_exactly_that_many():
    assert counting_to(3, max_steps=3).run({"n": 0})["n"] == 3
    assert counting_to(4, max_steps=3).run({"n": 0}, max_steps=4)["n"] == 4
    with pytest.raises(AgentMaxStepsError, match="3 steps, and 'count' would be next"):
        counting_to(4, max_steps=3).run({"n": 0})


def test_a_dataclass_state_has_its_defaults():
    graph = chain({"a": lambda state: {"n": state.n + 1, "log": ["a"]}}, Counts)
    assert graph.run({}) == Counts(6, ["default", "a"])
    assert graph.run(Counts(1, ["given"])) == Counts(2, ["given", "a"])


def test_a_pydantic_state_is_validated_at_the_start_and_after_each_step():
    pydantic = pytest.importorskip("pydantic")

    class Order(pydantic.BaseModel):
        size: int = pydantic.Field(gt=0, alias="Size")
        log: Annotated[list[str], operator.add] = []

    graph = chain({"shrink": lambda order: {"size": order.size - 1, "log": ["shrunk"]}}, Order)
    assert graph.run({"size": "2"}) == Order(Size=1, log=["shrunk"])
    with pytest.raises(ConfigurationError, match="input is not a valid Order"):
        graph.run({})
    with pytest.raises(MemberError, match="not a valid Order after 'shrink'"):
        graph.run({"size": 1})


def test_a_model_as_the_input_keeps_its_made_defaults_and_resets_nothing_else():
    pydantic = pytest.importorskip("pydantic")

    class Chat(pydantic.BaseModel):
        id: UUID = pydantic.Field(default_factory=uuid4)
        turns: int = 0

    graph, first = chain({"a": lambda chat: {"turns": chat.turns + 1}}, Chat), Chat()
    assert graph.run(first) == Chat(id=first.id, turns=1)
    assert graph.run(Chat(), reset=False).turns == 2


def test_reducers_are_found_however_the_key_is_annotated():
    class Wrapped(TypedDict):
        a: NotRequired[Annotated[list[int], operator.add]]
        b: Annotated[NotRequired[list[int]], "a note", operator.add]
        c: Annotated[list[int], operator.add] | None
        least: Annotated[int, min]

    node = Counted({"a": [1], "b": [1], "c": [1], "least": 7})
    state = chain({"x": node, "y": node}, Wrapped).run({"least": 9})
    assert state == {"a": [1, 1], "b": [1, 1], "c": [1, 1], "least": 7}


@pytest.mark.parametrize(
    ("kind", "reducer", "updates", "expected"),
    [
        (int, min, (5, 7), 5),
        (float, max, (-2.5, -1.5), -1.5),
        (int, operator.mul, (2, 3), 6),
        (bool, operator.and_, (True, True), True),
        (set, set.intersection, ({1, 2}, {2, 3}), {2}),
    ],
)
def test_no_empty_value_takes_part_in_a_result(kind, reducer, updates, expected):
    nodes = {name: Counted({"best": update}) for name, update in zip("ab", updates, strict=True)}
    assert side_by_side(nodes, TypedDict("Best", {"best": Annotated[kind, reducer]})).run({}) == {"best": expected}


def test_a_reducer_gets_the_input_as_the_model_has_read_it():
    class Order(pytest.importorskip("pydantic").BaseModel):
        total: Annotated[int, operator.add]
        tags: Annotated[list[str], operator.add]

    order = chain({"a": Counted({"total": 4, "tags": ["b"]})}, Order).run({"total": "3", "tags": ("a",)})
    assert order == Order(total=7, tags=["a", "b"])


def test_a_reducer_that_works_in_place_must_return_the_value():
    class Kept(TypedDict):
        items: Annotated[list, list.extend]

    with pytest.raises(MemberError, match=r"reducer of 'items'.*return the new value"):
        chain({"a": Counted({"items": [1]})}, Kept).run({})


def test_an_inner_graph_without_the_reducer_cannot_double_a_list():
    class Plain(TypedDict):
        log: list

    assert chain({"x": chain({"i": logs("i")}, Plain)}).run({"log": ["0"]}) == {"log": ["0", "i"]}
    with pytest.raises(MemberError, match="'x' gave back 'log' with all that it was given"):
        chain({"x": chain({"i": lambda state: {"log": [*state["log"], "i"]}}, Plain)}).run({"log": ["0"]})


def test_parallel_nodes_overlap_and_merge_in_the_order_in_which_they_were_added(driver):
    second_has_finished = threading.Event()

    def slow(state):
        assert second_has_finished.wait(WAIT)
        return {"log": ["z"]}

    graph = graph_of().add_node("z", slow).add_node("a", lambda state: second_has_finished.set() or {"log": ["a"]})
    graph.add_conditional_edges(START, lambda state: ["a", "z"]).add_edge(["a", "z"], END)
    assert driver.run(graph, {})["log"] == ["z", "a"]


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ({"n": 1}, {"n": 1}, "n"),
        ({"log": [1]}, {"log": Overwrite([])}, "log"),
        ({"log": Overwrite([])}, {"log": [1]}, "log"),
    ],
)
def test_two_parallel_writes_that_cannot_merge_name_both_nodes(first, second, key):
    with pytest.raises(MemberError, match=f"'left' and 'right' both wrote '{key}'"):
        side_by_side({"left": Counted(first), "idle": Counted(None), "right": Counted(second)}).run({})


def test_overwrite_passes_the_reducer_by():
    assert chain({"a": logs("a"), "b": Counted({"log": Overwrite(["b"])}), "c": logs("c")}).run({})["log"] == ["b", "c"]


def uneven(**options):
    graph = graph_of("short", "long", "longer").add_node("join", logs("join"), **options)
    return graph.add_edge(START, "short").add_edge(START, "long").add_edge("long", "longer").add_edge("join", END)


def test_a_join_or_a_deferred_node_waits_for_the_longer_branch():
    once = ["short", "long", "longer", "join"]
    assert uneven().add_edge(["short", "longer"], "join").run({})["log"] == once
    assert uneven(defer=True).add_edge("short", "join").add_edge("longer", "join").run({})["log"] == once
    assert uneven().add_edge("short", "join").add_edge("longer", "join").run({})["log"] == [*once, "join"]


def test_a_join_that_never_fills_is_reported(driver):
    graph = graph_of("a", "b", "join").add_conditional_edges(START, lambda state: "a")
    events = driver.stream(graph.add_edge(["a", "b"], "join").add_edge("join", END), {})
    assert [each.message for each in events if isinstance(each, Notice)] == [
        "The graph ended while 'join' still waited for 'b'."
    ]


def test_each_item_is_sent_to_a_node_and_the_next_runs_once(driver):
    graph = graph_of("total").add_node("square", lambda number: {"log": [number**2]})
    graph.add_conditional_edges(START, lambda state: [Send("square", each) for each in range(50)], ["square"])
    graph.add_edge("square", "total").add_edge("total", END)
    assert driver.run(graph, {})["log"] == [*(each**2 for each in range(50)), "total"]


def test_too_many_sends_are_refused_before_any_runs():
    graph = graph_of().add_node("a", node := Counted(None)).add_edge("a", END)
    with pytest.raises(MemberError, match="at most 100,000 Sends"):
        graph.add_conditional_edges(START, lambda state: [Send("a", 1)] * 100_001).run({})
    assert node.inputs == []


def test_a_command_updates_and_routes():
    def pick(state) -> Command[Literal["b"]]:
        return Command(update={"n": 1}, goto="b")

    graph = graph_of("b").add_node(pick).add_edge(START, "pick").add_edge("b", END)
    assert graph.run({}) == {"n": 1, "log": ["b"]}


def test_a_route_may_return_a_key_of_its_map_or_an_enum():
    Way = Enum("Way", {"LEFT": "a"})
    for route, path_map in [(lambda state: True, {True: "a"}), (lambda state: Way.LEFT, None)]:
        assert graph_of("a").add_conditional_edges(START, route, path_map).add_edge("a", END).run({})["log"] == ["a"]


@pytest.mark.parametrize("choice", ["writ", None, {"a": 1}, Send("nowhere", 1), START])
def test_a_route_that_leads_nowhere_is_an_error(choice):
    with pytest.raises(MemberError, match=r"route after START chose .* leads to no node"):
        graph_of("write").add_conditional_edges(START, lambda state: choice).add_edge("write", END).run({})


def test_what_a_node_a_route_or_a_reducer_changes_in_place_reaches_nobody_else():
    def extend(old, new):
        old += new
        return old

    class Shared(TypedDict):
        rows: list
        log: Annotated[list, extend]

    def meddle(state):
        state["rows"][0]["a"].append("meddled")
        return {"log": [len(state["rows"][0]["a"])]}

    graph = side_by_side({"x": meddle, "y": meddle}, Shared, limit=1)
    graph.add_conditional_edges("x", lambda state: meddle(state) and END)
    given = {"rows": [{"a": []}], "log": []}
    assert graph.run(given) == {"rows": [{"a": []}], "log": [1, 1]}
    assert given == {"rows": [{"a": []}], "log": []}


def test_a_live_object_in_the_state_is_shared():
    lock = threading.Lock()
    assert chain({"a": lambda state: {"log": [state["value"]]}}).run({"value": lock})["log"][0] is lock


def append_and_return(state):
    state["log"].append("again")
    return {"log": state["log"]}


@pytest.mark.parametrize("node", [lambda state: state, lambda state: {**state, "n": 1}, append_and_return])
def test_a_list_is_not_added_to_itself(node):
    with pytest.raises(MemberError, match="'echo' returned the state's own 'log'"):
        chain({"echo": node}).run({"log": ["once"]})


def holds_itself(state):
    (value := []).append(value)
    return {"value": value}


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Counted({"txt": 1}), "update of 'a' has the key 'txt', which State lacks. Did you mean 'text'?"),
        (Counted("words"), "'a' gave 'words', which is not an update"),
        (Counted({"log": "no list"}), "reducer of 'log' failed on the update of 'a'"),
        (Counted(KeyError("n")), "a failed with KeyError"),
        ((len, {"task": "On {txt}"}), "task of 'a' names the key 'txt', which has no value"),
        (holds_itself, "update of 'a' has a value that holds itself"),
    ],
)
def test_a_node_s_mistake_names_the_node(node, message):
    with pytest.raises(MemberError, match=message):
        chain({"a": node}).run({})


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([], "no first node"),
        ([("first", "secnod")], "names 'secnod', which is not a node. Did you mean 'second'?"),
        ([("frist", "second")], "names 'frist'"),
        ([("first", END), ("second", END)], "'second' cannot be reached"),
        ([("first", END), (["first", "second"], "second"), ("second", END)], "'second' cannot be reached"),
        ([("first", "second"), ("second", "first")], r"'second' \(like 'first'\) has no way to END"),
        ([("first", "second"), ("first", END)], "'second' has no way to END"),
    ],
)
def test_wrong_edges_are_refused_before_anything_runs(edges, message):
    graph = graph_of("second").add_node("first", first := Counted(None))
    for edge in [(START, "first"), *edges] if edges else []:
        graph.add_edge(*edge)
    for outer in (graph, chain({"before": first, "inner": graph}), Pipeline([first, graph])):
        with pytest.raises(ConfigurationError, match=message):
            outer.run({})
    assert first.inputs == []


def test_a_route_s_annotation_says_what_it_can_reach():
    def route(state) -> Literal["a"] | list[Literal["b"]]:
        return "a"

    graph = graph_of("a", "b", "c").add_conditional_edges(START, route).add_edge(["a", "b", "c"], END)
    with pytest.raises(ConfigurationError, match="node 'c' cannot be reached"):
        graph.compile()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Graph(dict), "TypedDict, a dataclass or a pydantic model"),
        (lambda: Graph(TypedDict("T", {"a": Annotated[list, len]})), "must take two arguments"),
        (lambda: Graph(State, output="txt"), "Did you mean 'text'"),
        (lambda: graph_of("a", "a"), "already has a node 'a'"),
        (lambda: graph_of(END), "printable text other than"),
        (lambda: graph_of("a\x1b[2J"), "printable text"),
        (lambda: graph_of().add_node("a"), "must be an agent, a team or a function"),
        (lambda: graph_of().add_node("a", len, update="txt"), "update of 'a' has the key 'txt'"),
        (lambda: graph_of().add_node("a", len, retry=0), "retry must be an integer"),
        (lambda: graph_of().add_node("a", len, handoffs=["b"]), "must be an agent"),
        (lambda: graph_of().add_edge(END, "a"), "leads from START or from nodes"),
        (lambda: graph_of().add_edge("a", ["b", "c"]), "must be the name of a node"),
        (lambda: (graph := graph_of()).add_node("a", chain({"b": graph})), "holds this very graph"),
        (lambda: chain({"a": len}).run({"txt": 1}), "input has the key 'txt'"),
        (lambda: chain({"a": len}).run("words"), 'input="question"'),
        (lambda: chain({"a": (len, {"pause_before": True})}).run({}), "needs store="),
        (lambda: chain({"a": len}).history("r"), "Only a stored run"),
    ],
)
def test_a_mistake_in_building_says_what_to_do(mistake, message):
    with pytest.raises(ConfigurationError, match=message):
        mistake()


def test_mermaid_has_each_kind_of_edge():
    graph = graph_of("a", "b").add_node("c", len, pause_before=True).add_edge(START, "a").add_edge(["a", "b"], "c")
    graph.add_conditional_edges("a", len, {"more": "b", END: END}).add_edge("c", END)
    assert graph.to_mermaid().split("\n    ") == [
        "flowchart TD",
        "__start__([START])",
        'a["a"]',
        'b["b"]',
        'c["c (pauses)"]',
        "__end__([END])",
        "__start__ --> a",
        "c --> __end__",
        "a & b ==> c",
        'a -.->|"more"| b',
        "a -.-> __end__",
    ]


def test_names_stay_text_in_drawings(capsys):
    graph = graph_of("end", name := 'x"] --> <b>`y`').add_edge(START, "end")
    graph.add_conditional_edges("end", len, {"|\x1b[2J\n": name})
    assert graph.to_mermaid().split("\n    ")[2:] == [
        '_1["end"]',
        '_2["x#34;#93; #45;#45;#62; #60;b#62;#96;y#96;"]',
        "__end__([END])",
        "__start__ --> _1",
        '_1 -.->|"#124;#27;#91;2J#10;"| _2',
    ]
    graph.visualize()
    assert capsys.readouterr().err.splitlines()[-2:] == ["START ──> end", f"end ┄┄> {name} on '|\\x1b[2J\\n'"]
