"""The time of 1,000 node steps in a Ferrule graph, beside the same graph in LangGraph.

    pip install --group packages/teams/pyproject.toml:test
    python benchmarks/graph.py

Neither side prints, and in memory neither stores anything. On SQLite (see TMPDIR) both have a write-ahead log with
synchronous=NORMAL, and commit each step before the next begins: a step survives the death of the process, though
perhaps not a power cut.

Fails if Ferrule takes over 0.3 times LangGraph's time in memory, or 0.5 times on SQLite.
"""

import operator
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from statistics import median
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import StateGraph

from ferrule_teams import END, START, Graph

STEPS, ROUNDS = 1000, 7
MAX_RATIOS = {"memory": 0.3, "SQLite": 0.5}

Shape = Callable[[Any], None]


class State(TypedDict):
    count: int
    log: Annotated[list[int], operator.add]


def cycle(graph: Any, node: Callable[[State], Any] = lambda state: {"count": state["count"] + 1}) -> None:
    """One node, and a route back to it."""
    graph.add_node("work", node)
    graph.add_edge(START, "work")
    graph.add_conditional_edges("work", lambda state: END if state["count"] == STEPS else "work", ["work", END])


def growing(graph: Any) -> None:
    """The same, and each step adds to a list."""
    cycle(graph, lambda state: {"count": state["count"] + 1, "log": [state["count"]]})


def in_ferrule(shape: Shape, path: str | None) -> tuple[float, float]:
    with Graph(State, store=path and f"sqlite:///{path}", max_steps=STEPS, verbosity_level=-1) as graph:
        shape(graph)
        return timed(lambda: graph.run({"count": 0}))


def in_langgraph(shape: Shape, path: str | None) -> tuple[float, float]:
    shape(graph := StateGraph(State))
    config: Any = {"recursion_limit": STEPS + 1, "configurable": {"thread_id": "1"}}
    with closing(sqlite3.connect(path or ":memory:", check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous = NORMAL")
        compiled = graph.compile(checkpointer=SqliteSaver(connection) if path else None)
        return timed(lambda: compiled.invoke({"count": 0}, config, durability="sync" if path else None))


def timed(run: Callable[[], Any]) -> tuple[float, float]:
    """Seconds on the clock, and of the processor."""
    clock, processor = time.perf_counter(), time.process_time()
    assert run()["count"] == STEPS
    return time.perf_counter() - clock, time.process_time() - processor


def compare(shape: Shape, where: str) -> bool:
    times: dict[Any, list[tuple[float, float]]] = {in_ferrule: [], in_langgraph: []}
    for _ in range(ROUNDS):  # in turn, so that both meet the same load
        for side, taken in times.items():
            with tempfile.TemporaryDirectory() as folder:
                taken.append(side(shape, os.path.join(folder, "runs.db") if where == "SQLite" else None))
    (ours, our_cpu), (theirs, their_cpu) = (map(median, zip(*each, strict=True)) for each in times.values())
    print(
        f"{shape.__name__:8}{where:7} Ferrule {ours:.3f} s, LangGraph {theirs:.3f} s: {ours / theirs:.2f}x. "
        f"Processor time {our_cpu:.3f} s and {their_cpu:.3f} s: {our_cpu / their_cpu:.2f}x"
    )
    return ours / theirs <= MAX_RATIOS[where]


if __name__ == "__main__":
    os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
    passed = [compare(shape, where) for where in MAX_RATIOS for shape in (cycle, growing)]
    sys.exit(not all(passed))
