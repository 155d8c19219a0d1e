"""Which of an agent and its sub-agents run code, and which host files that code can read."""

import os
from collections.abc import Iterator
from pathlib import Path

from ferrule.agents import CodeAgent, ToolCallingAgent

_GRANTS = ("read", "write", "folder", "files", "workspace")
_WITHOUT_HIDDEN_FILES = ("folder", "files")


def sandboxed_agents(agent: object) -> list[CodeAgent | ToolCallingAgent]:
    """The agent and its sub-agents at any depth, without those that have no sandbox."""
    return list(_sandboxed(agent, inherits_need=False))


def grant_covering(path: Path, agent: object) -> tuple[str, Path] | None:
    """The option and the directory through which code of the agent, or of a sub-agent, could read this path."""
    path = path.resolve()
    for each in sandboxed_agents(agent):
        options = each.executor_kwargs | {"workspace": each.workspace}
        for option in _GRANTS:
            given = options.get(option) or ()
            for entry in [given] if isinstance(given, str | os.PathLike) else given:
                if not path.is_relative_to(granted := Path(entry).expanduser().resolve()):
                    continue
                is_hidden = any(part.startswith(".") for part in path.relative_to(granted).parts)
                if not (is_hidden and option in _WITHOUT_HIDDEN_FILES):
                    return option, granted
    return None


def _sandboxed(agent: object, inherits_need: bool) -> Iterator[CodeAgent | ToolCallingAgent]:
    is_needed = inherits_need or any(getattr(each, "needs_sandbox", False) for each in getattr(agent, "plugins", ()))
    if isinstance(agent, CodeAgent) or (
        isinstance(agent, ToolCallingAgent)
        and (is_needed or agent.workspace or any(tool.in_sandbox for tool in agent.tools.values()))
    ):
        yield agent
    for sub_agent in getattr(agent, "managed_agents", {}).values():
        yield from _sandboxed(sub_agent, is_needed)
