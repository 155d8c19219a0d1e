"""What a file's name says about it."""

import re

CLUTTER = frozenset(
    {".DS_Store", ".git", ".hypothesis", ".ipynb_checkpoints", ".mypy_cache", ".nox", ".pytest_cache", ".ruff_cache"}
    | {".tox", ".venv", "__pycache__", "node_modules"}
)

_ENV_FILE = re.compile(r"(?i)(?!.*\.(example|sample|template|dist)$)(\.env([._-].*)?|.*\.env|\.envrc)")
_CREDENTIALS = re.compile(
    r"(?i)\.(aws|azure|gnupg|kube|ssh|git-credentials|htpasswd|netrc|npmrc|pgpass|pypirc)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.?(credentials|secrets)\.(json|toml|ya?ml)|.*\.(key|pem|p12|pfx|jks|tfstate)"
)


def is_result(name: str) -> bool:
    """False for what programs leave behind for themselves, such as `__pycache__`, `.pytest_cache` and `.git`."""
    return CLUTTER.isdisjoint(name.split("/"))


def is_secret(basename: str, *, tracked: bool) -> bool:
    """A key that was committed is taken for a test's fixture. An environment file never is."""
    return bool(_ENV_FILE.fullmatch(basename) or (not tracked and _CREDENTIALS.fullmatch(basename)))


def parents(name: str) -> list[str]:
    """The directories above a relative name, outermost first."""
    return [name[: slash.start()] for slash in re.finditer("/", name)]
