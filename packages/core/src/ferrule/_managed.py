"""An agent as a tool of another."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ferrule.flow import Call, Flow
from ferrule.tools import Tool

if TYPE_CHECKING:
    from ferrule.runs import Run


def is_replaced(instance: object, *methods: str) -> bool:
    """Whether a user's subclass, or the instance itself, has its own version of one of these methods.

    The loop must then call it, on a thread, in place of the flow that the built-in method would drive.
    """
    for method in methods:
        if not (getattr(getattr(instance, method, None), "__module__", None) or "").startswith("ferrule."):
            return True
    return False


class AgentTool(Tool):
    inputs = {
        "task": {"type": "string", "description": "What to do, with all the context that it needs."},
        "additional_args": {"type": "object", "description": "Values to hand over, by name.", "nullable": True},
    }
    output_type = "string"

    def __init__(self, agent: Any) -> None:
        self.agent, self.name, self.description = agent, agent.name, agent.description
        # A call that a crash cut short resumes from the sub-agent's own records.
        self.idempotent = not is_replaced(agent, "__call__", "run")

    def forward(self, task: str, additional_args: dict[str, Any] | None = None) -> Any:
        return self.agent(task, **({"additional_args": additional_args} if additional_args else {}))

    def delegate(self, run: Run, name: str, task: str, additional_args: dict[str, Any] | None = None) -> Flow[Any]:
        if not self.idempotent:
            return (yield from Call(self.forward, task, additional_args))
        result = yield from run.delegate(self.agent, self.agent.brief(task), name, additional_args=additional_args)
        return self.agent.report(result)
