"""How many tasks an agent with its defaults gets right from one model, and on how many tokens.

Run it with the interpreter that has the library. Each result is appended to --out as it comes, and a second call
goes on where the first stopped. A task file has one JSON object a line, with "task" and "expected".
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib import import_module
from pathlib import Path
from typing import Any

import shop
from scoring import is_right, wilson_interval


def build(args: argparse.Namespace) -> Any:
    library = import_module(args.library)
    model = library.OpenAIModel(
        "small",
        api_base=args.api_base,
        api_key="none",
        client_kwargs={"timeout": 3600},
        temperature=0.7 if args.vote else 0,
        max_tokens=300,
    )
    tools = [library.tool(function) for function in shop.TOOLS] if args.shop else []
    agent = library.CodeAgent(
        tools, model, max_steps=3, verbosity_level=-1, use_structured_outputs_internally=args.constrained
    )
    return library.Vote(agent, args.vote, limit=1, verbosity_level=-1) if args.vote else agent


def solve(args: argparse.Namespace, number: int, task: dict[str, Any]) -> dict[str, Any]:
    with build(args) as agent:
        result = agent.run(task["task"], return_full_result=True)
    actions = [step for step in agent.memory.steps if hasattr(step, "observations")]
    return {
        "number": number,
        "right": is_right(result.output, task["expected"]),
        "answer": str(result.output),
        "input_tokens": result.token_usage.input_tokens,
        "output_tokens": result.token_usage.output_tokens,
        "steps": [[step.model_output, step.observations, step.error and str(step.error)] for step in actions],
    }


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["ferrule", "smolagents"])
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--shop", action="store_true", help="give the agent the tools that shop.jsonl needs")
    parser.add_argument("--constrained", action="store_true", help="hold each reply to a JSON schema")
    parser.add_argument("--vote", type=int, metavar="SAMPLES", help="Ferrule only: a vote at temperature 0.7")
    parser.add_argument("--api-base", default="http://127.0.0.1:8089/v1", help="an OpenAI-compatible server")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many tasks at the start")
    parser.add_argument("--count", type=int, help="and then take this many")
    parser.add_argument("--jobs", type=int, default=1, help="as many as the server has slots")
    args = parser.parse_args()

    if args.vote and args.library != "ferrule":
        parser.error("Only Ferrule has --vote.")
    tasks = dict(list(enumerate(read_lines(args.tasks), 1))[args.skip :][: args.count])
    if not tasks:
        parser.error(f"{args.tasks} has no such tasks.")
    waiting = sorted(tasks.keys() - {row["number"] for row in read_lines(args.out)})
    with ThreadPoolExecutor(args.jobs) as pool, args.out.open("a", encoding="utf-8") as out:
        for finished in as_completed([pool.submit(solve, args, number, tasks[number]) for number in waiting]):
            print(json.dumps(finished.result()), file=out, flush=True)

    rows = [row for row in read_lines(args.out) if row["number"] in tasks]
    right, tokens_in, tokens_out = (sum(row[key] for row in rows) for key in ("right", "input_tokens", "output_tokens"))
    low, high = wilson_interval(right, len(rows))
    print(f"{right} of {len(rows)} right (95%: {low:.0%} to {high:.0%}), {tokens_in:,} tokens in, {tokens_out:,} out")


if __name__ == "__main__":
    main()
