"""What a file's name says about it."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from ferrule_sandbox.workspace._journal import JOURNAL

MAX_NAMES_SHOWN = 20
CLUTTER = frozenset(
    {".DS_Store", ".git", ".hypothesis", ".ipynb_checkpoints", ".mypy_cache", ".nox", ".pytest_cache", ".ruff_cache"}
    | {".tox", ".venv", "__pycache__", "node_modules"}
)

_ENV_FILE = re.compile(r"(?i)(?!.*\.(example|sample|template|dist)$)(\.env([._-].*)?|.*\.env|\.envrc)")
_CREDENTIALS = re.compile(
    r"(?i)\.(aws|azure|gnupg|kube|ssh|git-credentials|htpasswd|netrc|npmrc|pgpass|pypirc)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.?(credentials|secrets)\.(json|toml|ya?ml)|.*\.(key|pem|p12|pfx|jks|tfstate)"
)
_MAX_PARTS = 100
# Windows drops trailing dots and spaces and knows short names; macOS skips some invisible characters.
_RESERVED = re.compile(rf"(?i)(^|[/\\])(\.git|git~1|{re.escape(JOURNAL)})[. ]*($|[/\\:])")
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_FORBIDDEN = re.compile(r"[\0\\:]" if os.name == "nt" else r"[\0\ud800-\udc7f\udd00-\udfff]")


def is_result(name: str) -> bool:
    """False for what programs leave behind for themselves, such as `__pycache__`, `.pytest_cache` and `.git`."""
    return CLUTTER.isdisjoint(name.split("/"))


def is_secret(basename: str, *, tracked: bool) -> bool:
    """A key that was committed is taken for a test's fixture. An environment file never is."""
    return bool(_ENV_FILE.fullmatch(basename) or (not tracked and _CREDENTIALS.fullmatch(basename)))


def is_reserved(name: str) -> bool:
    """Whether some file system would put this in `.git`, or in the journal of an apply."""
    return bool(_RESERVED.search(_INVISIBLE.sub("", name)))


def is_well_formed(name: str) -> bool:
    parts = name.split("/")
    return len(parts) <= _MAX_PARTS and {"", ".", ".."}.isdisjoint(parts) and not _FORBIDDEN.search(name)


def link_stays_inside(name: str, target: str) -> bool:
    """A `..` may only lead the target: after another part, which could be a link, it could go anywhere."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    climbs = len(list(takewhile("..".__eq__, parts)))
    is_plain = not (target.startswith("/") or _FORBIDDEN.search(target) or is_reserved(target))
    return is_plain and climbs <= name.count("/") and ".." not in parts[climbs:]


def some_of(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:MAX_NAMES_SHOWN]))
    return shown if len(names) <= MAX_NAMES_SHOWN else f"{shown} and {len(names) - MAX_NAMES_SHOWN:,} more"


def parents(name: str) -> list[str]:
    """The directories above a relative name, outermost first."""
    return [name[: slash.start()] for slash in re.finditer("/", name)]
