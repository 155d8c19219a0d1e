"""Seeded random graphs, with cycles, joins, Sends, commands, deferred nodes and conflicting writes."""

import operator
import random
from collections import Counter
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest

import ferrule_teams
from ferrule import AgentMaxStepsError
from ferrule_teams import END, START, Graph, MemberError

LONGEST_LOG = 25


def mix(old, new):
    return (old * 31 + new) % 10_007


class State(TypedDict):
    log: Annotated[list, operator.add]
    mixed: Annotated[int, mix]
    seen: Annotated[dict, operator.or_]
    last: str


def build(seed, graph, api):
    """It keeps clear of two documented differences. Names sort as they were added, since LangGraph merges by name. And
    no graph has both Sends and deferred nodes, since LangGraph's do not wait for Sends."""
    rng = random.Random(seed)
    defers = seed % 3 == 0
    names = [f"n{number}" for number in range(rng.randint(2, 8))]

    def choices():
        def one():
            return (
                rng.choice([*names, END]) if defers or rng.random() < 0.7 else (rng.choice(names), rng.randrange(100))
            )

        options = [[one() for _ in range(rng.randint(0, 3))] for _ in range(3)]

        def choose(state):
            goes_on = len(state["log"]) < LONGEST_LOG and state["log"][-2:] != ["sent", "sent"]
            chosen = options[state["mixed"] % 3] if goes_on else []
            sent = {"log": [*state["log"], "sent"], "seen": {}, "last": "sent"}
            return [each if isinstance(each, str) else api.Send(each[0], sent | {"mixed": each[1]}) for each in chosen]

        return choose

    def node(name, salt, writes_last, goto):
        def work(state):
            update = {"log": [f"{name} saw {len(state['log'])} {state['last']}"], "mixed": state["mixed"] + salt}
            update |= {"seen": {name: len(state["seen"])}} | ({"last": name} if writes_last else {})
            return api.Command(update=update, goto=goto(state)) if goto else update

        return work

    for name in names:
        work = node(name, rng.randrange(100), rng.random() < 0.15, choices() if rng.random() < 0.15 else None)
        graph.add_node(name, work, defer=defers and rng.random() < 0.3)
    for number, name in enumerate(names):
        earlier, later = [START, *names[:number]], [*names[number + 1 :], END]
        graph.add_edge(rng.choice(earlier), name)
        if number > 1 and rng.random() < 0.4:
            graph.add_edge(rng.sample(names[:number], 2), name)
        graph.add_edge(name, rng.choice(later) if rng.random() < 0.4 else END)
    for name in [START, *names, rng.choice(names)]:
        if rng.random() < 0.3:
            route = choices()
            route.__name__ = f"route{rng.randrange(10**9)}"
            graph.add_conditional_edges(name, route)
    return graph


def given(seed):
    return {"log": ["input"], "mixed": seed, "last": "input"}


def in_ferrule(seed):
    try:
        return build(seed, Graph(State, verbosity_level=-1), ferrule_teams).run(given(seed))
    except MemberError as error:
        if "both wrote 'last'" not in str(error):
            raise
        return "conflict"


@pytest.mark.needs("LangGraph")
def test_final_states_agree_with_langgraph(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")
    from langgraph.errors import InvalidUpdateError
    from langgraph.graph import StateGraph
    from langgraph.types import Command, Send

    outcomes = Counter()
    for seed in range(200):
        try:
            theirs = build(seed, StateGraph(State), SimpleNamespace(Send=Send, Command=Command))
            expected = theirs.compile().invoke(given(seed))
        except InvalidUpdateError:
            expected = "conflict"
        assert in_ferrule(seed) == expected, f"seed {seed}"
        outcomes["conflict" if expected == "conflict" else "cyclic" if len(expected["log"]) > 20 else "short"] += 1
    assert min(outcomes[kind] for kind in ("conflict", "cyclic", "short")) >= 15, outcomes


def test_a_run_that_is_resumed_after_each_step_ends_like_one_that_never_stopped(store):
    seeds = [seed for seed in range(8) if in_ferrule(seed) != "conflict"]
    assert len(seeds) >= 4
    for seed in seeds:

        def fresh(seed=seed):
            return build(seed, Graph(State, store=store, verbosity_level=-1), ferrule_teams)

        with pytest.raises(AgentMaxStepsError):
            fresh().run(given(seed), run_id=str(seed), max_steps=0)
        results = (fresh().resume(str(seed), max_steps=steps, return_full_result=True) for steps in range(1, 200))
        assert next(each for each in results if each.state == "success").output == in_ferrule(seed), f"seed {seed}"
