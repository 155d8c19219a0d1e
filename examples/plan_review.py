"""A person approves, rewrites or cancels the plan before anything runs. `ferrule run --plan` does the same."""

import os
from typing import Any

from ferrule import AgentInterrupted, CodeAgent, Model, PlanningStep
from ferrule.utils import printable


def review(step: PlanningStep, agent: CodeAgent) -> None:
    reply = input(f"{printable(step.plan)}\n\nPress Enter to go ahead, type a better plan, or 'no' to cancel: ").strip()
    if reply.lower() == "no":
        agent.interrupt()
    elif reply:
        step.plan = reply  # the model sees only this


def main(model: Model | str) -> Any:
    with CodeAgent(model=model, planning_interval=5, step_callbacks={PlanningStep: review}) as agent:
        try:
            return agent.run("How many days are there from 1 March 2026 to 1 September 2026?")
        except AgentInterrupted:
            task = input("Cancelled. Another task, or Enter to quit: ").strip()
            return agent.run(task, reset=False) if task else None


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local")))
