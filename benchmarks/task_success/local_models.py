"""Score a local model on the questions of `file_tasks.py`, by right answers and by CPU time. Needs psutil and pandas.

As in `ferrule run`, each question comes with the first lines of the files that it names. Each result is appended to
--out, and a second call goes on where the first stopped.
"""

import argparse
import json
import tempfile
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
from file_tasks import write_tasks
from scoring import read_results, states, summary

from ferrule import ActionStep, CodeAgent, LlamaCppModel, TokenUsage
from ferrule_cli._preview import describe_files

STEPS = 2
REPLY_TOKENS = 200


def cpu_seconds() -> float:
    """Of llama.cpp's process and the sandbox's launcher, which are this one's children."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def solve(model: LlamaCppModel, folder: str, question: str, expected: object) -> dict[str, Any]:
    """A run that has not answered within `STEPS` is stopped, and counts as wrong."""
    task = describe_files(question, {"folder": folder})
    options = {"executor_kwargs": {"folder": folder}, "max_print_outputs_length": 1000, "verbosity_level": -1}
    with CodeAgent([], model, **options) as agent, closing(agent.run(task, stream=True)) as events:
        before = cpu_seconds()
        steps = list(islice((event for event in events if isinstance(event, ActionStep)), STEPS))
        cpu = cpu_seconds() - before
    answer = str(steps[-1].action_output) if steps[-1].is_final_answer else None
    usage = sum((step.token_usage for step in steps if step.token_usage), TokenUsage(0, 0))
    return {
        "right": answer is not None and states(answer, expected),
        "answer": answer,
        "expected": expected,
        "cpu_seconds": round(cpu, 1),
        "read_tokens": usage.input_tokens - usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "steps": [[step.model_output, step.observations, step.error and str(step.error)] for step in steps],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="what LlamaCppModel takes: a Hub name or a GGUF file")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--count", type=int, choices=range(1, 25), metavar="N", help="only the first N questions")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-help", action="store_true", help="leave out the plugins that the adapter brings")
    args = parser.parse_args()

    setup = {"model": args.model, "help": not args.no_help, "threads": args.threads}
    results = {row["number"]: row for row in read_results(args.out) if row["setup"] == setup}
    with (
        LlamaCppModel(args.model, {"n_threads": args.threads}, max_tokens=REPLY_TOKENS) as model,
        tempfile.TemporaryDirectory() as folder,
        args.out.open("a", encoding="utf-8") as out,
    ):
        if args.no_help:
            model.plugins = ()
        tasks = dict(enumerate(write_tasks(Path(folder))[: args.count], 1))
        for number in sorted(tasks.keys() - results.keys()):
            results[number] = {"setup": setup, "number": number, **solve(model, folder, *tasks[number])}
            print(json.dumps(results[number]), file=out, flush=True)
    print(summary([results[number] for number in tasks], ["cpu_seconds", "read_tokens", "output_tokens"]))


if __name__ == "__main__":
    main()
