"""What storing adds to a step, early and late in a run of 1,000, and how long resuming takes.

    python benchmarks/store.py [STORE_URL]

Without a URL the store is a SQLite file in a temporary folder (see TMPDIR). Fails if a step's records cost more than
5 ms on SQLite, or half as much again at the end of the run as at its start.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from statistics import median
from typing import Any

from ferrule import CodeAgent, ToolCallingAgent
from ferrule.errors import ModelError
from ferrule.multi_step_agent import MultiStepAgent
from ferrule.stores import Record, RunLog
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_store_sql import SQLStore

STEPS, WINDOW = 1000, 100
MAX_MILLISECONDS, MAX_GROWTH = 5, 1.5

KINDS: dict[str, tuple[type[MultiStepAgent], Any, Any]] = {
    "JSON": (ToolCallingAgent, tool_call("fetch", page=1), tool_call("final_answer", answer="done")),
    "code": (CodeAgent, code("text = fetch(1)\nprint(text)"), code("final_answer('done' if text else None)")),
}


def fetch(page: int) -> str:
    """Get a page of 1 kB."""
    return f"{page:9} " * 100


class TimedStore(SQLStore):
    """Adds up the time that each step spends on its records and digests."""

    def open(self, run_id: str) -> RunLog:
        log = super().open(run_id)
        self.steps = [0.0]
        append = self.timed(log.append)

        def append_and_count(record: Record) -> None:
            append(record)
            if record.kind == "step":
                self.steps.append(0.0)

        vars(log).update(append=append_and_count, digest=self.timed(log.digest))
        return log

    def timed(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def call(argument: Any) -> Any:
            started = time.perf_counter()
            result = function(argument)
            self.steps[-1] += (time.perf_counter() - started) * 1000
            return result

        return call


def agent(kind: str, replies: Iterable[Any], **options: Any) -> MultiStepAgent:
    model = ScriptedModel(replies, record=False)
    return KINDS[kind][0]([fetch], model, max_steps=STEPS + 1, verbosity_level=-1, **options)


def step_times(kind: str, store: SQLStore | None, run_id: str) -> list[float]:
    """Milliseconds from each step to the next. The script then runs out, which leaves the run unfinished."""
    ends: list[float] = []
    callbacks = [lambda step: ends.append(time.perf_counter() * 1000)]
    with agent(kind, [KINDS[kind][1]] * STEPS, store=store, step_callbacks=callbacks) as running, suppress(ModelError):
        running.run("Read on.", run_id=run_id)
    assert len(ends) == STEPS
    return [later - earlier for earlier, later in pairwise(ends)]


def measure(kind: str, url: str) -> tuple[float, float, float, float]:
    store, run_id = TimedStore(url), f"benchmark-{os.urandom(4).hex()}"
    plain, stored = step_times(kind, None, run_id), step_times(kind, store, run_id)
    first, last = median(store.steps[:WINDOW]), median(store.steps[STEPS - WINDOW : STEPS])
    started = time.perf_counter()
    with agent(kind, [KINDS[kind][2]], store=store) as resumed:
        assert resumed.resume(run_id) == "done"
    resuming = time.perf_counter() - started
    assert len(store.load(run_id).steps) == STEPS + 2
    store.delete(run_id)
    return first, last, median(stored) - median(plain), resuming


def main(url: str) -> int:
    print("| Agent | Records, first 100 steps | Records, last 100 | Added to a whole step | Resuming 1,000 steps |")
    print("|---|---|---|---|---|")
    failed = False
    for kind in KINDS:
        first, last, added, resuming = measure(kind, url)
        print(f"| {kind} | {first:.2f} ms | {last:.2f} ms | {added:.2f} ms | {resuming:.2f} s |")
        failed |= last > first * MAX_GROWTH or (url.startswith("sqlite") and max(last, added) > MAX_MILLISECONDS)
    return failed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/runs.db"))
