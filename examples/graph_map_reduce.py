"""Map-reduce research: each part of a question goes to a researcher of its own, and an editor joins the findings.

It searches the web, so it needs the extras `teams` and `web`.
"""

import operator
import os
from collections.abc import Iterable
from typing import Annotated, Any, TypedDict

from ferrule import Budget, Model, ToolCallingAgent
from ferrule_teams import END, START, Graph, Send


class Research(TypedDict):
    question: str
    parts: list[str]
    findings: Annotated[list[str], operator.add]
    report: str


def to_researchers(research: Research) -> list[Send]:
    return [Send("research", part) for part in research["parts"] or [research["question"]]]


def editing_task(research: Research) -> str:
    return "\n\n".join([f"Write a short report on: {research['question']}", *research["findings"]])


def main(model: Model | str, question: str, tools: Iterable[Any] = ("web_search", "visit_webpage")) -> str:
    planner = ToolCallingAgent([], model, instructions="Do not answer the question. Give 2 to 4 narrower questions.")
    researcher = ToolCallingAgent(tools, model, instructions="Name your sources.", max_steps=6)
    editor = ToolCallingAgent([], model, instructions="Say what could not be found.")

    graph = Graph(Research, input="question", output="report", limit=4, budget=Budget(tokens=200_000))
    graph.add_node("plan", planner, task="question", output_type=list[str], update="parts")
    graph.add_node("research", researcher, update=lambda answer: {"findings": [str(answer)]}, retry=2)
    graph.add_node("edit", editor, task=editing_task, update="report")
    graph.add_edge(START, "plan")
    graph.add_conditional_edges("plan", to_researchers, ["research"])
    graph.add_edge("research", "edit")
    graph.add_edge("edit", END)
    with graph:
        return str(graph.run(question))


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local"), "How do heat pumps compare with gas boilers in cold places?"))
