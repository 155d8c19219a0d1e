"""Score a model on M3ToolEval, under Ferrule and under smolagents. Needs smolagents, ipython and tqdm.

Both run a code agent with its defaults, and reach the model through the same adapter. smolagents runs the model's code
in this process, without a sandbox. Each result is appended to --out, and a second call goes on where the first stopped.
"""

import argparse
import json
import random
import time
from itertools import count
from pathlib import Path
from typing import Any

import smolagents
from m3_tasks import UNSOUND, as_tool, fresh_tools, load_tasks, short_name
from scoring import equals, read_results, summary

import ferrule
from ferrule.models import load_model

LIBRARIES = {"ferrule": ferrule, "smolagents": smolagents}
ANSWER_FORM = "The final answer must be the bare value, with no words around it."


class SharedModel(smolagents.Model):
    """Lets smolagents use any of Ferrule's models."""

    def __init__(self, model: ferrule.Model) -> None:
        super().__init__(model_id=model.model_id)
        self.model = model

    def generate(self, messages: list[Any], stop_sequences: list[str] | None = None, **_: Any) -> Any:
        converted = [ferrule.ChatMessage(ferrule.MessageRole(each.role.value), each.content) for each in messages]
        for attempt in count(1):
            try:
                reply = self.model.generate(converted, stop_sequences=stop_sequences)
                break
            except ferrule.ModelError as error:
                if (wait := self.model.retry_policy.wait_after(error, attempt)) is None:
                    # In its last step, smolagents would take an ordinary exception's message as the answer.
                    raise SystemExit(f"The model failed: {error}") from error
                time.sleep(wait)
        usage = reply.token_usage or ferrule.TokenUsage(0, 0)
        counted = smolagents.TokenUsage(usage.input_tokens, usage.output_tokens)
        return smolagents.ChatMessage(smolagents.MessageRole.ASSISTANT, reply.text, token_usage=counted)


def solve(library: Any, model: ferrule.Model, task: Any, max_steps: int) -> dict[str, Any]:
    tools = [as_tool(library.Tool, tool) for tool in fresh_tools(task).values()]
    own_model = model if library is ferrule else SharedModel(model)
    started = time.monotonic()
    with library.CodeAgent(tools, own_model, max_steps=max_steps, verbosity_level=-1) as agent:
        result = agent.run(f"{task.instruction.strip()}\n{ANSWER_FORM}", return_full_result=True)
    steps = [step for step in agent.memory.steps if isinstance(step, library.ActionStep)]
    return {
        "right": equals(result.output, task.expected_output),
        "answer": str(result.output),
        "expected": task.expected_output,
        "seconds": round(time.monotonic() - started, 1),
        "input_tokens": result.token_usage.input_tokens,
        "output_tokens": result.token_usage.output_tokens,
        "steps": [[step.model_output, step.observations, step.error and str(step.error)] for step in steps],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of github.com/xingyaoww/code-act")
    parser.add_argument("model", help='as Ferrule names it, such as "local" or "openai:MODEL_ID"')
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model-options", type=json.loads, default={}, metavar="JSON", help="the model's keywords")
    parser.add_argument("--sample", type=int, help="run only this many tasks, drawn with a fixed seed")
    parser.add_argument("--max-steps", type=int, default=10)
    args = parser.parse_args()
    if args.sample is not None and args.sample < 1:
        parser.error("--sample must be at least 1.")

    tasks = [task for task in load_tasks(args.checkout) if short_name(task) not in UNSOUND]
    tasks = random.Random(0).sample(tasks, len(tasks))[: args.sample]
    setup = {"model": args.model, "max_steps": args.max_steps}
    results = {(row["library"], row["task"]): row for row in read_results(args.out) if row["setup"] == setup}
    model = load_model(args.model, **args.model_options)
    with args.out.open("a", encoding="utf-8") as out:
        for task in tasks:
            for name, library in LIBRARIES.items():
                if (name, task.name) not in results:
                    outcome = solve(library, model, task, args.max_steps)
                    results[name, task.name] = row = {"setup": setup, "library": name, "task": task.name, **outcome}
                    print(json.dumps(row), file=out, flush=True)
    for name in LIBRARIES:
        rows = [results[name, task.name] for task in tasks]
        print(f"{name}: {summary(rows, ['seconds', 'input_tokens', 'output_tokens'])}")


if __name__ == "__main__":
    main()
