"""Lets an agent that is a node pass its conversation to another node."""

import re
from collections.abc import Mapping
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.hookspecs import hookimpl
from ferrule.runs import Run
from ferrule.tools import Tool
from ferrule.utils import truncate_content


class Transfer(Tool):
    inputs = {"message": {"type": "string", "description": "What they need to know, and why it is for them."}}
    output_type = "object"
    idempotent = read_only = return_direct = True

    def __init__(self, node: str, description: str) -> None:
        self.node, self.name = node, tool_name(node)
        self.description = f"Hand the conversation over to {node}, which ends your part in it. {description}".strip()
        super().__init__()

    def forward(self, message: str) -> dict[str, str]:
        return {"handoff": self.node, "message": message}


class Handoffs:
    """The plugin that gives each of a graph's agents its `Transfer` tools."""

    def __init__(self) -> None:
        self.tools: dict[str, list[Transfer]] = {}

    def offer(self, node: str, descriptions: Mapping[str, str]) -> None:
        """`descriptions` has one for each node that this one may hand over to."""
        tools = [Transfer(target, description) for target, description in descriptions.items()]
        if len({tool.name for tool in tools}) < len(tools):
            raise ConfigurationError(f"Two hand-offs of {node!r} would have tools of one name: rename a node.")
        self.tools[node] = tools

    @hookimpl
    def provide_tools(self, run: Run) -> list[Transfer] | None:
        is_own_node = run.parent and self in run.parent.agent.plugins
        return self.tools.get(run.path[-1]) if is_own_node else None


def tool_name(node: str) -> str:
    return f"transfer_to_{re.sub(r'[^A-Za-z0-9_]', '_', node)}"[:64]


def handed_to(answer: Any) -> Any:
    """The node that an agent's answer hands over to, if it came from a `Transfer`."""
    return answer["handoff"] if isinstance(answer, dict) and answer.keys() == {"handoff", "message"} else None


def conversation_of(node: str, run: Run) -> str:
    """The task of the agent that hands over, which holds any earlier hand-offs, what it did, and its message."""
    done = "\n".join(message.text for message in run.memory.to_messages(summary_mode=True)[1:])
    return truncate_content(
        f"{run.task}\n\nWhat {node} did:\n{truncate_content(done, 10_000)}\n\n"
        f"{node} handed over to {run.output['handoff']}: {run.output['message']}"
    )
