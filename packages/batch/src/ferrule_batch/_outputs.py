"""Keeps the files of each task apart from those of the others."""

import os
from pathlib import Path
from typing import Any

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError

PATCH_SUFFIX = ".patch"


def refuse_if_readable(output_dir: str, agent: BaseAgent) -> None:
    for path in _readable_by(agent):
        if Path(output_dir).resolve().is_relative_to(Path(os.path.expanduser(path)).resolve()):
            raise ConfigurationError(
                f"The output directory {output_dir} is in {path}, where later tasks could read the results of earlier "
                "ones: choose one outside it."
            )


def save_outputs(agent: Any, directory: Path) -> str | None:
    """Those of the calling thread's latest run, with the patch of a workspace beside them. None if it left nothing."""
    patch = "" if agent.changes is None else agent.changes.diff()
    if not (agent.files or patch):
        return None
    directory.mkdir(parents=True)
    if agent.files:
        agent.files.copy_to(directory)
    if patch:
        directory.with_suffix(PATCH_SUFFIX).write_bytes(patch.encode())
    return str(directory)


def _readable_by(agent: Any) -> list[str]:
    options = getattr(agent, "executor_kwargs", {})
    paths = [getattr(agent, "workspace", None), options.get("folder")]
    paths += [path for grant in ("read", "write", "files") for path in options.get(grant) or ()]
    of_helpers = (path for helper in getattr(agent, "managed_agents", {}).values() for path in _readable_by(helper))
    return [*filter(None, paths), *of_helpers]
