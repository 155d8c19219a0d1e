"""How the user's files reach the code: in place, or as copies in a workspace, a container or a cloud."""

import os
from pathlib import Path
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.policy import site_policy
from ferrule.registry import Registry, file_access_of
from ferrule_cli._config_file import read_name, read_only
from ferrule_cli._settings import Settings


def executor_name(settings: Settings) -> str:
    return settings.get("executor") or read_name(settings.get("config"), "executor") or "local"


def is_remote(name: str) -> bool:
    """Whether this executor sees only the files that are copied to it, and installs what code may import."""
    return "files" in _file_access(name)


def workspace_of(settings: Settings) -> str | None:
    """The directory that code gets a copy of: a stored run's own, the one to edit, or that of the config file."""
    chosen = settings.get("workspace") or read_only(settings.get("config"), "workspace")
    if settings.get("edit") and not chosen:
        chosen = settings.get("folder", os.curdir)
    workspace = site_policy().workspace(chosen and os.path.realpath(chosen))
    if workspace and settings.get("edit"):
        _check_editing(Path(workspace), settings)
    return workspace


def grant_files(executor: dict[str, Any], settings: Settings, *, has_workspace: bool) -> None:
    """Add the directory and the attached files to an executor's options, in whichever way it takes them."""
    options = _file_access(executor["name"])
    folder = settings.get("folder") or executor.get("folder") or os.curdir
    if settings.get("no_folder") or has_workspace:
        executor.pop("folder", None)
    elif not os.path.isdir(folder):
        raise ConfigurationError(f"There is no directory {folder}: choose another with --folder.")
    elif "folder" in options:
        executor["folder"] = os.path.abspath(folder)
    way = "files" if "files" in options else "read"
    if settings.get("files") and way in options:
        executor[way] = [*executor.get(way, ()), *settings["files"]]


def _check_editing(workspace: Path, settings: Settings) -> None:
    if not workspace.is_dir():
        raise ConfigurationError(f"There is no directory {workspace} to edit: choose another with --folder.")
    if settings.get("no_folder") and not site_policy().fixes("workspace"):
        raise ConfigurationError("--edit works on a copy of the directory: leave out --no-folder.")
    if any(workspace.is_relative_to(os.path.realpath(path)) for path in settings.get("write", ())):
        raise ConfigurationError(f"--edit asks before it changes {workspace}, and --write would not: give only one.")


def _file_access(name: str) -> set[str]:
    executors = Registry("executor")
    if name not in executors:
        return set()  # the builder says so, with the line of the config file
    return file_access_of(executors.resolve(name))
