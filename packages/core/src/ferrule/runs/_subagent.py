"""A sub-agent, as a tool of its manager."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ferrule._util.objects import is_overridden
from ferrule.flow import Call, Flow
from ferrule.tools import Tool

if TYPE_CHECKING:
    from ferrule.runs._run import Run


class AgentTool(Tool):
    inputs = {
        "task": {"type": "string", "description": "What to do, with all the context that it needs."},
        "additional_args": {"type": "object", "description": "Values to hand over, by name.", "nullable": True},
    }
    output_type = "string"

    def __init__(self, agent: Any) -> None:
        self.agent, self.name, self.description = agent, agent.name, agent.description
        # A call that a crash cut short resumes from the sub-agent's own records.
        self.idempotent = not is_overridden(agent, "__call__", "run")
        self.concurrent = getattr(agent, "executor", None) is None  # which serves one run at a time

    def forward(self, task: str, additional_args: dict[str, Any] | None = None) -> Any:
        return self.agent(task, **({"additional_args": additional_args} if additional_args else {}))

    def delegate(self, run: Run, name: str, task: str, additional_args: dict[str, Any] | None = None) -> Flow[Any]:
        if not self.idempotent:
            return (yield from Call(self.forward, task, additional_args))
        result = yield from run.delegate(self.agent, self.agent.brief(task), name, additional_args=additional_args)
        return self.agent.report(result)
