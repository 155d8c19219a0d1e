"""Parallel research: one agent splits a question, another studies the parts at once, and a third writes the report.

It searches the web, so it needs the extras `teams` and `web`.
"""

import os
from collections.abc import Iterable
from typing import Any

from ferrule import Budget, CodeAgent, Model, ToolCallingAgent
from ferrule_teams import FanOut, Pipeline


def main(model: Model | str, question: str, tools: Iterable[Any] = ("web_search", "visit_webpage")) -> str:
    planner = CodeAgent(
        [], model, name="planner", instructions="Do not answer the question. Give a list of 2 to 4 narrower questions."
    )
    researcher = ToolCallingAgent(tools, model, name="researcher", instructions="Name your sources.", max_steps=6)
    editor = ToolCallingAgent(
        [], model, name="editor", instructions=f"Write a short report on: {question} Say what could not be found."
    )
    research = FanOut(member=researcher, merge=editor, limit=4, name="research")
    with Pipeline([planner, research], budget=Budget(tokens=200_000)) as team:
        return str(team.run(question))


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local"), "How do heat pumps compare with gas boilers in cold places?"))
