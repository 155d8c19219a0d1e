"""The `packages` option, checked."""

import os
import re
from collections.abc import Iterable

from ferrule.errors import ConfigurationError, PolicyError
from ferrule.policy import site_policy
from ferrule_sandbox import options

_GRANTS = {"read", "write", "folder", "network"}
_SOURCE_CODE = r"^\.|[/\\@]|\.(zip|tar|tgz|tar\.\w+)$"  # a directory, a repository or an archive
_WHEEL_FILE = r"(?!.*://|[\w.\[\], -]+@).*\.whl"


def checked_packages(packages: Iterable[str] | None) -> list[str]:
    """The requirements, with a wheel file named by its absolute path."""
    requirements = [_checked(each) for each in options.requirements(packages)]
    for policy in site_policy().policies if requirements else ():
        fixed = policy.executor_options.keys()
        if fixed & _GRANTS and "packages" not in fixed:
            raise PolicyError(
                f"The site policy ({policy.source}) fixes what code is granted, and does not grant packages: "
                "leave the option out, or have it added to the policy's executor_options."
            )
    return requirements


def is_wheel_file(requirement: str) -> bool:
    return re.fullmatch(_WHEEL_FILE, requirement) is not None


def _checked(requirement: str) -> str:
    if is_wheel_file(requirement):
        if not os.path.isfile(path := os.path.abspath(os.path.expanduser(requirement))):
            raise ConfigurationError(f"packages names {requirement!r}, which is not a file: correct the path.")
        return path
    if re.search(_SOURCE_CODE, requirement) and ".whl" not in requirement:
        raise ConfigurationError(
            f"packages takes names and wheels, and {requirement!r} would have to be built, which runs its code "
            "outside the sandbox: build it with `pip wheel`, and name the .whl file."
        )
    return requirement
