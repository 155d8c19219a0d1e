"""What serving needs to know about an agent and those below it."""

import os
from collections.abc import Iterator
from pathlib import Path

from ferrule.agents import CodeAgent, ToolCallingAgent
from ferrule.errors import ConfigurationError


def sandboxed_agents(agent: object, inherits_need: bool = False) -> Iterator[CodeAgent | ToolCallingAgent]:
    is_needed = inherits_need or any(getattr(each, "needs_sandbox", False) for each in getattr(agent, "plugins", ()))
    if isinstance(agent, CodeAgent) or (
        isinstance(agent, ToolCallingAgent)
        and (is_needed or agent.workspace or any(tool.in_sandbox for tool in agent.tools.values()))
    ):
        yield agent
    for helper in getattr(agent, "managed_agents", {}).values():
        yield from sandboxed_agents(helper, is_needed)


def check_sandboxes(agent: object) -> None:
    """Each run needs a sandbox of its own."""
    for each in sandboxed_agents(agent):
        if each.executor is not None:
            raise ConfigurationError(
                "An executor= instance serves one run at a time: give a served agent an executor_type."
            )
        if each.executor_type == "inprocess":
            raise ConfigurationError(
                "The executor inprocess would run one user's code beside the others' runs: choose another."
            )


def refuse_output_dir(agent: object) -> None:
    if getattr(agent, "output_dir", None):
        raise ConfigurationError(
            "All users' result files would land in one output_dir: remove it, and download them from /runs/{id}/files."
        )
    for helper in getattr(agent, "managed_agents", {}).values():
        refuse_output_dir(helper)


def refuse_if_readable(path: Path, agent: object) -> None:
    """For a file that holds every user's runs or tokens."""
    for each in sandboxed_agents(agent):
        options = each.executor_kwargs | {"workspace": each.workspace}
        for option in ("read", "write", "folder", "files", "workspace"):
            given = options.get(option) or ()
            for granted in [given] if isinstance(given, str | os.PathLike) else given:
                folder = Path(granted).expanduser().resolve()
                if not path.is_relative_to(folder):
                    continue
                is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
                if not (option == "folder" and is_hidden):
                    raise ConfigurationError(
                        f"Every user's code could read {path}, as it is given {folder} ({option}): move it outside."
                    )
