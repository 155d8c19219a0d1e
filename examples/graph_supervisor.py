"""A supervisor with workers: it reads what has been done so far, and says who works next, or that the job is done."""

import operator
import os
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

from ferrule import Budget, CodeAgent, Model, ToolCallingAgent
from ferrule_teams import END, START, Graph


class Job(TypedDict):
    request: str
    notes: Annotated[list[str], operator.add]
    worker: str
    instruction: str


@dataclass
class Decision:
    worker: Literal["analyst", "writer", "nobody"]
    instruction: str


def briefing(job: Job) -> str:
    return "\n".join([f"The request: {job['request']}", "Done so far:", *(job["notes"] or ["Nothing."])])


def assignment(job: Job) -> str:
    return f"{job['instruction']}\n\n{briefing(job)}"


def main(model: Model | str, request: str) -> list[str]:
    supervisor = ToolCallingAgent(
        [],
        model,
        instructions="Do no work yourself. The analyst calculates and the writer writes. Say who works next, and on "
        "what. When the request is met, the worker is nobody.",
    )
    analyst = CodeAgent([], model, instructions="You calculate, and give figures with their units.")
    writer = ToolCallingAgent([], model, instructions="You write plain, exact prose.")

    graph = Graph(Job, input="request", output="notes", max_steps=12, budget=Budget(tokens=200_000))
    graph.add_node("supervisor", supervisor, task=briefing, output_type=Decision)
    graph.add_node("analyst", analyst, task=assignment, update=lambda answer: {"notes": [f"analyst: {answer}"]})
    graph.add_node("writer", writer, task=assignment, update=lambda answer: {"notes": [f"writer: {answer}"]})
    graph.add_edge(START, "supervisor")
    graph.add_conditional_edges(
        "supervisor", lambda job: job["worker"], {"analyst": "analyst", "writer": "writer", "nobody": END}
    )
    graph.add_edge("analyst", "supervisor")
    graph.add_edge("writer", "supervisor")
    with graph:
        notes: list[str] = graph.run(request)
        return notes


if __name__ == "__main__":
    request = "Tell a customer what 8,000 euros become in six years at 3% compound interest."
    print("\n".join(main(os.environ.get("FERRULE_MODEL", "local"), request)))
