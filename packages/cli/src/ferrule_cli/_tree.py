"""Draws an agent with its tools and sub-agents, as plain lines, since a logger may have no rich console."""

from collections.abc import Iterator
from typing import Any

from ferrule.utils import first_line


def agent_tree(agent: Any, role: str | None = None) -> Iterator[str]:
    """The lines of the drawing. `role` is what the agent's manager or team calls it."""
    model = getattr(getattr(agent, "model", None), "model_id", None)
    name, description = getattr(agent, "name", None), getattr(agent, "description", None)
    label = f"{role}: " if role and role != name else ""
    yield label + " | ".join(filter(None, [name, type(agent).__name__, model, description]))
    branches = list(_branches(agent))
    for number, (first, *rest) in enumerate(branches, 1):
        last = number == len(branches)
        yield ("└── " if last else "├── ") + first
        yield from (("    " if last else "│   ") + line for line in rest)


def _branches(agent: Any) -> Iterator[list[str]]:
    if imports := getattr(agent, "authorized_imports", None):
        yield [f"imports: {', '.join(imports)}"]
    for tool in getattr(agent, "tools", {}).values():
        yield [f"{tool.signature()}: {first_line(tool.description)}"]
    for role, sub_agent in getattr(agent, "managed_agents", {}).items():
        yield list(agent_tree(sub_agent, role))
