"""Compare local models on the questions of `file_tasks.py`, by right answers and by time. Needs psutil and pandas.

The models take turns task by task, so a partial run is fair. Each result is appended to --out as it comes, and a
second call goes on where the first stopped.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from file_tasks import write_tasks
from run import read_lines
from scoring import is_right, wilson_interval

from ferrule import CodeAgent, LlamaCppModel


def cpu_seconds() -> float:
    """Of llama.cpp's processes, which are this one's children."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def solve(model: LlamaCppModel, folder: Path, task: str, expected: object) -> dict[str, Any]:
    limits = {"max_steps": 4, "max_print_outputs_length": 1000}
    with CodeAgent([], model, executor_kwargs={"folder": folder}, verbosity_level=-1, **limits) as agent:
        started, cpu_before = time.monotonic(), cpu_seconds()
        result = agent.run(task, return_full_result=True)
        seconds, cpu = time.monotonic() - started, cpu_seconds() - cpu_before
    actions = [step for step in agent.memory.steps if hasattr(step, "observations")]
    return {
        "right": is_right(result.output, str(expected)),
        "answer": str(result.output),
        "expected": expected,
        "seconds": round(seconds, 1),
        "cpu_seconds": round(cpu, 1),
        "read_tokens": result.token_usage.input_tokens - result.token_usage.cached_tokens,
        "output_tokens": result.token_usage.output_tokens,
        "steps": [[step.model_output, step.observations, step.error and str(step.error)] for step in actions],
    }


def summary(rows: list[dict[str, Any]]) -> str:
    right = sum(row["right"] for row in rows)
    low, high = wilson_interval(right, len(rows))
    means = ", ".join(
        f"{statistics.mean(row[key] for row in rows):.0f} {key}"
        for key in ("seconds", "cpu_seconds", "read_tokens", "output_tokens")
    )
    return f"{right} of {len(rows)} right (95%: {low:.0%} to {high:.0%}); a task takes {means}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="what LlamaCppModel takes: a Hub name or a GGUF file")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    models = {name: LlamaCppModel(name, {"n_threads": args.threads}, max_tokens=300) for name in args.models}
    done = {(row["model"], row["number"]) for row in read_lines(args.out)}
    with tempfile.TemporaryDirectory() as folder, args.out.open("a", encoding="utf-8") as out:
        for number, (task, expected) in enumerate(write_tasks(Path(folder)), 1):
            for name, model in models.items():
                if (name, number) not in done:
                    row = {"model": name, "number": number, **solve(model, Path(folder), task, expected)}
                    print(json.dumps(row), file=out, flush=True)
    for name in models:
        print(f"{name}: {summary([row for row in read_lines(args.out) if row['model'] == name])}")


if __name__ == "__main__":
    main()
