"""Ferrule's overhead beside its peers', with a scripted model and logging off.

Usage: python benchmarks/overhead/run.py PEERS_PYTHON [CHART.svg]

PEERS_PYTHON is the interpreter of an environment that holds requirements.txt. Each figure is the median of fresh
processes, and the libraries take turns.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from work import CODE

MIN_ROUNDS, MAX_ROUNDS, SECONDS_PER_ROW = 3, 15, 50
AGENTS = ["ferrule", "smolagents", "pydantic_ai", "langgraph", "openai_agents"]
SANDBOXES = ["ferrule", "smolagents", "monty"]
Work = tuple[str, str, list[str], int]  # name, label, libraries, factor to the label's unit
AGENT_WORK: list[Work] = [
    ("start", "Import and build an agent, ms", AGENTS, 1000),
    ("tool:100", "100 tool steps, ms", AGENTS, 1000),
    ("tool:500", "500 tool steps, ms", AGENTS, 1000),
    ("code:500", "500 code steps, ms", AGENTS[:2], 1000),
    ("crowd", "200 code agents at once, ms", AGENTS[:2], 1000),
    ("memory", "Peak memory at 1,000 steps, MB", AGENTS, 1),
    ("late", "Step 5,000 against step 100", AGENTS[:1], 1),
]
SANDBOX_WORK: list[Work] = [
    ("sandbox", "A further sandbox, to its first result, ms", SANDBOXES, 1000),
    ("call", "A tool call from code, ms", SANDBOXES, 1000),
    ("importing:500", "500 code steps after an import, ms", SANDBOXES[:2], 1000),
    ("pandas", "A further sandbox's first pandas result, against the import", SANDBOXES[:1], 1),
    # smolagents' interpreter would take minutes, and Monty has no pandas.
    *((f"python:{name}", f"Against CPython: {name}", ["ferrule", *["monty"] * (name != "pandas")], 1) for name in CODE),
]


def measure(python: str, library: str, work: str) -> float:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {"PYDANTIC_AI_NO_BANNER": "1", "DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false"}
    command = [python, str(Path(__file__).with_name("work.py")), library, work]
    return float(subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout)


def measure_in_turn(pythons: dict[str, str], work: str) -> list[dict[str, float]]:
    """Short work varies most, and gets the most rounds."""
    least, most = (1, 1) if work == "memory" else (MIN_ROUNDS, MAX_ROUNDS)
    rounds, deadline = [], time.monotonic() + SECONDS_PER_ROW
    while len(rounds) < least or (len(rounds) < most and time.monotonic() < deadline):
        rounds.append({library: measure(python, library, work) for library, python in pythons.items()})
    return rounds


def draw(figures: dict[str, dict[str, float]], path: str) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    compared = {label: row for label, row in figures.items() if len(row) > 1}
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    for axes, (label, row) in zip(figure.subplots(2, 3).flat, compared.items(), strict=True):
        colours = ["#1f6feb" if library == "ferrule" else "#aab1ba" for library in row]
        axes.bar_label(axes.barh(list(row), list(row.values()), color=colours), fmt="{:,.0f}", padding=3)
        axes.set(title=label, xticks=[], xlim=(0, 1.25 * max(row.values())), ylim=(len(AGENTS) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def print_table(works: list[Work], pythons: dict[str, str]) -> dict[str, dict[str, float]]:
    print("\n| Work |", " | ".join(pythons), "| Ferrule / smolagents |\n|---|" + "--:|" * (len(pythons) + 1))
    figures = {}
    for work, label, libraries, factor in works:
        rounds = measure_in_turn({each: pythons[each] for each in libraries}, work)
        figures[label] = row = {each: factor * median(one[each] for one in rounds) for each in libraries}
        cells = [f"{row[each]:,.{0 if row[each] > 9 else 2}f}" if each in row else "" for each in pythons]
        ratio = f"{row['ferrule'] / row['smolagents']:.2f}" if "smolagents" in row else ""
        print("|", " | ".join([label, *cells, ratio]), "|", flush=True)
    return figures


def main(peers_python: str, chart: str | None = None) -> None:
    agents, sandboxes = (
        dict.fromkeys(each, peers_python) | {"ferrule": sys.executable} for each in (AGENTS, SANDBOXES)
    )
    for library, python in agents.items():  # these compile the bytecode
        measure(python, library, "tool:1")
    measure(sys.executable, "ferrule", "code:1")
    figures = print_table(AGENT_WORK, agents)
    print_table(SANDBOX_WORK, sandboxes)
    if chart:
        draw(figures, chart)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
