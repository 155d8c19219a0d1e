"""Runs a graph or resumes it, and is killed at the place that its argument names."""

import os
import signal
import sys
from pathlib import Path

from graph_helpers import chain, graph_of, to_log

from ferrule import CodeAgent, tool
from ferrule.testing import ScriptedModel, code
from ferrule_store_sql import SQLStore
from ferrule_teams import END, START


def reach(place):
    if sys.argv[1] == place:
        os.kill(os.getpid(), signal.SIGKILL)


def effect(name):
    with open("effects", "a") as file:
        print(name, file=file)
    reach(name)
    return name


@tool
def charge() -> str:
    """Charge the card."""
    return effect("charge") + "d"


@tool(idempotent=True)
def wait() -> None:
    """Let time pass."""
    reach("block")


@tool
def ship() -> str:
    """Ship the goods."""
    return effect("ship") + "ped"


class Store(SQLStore):
    def open(self, run_id):
        log = super().open(run_id)
        append = log.append

        def append_and_reach(record):
            append(record)
            if record.kind not in ("start", "tape"):  # a call under way has no known outcome
                reach("record")

        log.append = append_and_reach
        return log


def node(name):
    return lambda state: to_log(effect(name))


model = ScriptedModel(lambda messages: code("paid = charge()\nwait()\nfinal_answer(f'{paid} {ship()}')"))
clerk = CodeAgent([charge, wait, ship], model, verbosity_level=-1)
while sys.argv[1] == "record" and (child := os.fork()):  # saves starting Python for each of the many kills
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
    print("killed", file=sys.stderr, flush=True)

is_new = not Path("runs.db").exists()
with graph_of(store=Store("sqlite:///runs.db"), limit=1, verbosity_level=0) as graph:
    graph.add_node("first", node("first")).add_node("left", node("left"))
    graph.add_node("right", chain({"clerk": (clerk, {"update": to_log})})).add_node("last", node("last"))
    graph.add_edge(START, "first").add_conditional_edges("first", lambda state: reach("route") or ["left", "right"])
    graph.add_edge(["left", "right"], "last").add_edge("last", END)
    print((graph.run({}, run_id="r") if is_new else graph.resume("r"))["log"])
