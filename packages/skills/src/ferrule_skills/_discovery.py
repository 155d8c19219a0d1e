"""Finds the skills in directories."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ferrule.errors import ConfigurationError
from ferrule_skills._skill import NOT_CONTENT, Skill, is_skill_file, read_skill

USER_DIRECTORY = "~/.agents/skills"
MAX_DEPTH = 4
MAX_DIRECTORIES = 5000


@dataclass
class Found:
    """`skipped` says, for each path that gave no skill, why not."""

    skills: dict[str, Skill] = field(default_factory=dict)
    skipped: dict[Path, str] = field(default_factory=dict)


def discover(directories: Iterable[str | os.PathLike[str]]) -> Found:
    """Of two skills with one name, the first wins."""
    found, seen = Found(), set[Path]()
    for root in map(_directory, directories):
        if not (files := list(_skill_files(root, found.skipped))):
            found.skipped.setdefault(root, f"there is no SKILL.md in it, or up to {MAX_DEPTH} levels below")
        for file in files:
            if (place := file.parent.resolve()) not in seen:
                seen.add(place)
                _add(file, found)
    return found


def _add(file: Path, found: Found) -> None:
    try:
        skill = read_skill(file)
    except ValueError as error:
        found.skipped[file] = str(error)
    except OSError as error:
        found.skipped[file] = _unreadable(error)
    else:
        if (first := found.skills.setdefault(skill.name, skill)) is not skill:
            found.skipped[file] = f"{first.directory} has the name {skill.name!r} too, and comes first"


def _directory(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ConfigurationError(f"Give each directory of skills as an argument of its own, not {given!r:.80}.")
    path = Path(os.path.abspath(os.path.expanduser(given)))
    path = path.parent if is_skill_file(path.name) and path.is_file() else path
    if not (os.fspath(given) and path.is_dir()):
        raise ConfigurationError(f"There is no directory {os.fspath(given)!r} to load skills from: check the path.")
    return path


def _skill_files(root: Path, skipped: dict[Path, str]) -> Iterator[Path]:
    """Links are followed, since installers link one copy of a skill into each client's directory."""
    pending, visited = deque([(root, 0)]), set[Path]()
    while pending:
        directory, depth = pending.popleft()
        if (place := directory.resolve()) in visited:
            continue
        visited.add(place)
        if len(visited) > MAX_DIRECTORIES:
            raise ConfigurationError(f"{root} has over {MAX_DIRECTORIES:,} directories: name the one with the skills.")
        try:
            entries = sorted(directory.iterdir())
            if files := [entry for entry in entries if is_skill_file(entry.name) and entry.is_file()]:
                yield files[0]
            elif depth < MAX_DEPTH:
                pending += [(each, depth + 1) for each in entries if each.name not in NOT_CONTENT and each.is_dir()]
        except OSError as error:
            skipped[directory] = _unreadable(error)


def _unreadable(error: OSError) -> str:
    return f"it cannot be read ({error.strerror}): check its permissions"
