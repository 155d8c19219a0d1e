"""What resuming costs, and what being able to resume costs.

    python benchmarks/resume.py [approval | steps | frame | turns]...

`steps` uses only what every release has, so that it can be run against an older one.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from ferrule import CodeAgent, tool
from ferrule.errors import RunPaused
from ferrule.testing import ScriptedModel, code

WORK_SECONDS = 30
WORK = f"import os\nstart, n = os.times().elapsed, 0\nwhile os.times().elapsed - start < {WORK_SECONDS}: n += 1"


@tool(requires_approval=True)
def pay(euros: int) -> None:
    """Pay."""


def agent_for(blocks: list[str], folder: Path | None, **options: Any) -> CodeAgent:
    return CodeAgent(
        [pay],
        ScriptedModel(map(code, blocks), record=False),
        store=folder and f"sqlite:///{folder}/runs.db",
        additional_authorized_imports=["*"],
        executor_kwargs={"timeout_seconds": 120, "memory_mb": 4096},
        max_steps=len(blocks) + 1,
        verbosity_level=-1,
        **options,
    )


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def approval(folder: Path) -> None:
    with agent_for([WORK, "pay(1)\npay(2)\nfinal_answer(n)"], folder) as agent:
        with suppress(RunPaused):
            agent.run("Pay.", run_id="r")
        start = time.perf_counter()
        with suppress(RunPaused):
            agent.resume("r", approve=True)
        same = time.perf_counter() - start
    new = timed(lambda: subprocess.run([sys.executable, __file__, "--approve", folder], check=True))
    print(f"Approving after {WORK_SECONDS} s of work, in the same process: {same:.3f} s, {same / WORK_SECONDS:.4f}x")
    print(f"In a new process, with its start: {new:.3f} s, {new / WORK_SECONDS:.4f}x")


def steps(folder: Path) -> None:
    def run(first: str) -> None:
        with agent_for([first, *["n += 1\nprint(n)"] * 498, "final_answer(n)"], folder) as agent:
            agent.run("Count.")

    run("n = 0")
    for kind, first in (("on plain data", "n = 0"), ("after an import", "import math\nn = 0")):
        print(
            f"500 small code steps {kind}, with a store: {median(timed(partial(run, first)) for _ in range(7)):.3f} s"
        )


def frame(folder: Path) -> None:
    setup = "import numpy, pandas\ntable = pandas.DataFrame(numpy.random.default_rng(0).random((6_250_000, 10)))"
    for name, block, count in (("that sets a variable", "n = 1", 200), ("of 0.3 s", "n = sum(range(20_000_000))", 20)):
        blocks = [setup, *[block] * (count + 1)]
        (plain, _), (stored, growth) = (_later_steps(blocks, place) for place in (None, folder))
        print(
            f"A step {name} beside a 500 MB frame, mean of {count}: {stored * 1e3:.1f} ms with a store, "
            f"{plain * 1e3:.1f} ms without, {stored / plain:.2f}x; at most {growth / 1e3:.0f} kB stored"
        )


def _later_steps(blocks: list[str], folder: Path | None) -> tuple[float, int]:
    marks: list[tuple[float, int]] = []

    def mark(_: object) -> None:
        marks.append((time.perf_counter(), sum(file.stat().st_size for file in (folder.glob("*") if folder else ()))))

    with agent_for([*blocks, "final_answer(0)"], folder, step_callbacks=[mark]) as agent:
        agent.run("Work.")
    later = marks[1:-1]
    growth = max(after[1] - before[1] for before, after in zip(later, later[1:], strict=False))  # noqa: RUF007
    return (later[-1][0] - later[0][0]) / (len(later) - 1), growth


def turns(folder: Path) -> None:
    with agent_for(["n = globals().get('n', 0) + 1\nfinal_answer(n)"] * 1010, folder) as agent:
        costs = [timed(lambda: agent.run("Count.", run_id="chat", reset=False)) for _ in range(1010)]
    early, late = median(costs[10:30]), median(costs[990:])
    print(
        f"Turn 20 of a stored conversation: {early * 1e3:.1f} ms; turn 1,000: {late * 1e3:.1f} ms, {late / early:.2f}x"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--approve"]:
        assert agent_for([], Path(sys.argv[2])).resume("r", approve=True, max_steps=3) > 0
        sys.exit()
    for benchmark in (approval, steps, frame, turns):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as temporary:
                benchmark(Path(temporary))
