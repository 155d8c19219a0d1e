"""How the user's files reach the code: in place on this computer, or as copies in a container or a cloud."""

import os
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.registry import Registry, file_access_of
from ferrule_cli._config_file import read_name
from ferrule_cli._settings import Settings


def executor_name(settings: Settings) -> str:
    return settings.get("executor") or read_name(settings.get("config"), "executor") or "local"


def is_remote(name: str) -> bool:
    """Whether this executor sees only the files that are copied to it, and installs what code may import."""
    return "files" in _file_access(name)


def grant_files(executor: dict[str, Any], settings: Settings) -> None:
    """Add the folder and the attached files to an executor's options, in whichever way it takes them."""
    options = _file_access(executor["name"])
    folder = settings.get("folder") or executor.get("folder") or os.curdir
    if settings.get("no_folder"):
        executor.pop("folder", None)
    elif not os.path.isdir(folder):
        raise ConfigurationError(f"There is no folder {folder}: choose another with --folder.")
    elif "folder" in options:
        executor["folder"] = os.path.abspath(folder)
    way = "files" if "files" in options else "read"
    if settings.get("files") and way in options:
        executor[way] = [*executor.get(way, ()), *settings["files"]]


def _file_access(name: str) -> set[str]:
    executors = Registry("executor")
    if name not in executors:
        return set()  # the builder says so, with the line of the config file
    return file_access_of(executors.resolve(name))
