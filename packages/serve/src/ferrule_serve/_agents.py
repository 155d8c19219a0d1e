"""What serving needs to know about an agent and those below it."""

from pathlib import Path

from ferrule.errors import ConfigurationError
from ferrule_cli import grant_covering, sandboxed_agents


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
    for sub_agent in getattr(agent, "managed_agents", {}).values():
        refuse_output_dir(sub_agent)


def refuse_if_readable(path: Path, agent: object) -> None:
    """For a file that holds every user's runs or tokens."""
    if grant := grant_covering(path, agent):
        option, granted = grant
        raise ConfigurationError(
            f"Every user's code could read {path}, as it is given {granted} ({option}): move it outside."
        )
