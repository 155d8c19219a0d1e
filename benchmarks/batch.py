"""Whether `evaluate` scales: time and memory by the number of tasks, and the rate with a model that waits.

    python benchmarks/batch.py

Each figure comes from a fresh process, and covers reading the file, solving, scoring, writing and summing up. The model
is scripted and the agent makes JSON calls. It exits with 1 if a target is missed.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from ferrule import ChatMessage, ChatMessageToolCall, ToolCallingAgent
from ferrule.testing import ScriptedModel, tool_call
from ferrule_batch import evaluate

WAIT_SECONDS = 0.2
CONCURRENCY = 64
ROUNDS = 30


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def measure_here(count: int, concurrency: int, wait: float) -> Measurement:
    def reply(messages: list[ChatMessage]) -> ChatMessageToolCall:
        time.sleep(wait)
        return tool_call("final_answer", answer=2 * int(messages[1].text.split()[-1]))

    def run(folder: Path, size: int) -> tuple[float, float]:
        with (tasks := folder / f"{size}.csv").open("w") as file:
            file.write("task,expected\n")
            file.writelines(f"Double {number},{2 * number}\n" for number in range(size))
        started = time.perf_counter(), time.process_time()
        summary = evaluate(agent, tasks, folder / f"{size}.jsonl", concurrency=concurrency, progress=False)
        if summary.correct != size:
            raise SystemExit(f"Only {summary.correct} of {size} tasks came out right:\n{summary}")
        return time.perf_counter() - started[0], time.process_time() - started[1]

    agent = ToolCallingAgent([], ScriptedModel(reply, record=False), verbosity_level=-1)
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), 5)  # imports would otherwise flatter the ratio
        times = run(Path(folder), count)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Measurement(*times, peak / (2**20 if sys.platform == "darwin" else 2**10))


def measure(count: int, concurrency: int, wait: float = 0) -> Measurement:
    output = subprocess.check_output([sys.executable, __file__, json.dumps([count, concurrency, wait])])
    measured = Measurement(*json.loads(output))
    print(f"| {count:,} | {concurrency} | {wait * 1000:.0f} | " + " | ".join(f"{x:.2f}" for x in measured) + " |")
    return measured


def main() -> int:
    print("| Tasks | At once | Model waits, ms | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|---|---|")
    small = sorted(measure(1000, 8) for _ in range(3))[1]  # so short a run is noisy: take the median
    large, waiting = measure(10_000, 8), measure(ROUNDS * CONCURRENCY, CONCURRENCY, WAIT_SECONDS)
    time_ratio, memory_ratio = large.seconds / small.seconds, large.peak_mb / small.peak_mb
    rate = ROUNDS * WAIT_SECONDS / waiting.seconds
    checks = {
        f"10,000 tasks take {time_ratio:.1f} times as long as 1,000 (at most 11)": time_ratio <= 11,
        f"They take {memory_ratio:.2f} times the memory (at most 1.2)": memory_ratio <= 1.2,
        f"{CONCURRENCY} at once reach {rate:.0%} of the ideal rate (at least 80%)": rate >= 0.8,
    }
    for finding, met in checks.items():
        print(f"{'met' if met else 'MISSED':7}{finding}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure_here(*json.loads(sys.argv[1]))))
    else:
        sys.exit(main())
