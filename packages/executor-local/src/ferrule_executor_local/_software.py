"""The programs and packages that one sandbox can use."""

import os
import shlex
import shutil
import sys
import sysconfig
from contextlib import suppress
from functools import cache

from ferrule_executor_local import _installation
from ferrule_executor_local._directories import is_within

# Stands in for the system's, which may hold credentials: git gives up on a file that it can see and cannot read.
_GIT_CONFIG = os.path.realpath(os.path.join(os.path.dirname(__file__), "gitconfig"))
# These pass over links in silence, or describe the link in place of its file.
# With `-d read`, grep's `-R` has no effect until it is given `-r`.
_FOLLOWING_LINKS = {"grep": "-R -d read", "find": "-L", "rg": "--follow"}
_FOLLOWING_LINKS |= dict.fromkeys(("du", "file", "ls", "stat"), "-L")


class Software:
    """The host's Python environment and the system's programs, and what is put in front of them."""

    def __init__(self) -> None:
        self.site_packages: str | None = None
        self._programs = _installation.program_path()
        self._variables = {"GIT_CONFIG_SYSTEM": _GIT_CONFIG, "GIT_ATTR_NOSYSTEM": "1"}
        self._granted = [_GIT_CONFIG, *_environment_scripts()]

    def add_packages(self, requirements: list[str]) -> None:
        from ferrule_executor_local._packages import environment_with

        environment = environment_with(requirements)
        self.site_packages = environment.site_packages
        self._programs = environment.scripts + os.pathsep + self._programs
        self._granted.append(str(environment.root))

    def follow_links(self, directory: str) -> None:
        """Have programs that walk directories take a link for the file that it leads to. Wrappers go in `directory`."""
        if sys.platform != "linux":  # other systems' programs have other options
            return
        os.makedirs(directory, exist_ok=True)
        for name, options in _FOLLOWING_LINKS.items():
            if program := shutil.which(name, path=self._programs):
                with suppress(FileExistsError), open(os.path.join(directory, name), "x", encoding="utf-8") as wrapper:
                    wrapper.write(f'#!/bin/sh\nexec {shlex.quote(program)} {options} "$@"\n')
                    os.fchmod(wrapper.fileno(), 0o755)
        self._programs = directory + os.pathsep + self._programs
        self._variables["TAR_OPTIONS"] = "--dereference"
        self._granted.append(directory)

    def readable(self, network: bool) -> list[str]:
        return [*_installation.readable(network), *self._granted]

    def variables(self) -> dict[str, str]:
        return self._variables | {"PATH": self._programs}


def _environment_scripts() -> list[str]:
    """Only the programs, and not their directory: people keep keys in `activate` and in files beside it."""
    directory = _scripts_directory()
    try:
        return _programs_in(directory, os.stat(directory).st_mtime_ns)
    except OSError:
        return []


@cache
def _scripts_directory() -> str:
    return os.path.realpath(sysconfig.get_path("scripts"))


@cache
def _programs_in(directory: str, _modified: int) -> list[str]:
    if is_within(directory, _installation.readable(network=False)):
        return []
    with os.scandir(directory) as entries:
        files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
    return [file.path for file in files if file.stat().st_mode & 0o111 and "activate" not in file.name.lower()]
