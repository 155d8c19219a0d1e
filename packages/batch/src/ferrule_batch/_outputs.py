"""Keeps the files of each task apart from those of the others."""

from pathlib import Path
from typing import Any

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError
from ferrule_cli import grant_covering

PATCH_SUFFIX = ".patch"


def refuse_if_readable(output_dir: str, agent: BaseAgent) -> None:
    if grant := grant_covering(Path(output_dir), agent):
        raise ConfigurationError(
            f"The output directory {output_dir} is in {grant[1]}, where later tasks could read the results of earlier "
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
