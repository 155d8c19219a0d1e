import operator
from itertools import pairwise
from typing import Annotated, TypedDict

from ferrule_teams import END, START, Graph


class State(TypedDict, total=False):
    n: int
    text: str
    value: object
    log: Annotated[list, operator.add]


def logs(name):
    return lambda state: {"log": [name]}


def graph_of(*names, state=State, **options):
    """With a node for each name that logs it, and no edges."""
    graph = Graph(state, **{"verbosity_level": -1, **options})
    for name in names:
        graph.add_node(name, logs(name))
    return graph


def chain(nodes, state=State, **options):
    """The nodes one after another. Each is a member, or a member and its options."""
    graph = graph_of(state=state, **options)
    for name, node in nodes.items():
        member, settings = node if isinstance(node, tuple) else (node, {})
        graph.add_node(name, member, **settings)
    for source, target in pairwise([START, *nodes, END]):
        graph.add_edge(source, target)
    return graph


def side_by_side(nodes, state=State, **options):
    graph = graph_of(state=state, **options)
    for name, node in nodes.items():
        member, settings = node if isinstance(node, tuple) else (node, {})
        graph.add_node(name, member, **settings).add_edge(START, name).add_edge(name, END)
    return graph


def counting_to(last, node=lambda state: {"n": state["n"] + 1, "log": [state["n"]]}, **options):
    graph = graph_of(**options).add_node("count", node).add_edge(START, "count")
    return graph.add_conditional_edges("count", lambda state: END if state["n"] >= last else "count")


def to_log(answer):
    return {"log": [answer]}
