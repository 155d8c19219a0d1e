"""A writer and a critic: the draft goes back with feedback until the critic approves, three times at most."""

import os

from ferrule import Model, RunResult, ToolCallingAgent
from ferrule_teams import Repeat


def main(model: Model | str, brief: str) -> RunResult:
    writer = ToolCallingAgent([], model, name="writer", instructions="You write plain, exact prose.")
    critic = ToolCallingAgent([], model, name="critic", instructions="You object to any claim that is vague.")
    with Repeat(writer, until=critic, limit=3) as team:
        result: RunResult = team.run(brief, return_full_result=True)
        return result


if __name__ == "__main__":
    result = main(os.environ.get("FERRULE_MODEL", "local"), "Describe a steel water bottle in two sentences.")
    print(result.output if result.state == "success" else f"Not approved:\n{result.output}")
