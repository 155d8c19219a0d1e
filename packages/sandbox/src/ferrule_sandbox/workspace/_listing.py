"""Decides which of a directory's files belong in its copy. It reads none of them, so a refusal comes quickly."""

import os
import stat
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from ferrule.errors import ConfigurationError
from ferrule_sandbox.workspace._git import Repository
from ferrule_sandbox.workspace._ignore import IgnoreRules, read_rules
from ferrule_sandbox.workspace._names import CLUTTER, is_secret, parents

LARGE_FILE_BYTES = 100 << 20
MAX_ENTRIES = 50_000
MAX_DEPTH = 60

_NARROW_IT = "Choose a smaller directory, or list what the agent does not need in a .gitignore there."


@dataclass
class Listing:
    """Relative names. A directory comes before its contents, and `links` has the targets that the copy needs."""

    directories: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    large: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    secret: list[str] = field(default_factory=list)
    size: int = 0


def list_directory(source: Path, repository: Repository | None, max_bytes: int) -> Listing:
    rules = IgnoreRules(repository, lambda name: read_rules(source / name))
    tracked = _tracked(repository, "") if repository else set()
    listing, pending = Listing(), deque([""])
    while pending:
        directory = pending.popleft()
        with os.scandir(source / directory) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        if directory and any(entry.name == ".git" for entry in entries):  # a submodule, or a clone
            tracked |= _tracked(Repository(source / directory, source / directory), directory)
        for entry in entries:
            name, is_directory = directory + entry.name, entry.is_dir(follow_symlinks=False)
            if name not in tracked and entry.name in CLUTTER:
                continue
            if entry.name == "__pycache__":  # a sandbox never reports these, so they would seem deleted
                listing.ignored.append(name)
            elif is_secret(entry.name, tracked=name in tracked):
                listing.secret.append(name)
            elif name not in tracked and (rules.ignores(name, is_directory=is_directory) or _is_environment(entry)):
                listing.ignored.append(name)
            elif is_directory:
                listing.directories.append(name)
                pending.append(f"{name}/")
            elif entry.is_symlink():
                _add_link(listing, source, name)
            else:
                _add_file(listing, name, entry.stat(follow_symlinks=False))
        _check_limits(source, directory, listing, max_bytes)
    return listing


def _tracked(repository: Repository, prefix: str) -> set[str]:
    names = {prefix + entry.name for entry in repository.index}
    directories = {name[: name.rfind("/") + 1] for name in names}
    return names.union(*map(parents, directories))


def _is_environment(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and os.path.exists(os.path.join(entry.path, "pyvenv.cfg"))


def _add_file(listing: Listing, name: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):  # a socket, a pipe or a device
        listing.ignored.append(name)
    elif status.st_size > LARGE_FILE_BYTES:
        listing.large.append(name)
    else:
        listing.files.append(name)
        listing.size += status.st_size


def _add_link(listing: Listing, source: Path, name: str) -> None:
    if not (target := portable_target(source, name)):
        raise ConfigurationError(
            f"The link {name!r} leads to {os.readlink(source / name)!r}, outside the workspace {source}. "
            "Replace it with a copy of what it leads to, or list it in a .gitignore and stop tracking it."
        )
    listing.links[name] = target


def portable_target(source: Path, name: str) -> str | None:
    """A link's target in a form that also holds in a copy of `source`. None if it leads outside."""
    link = source / name
    target, destination = os.readlink(link), Path(os.path.realpath(link))
    if not destination.is_relative_to(source):
        return None
    if os.path.isabs(target) or Path(os.path.normpath(Path(name).parent / target)).parts[:1] == ("..",):
        return os.path.relpath(destination, link.parent)
    return target


def _check_limits(source: Path, directory: str, listing: Listing, max_bytes: int) -> None:
    if listing.size > max_bytes:
        excess = f"holds more than {max_bytes >> 20:,} MB"
    elif len(listing.directories) + len(listing.files) + len(listing.links) > MAX_ENTRIES:
        excess = f"holds more than {MAX_ENTRIES:,} files"
    elif directory.count("/") > MAX_DEPTH:
        excess = f"is more than {MAX_DEPTH} directories deep"
    else:
        return
    raise ConfigurationError(f"The workspace {source} {excess} (passed in {directory or './'!r}). {_NARROW_IT}")
