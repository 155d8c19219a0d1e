"""How well and how fast tool search finds tools: `python benchmarks/tool_search.py DATA [--embeddings]`.

DATA is berkeley-function-call-leaderboard/bfcl_eval/data of github.com/ShishirPatil/gorilla (BFCL v4, Apache 2.0).
The tools are the functions of three of its sets, each name with its first definition. A question's user messages are
the query. Questions are numbered from 0 through the three sets: settings were chosen on the even ones.
"""

import argparse
import json
import re
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import bm25s
from Stemmer import Stemmer

from ferrule import CodeAgent, Tool, ToolCallingAgent, hookimpl
from ferrule.context import estimate_tokens
from ferrule.models import get_tool_json_schema
from ferrule.runs import Run
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_tools_search import ToolSearch

SETS = ("simple_python", "multiple", "live_multiple")
TOP = 5
TYPES = {"dict": "object", "float": "number", "tuple": "array"}
ANSWER = tool_call("final_answer", answer="done")

Json = dict[str, Any]


class Function(Tool):
    output_type, skip_forward_signature_validation = "any", True

    def __init__(self, definition: Json, suffix: str = "") -> None:
        self.source = definition["name"]
        self.name, self.description = re.sub(r"\W", "_", self.source) + suffix, definition["description"]
        schema = definition["parameters"]
        self.inputs = {
            name: {"description": "", **each, "type": TYPES.get(each["type"], each["type"])}
            | {"nullable": name not in schema.get("required", ())}
            for name, each in schema["properties"].items()
        }


def load(data: Path) -> tuple[list[Json], list[tuple[str, str]]]:
    """The functions, and each question with the name of its right one."""
    functions: dict[str, Json] = {}
    questions = []
    for file in (f"BFCL_v4_{name}.json" for name in SETS):
        answers = {each["id"]: each["ground_truth"][0] for each in rows(data / "possible_answer" / file)}
        for row in rows(data / file):
            for function in row["function"]:
                functions.setdefault(function["name"], function)
            query = " ".join(message["content"] for message in row["question"][0] if message["role"] == "user")
            questions.append((query, next(iter(answers[row["id"]]))))
    return list(functions.values()), questions


def rows(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def bare_search(tools: list[Function]) -> Callable[[str], list[Function]]:
    """bm25s as its manual has it, over names, descriptions and parameters."""
    stemmer, retriever = Stemmer("english"), bm25s.BM25()
    texts = [
        " ".join([tool.name, tool.description, *(f"{key} {each['description']}" for key, each in tool.inputs.items())])
        for tool in tools
    ]
    options = {"stopwords": "en", "stemmer": stemmer, "show_progress": False}
    retriever.index(bm25s.tokenize([text.replace("_", " ") for text in texts], **options), show_progress=False)

    def search(query: str) -> list[Function]:
        places, _ = retriever.retrieve(bm25s.tokenize(query, **options), k=TOP, show_progress=False)
        return [tools[place] for place in places[0]]

    return search


def report_recall(label: str, search: Callable[[str], Any], questions: list[tuple[str, str]]) -> None:
    hits = [right in [tool.source for tool in search(query)] for query, right in questions]
    shares = [f"{sum(half) / len(half):.1%} of {len(half)}" for half in (hits[1::2], hits[::2])]
    print(f"{label}: in the top {TOP} for {shares[0]} odd questions, and {shares[1]} even ones")


def copies(functions: list[Json], count: int) -> list[Function]:
    return [Function(each, f"_{number}") for number, each in enumerate(islice(cycle(functions), count))]


def report_first_request(tools: list[Function]) -> None:
    for kind, answer in ((CodeAgent, code("final_answer(1)")), (ToolCallingAgent, ANSWER)):
        sizes = []
        for plugins in ([], [ToolSearch()]):
            with kind(tools, model := ScriptedModel([answer]), plugins=plugins, verbosity_level=-1) as agent:
                agent.run("Go.")
            schemas = [get_tool_json_schema(tool) for tool in model.requests[0].tools_to_call_from or ()]
            sizes.append(estimate_tokens(model.requests[0].messages) + estimate_tokens(json.dumps(schemas)))
        print(
            f"{kind.__name__}, {len(tools):,} tools: about {sizes[0]:,} tokens at first, and {sizes[1]:,} with search"
        )


def report_speed(tools: list[Function], queries: list[str]) -> None:
    """`search_tools` itself within a run, with the writing of its result, in turn with the bare library."""
    bare = bare_search(tools)

    class Timer:
        @hookimpl
        def prepare_request(self, run: Run) -> None:
            search = run.tools["search_tools"]
            print(f"The first search among {len(tools):,} tools builds the index: {seconds(search, 'weather'):.1f} s")
            pairs = [(seconds(search, query), seconds(bare, query)) for query in queries]
            ours, theirs = (median(times) * 1000 for times in zip(*pairs, strict=True))
            print(f"A later one: {ours:.2f} ms, {ours / theirs:.1f} times the {theirs:.2f} ms of bm25s alone")

    ToolCallingAgent(tools, ScriptedModel([ANSWER]), plugins=[ToolSearch(), Timer()], verbosity_level=-1).run("Go.")


def seconds(function: Callable[[str], object], query: str) -> float:
    started = time.process_time()
    function(query)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--embeddings", action="store_true", help="also search by meaning, which takes a minute")
    args = parser.parse_args()
    functions, questions = load(args.data)
    tools = list(map(Function, functions))
    print(f"{len(tools):,} functions, {len(questions):,} questions")
    report_recall("bm25s alone", bare_search(tools), questions)
    for embeddings in {False, args.embeddings}:
        started, index = time.process_time(), ToolSearch(embeddings=embeddings).index(tools)
        label = f"{'Words and meaning' if embeddings else 'Words'} (indexed in {time.process_time() - started:.1f} s)"
        report_recall(label, lambda query, index=index: index.search(query, TOP), questions)
    for count in (1265, 10_000):
        report_first_request(copies(functions, count))
    report_speed(copies(functions, 10_000), [query for query, _ in questions[1::2]])


if __name__ == "__main__":
    main()
