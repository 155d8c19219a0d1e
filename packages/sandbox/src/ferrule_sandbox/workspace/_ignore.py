"""The rules of gitignore(5), with or without a repository or the git program.

Patterns are matched one path component at a time by `fnmatch`, which never backtracks. Libraries that make one regular
expression of a pattern do, and a `.gitignore` that was written in the sandbox could then hang the host.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ferrule_sandbox.workspace._git import Repository

_ESCAPE_OR_SET = re.compile(r"\\(.)|\[[!^]?(?:\[:\w+:\]|[^\\]|\\.)(?:\[:\w+:\]|[^\]\\]|\\.)*+\]")
_CLASSES = {"alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "digit": "0-9", "lower": "a-z", "space": " \t", "upper": "A-Z"}
_MAX_PATTERN_LENGTH = 1024


class _Rule(NamedTuple):
    """None in `globs` stands for `**`. A rule that is not `anchored` has one glob, for the last component."""

    globs: list[re.Pattern[str] | None]
    anchored: bool
    negated: bool
    directories_only: bool

    def matches(self, parts: Sequence[str]) -> bool:
        reached = {0 if self.anchored else len(parts) - 1}
        for glob in self.globs:
            if glob is None:
                reached = set(range(min(reached), len(parts) + 1))
            else:
                reached = {at + 1 for at in reached if at < len(parts) and glob.match(parts[at])}
            if not reached:
                return False
        return len(parts) in reached


class _RuleFile:
    def __init__(self, content: bytes, depth: int) -> None:
        lines = (line.removesuffix("\r") for line in content.decode("utf-8-sig", "surrogateescape").split("\n"))
        self._rules = [rule for line in lines if (rule := _parse(line))]
        self._depth = depth
        # Most names match no rule, which one expression tells much sooner than a loop.
        self._candidate = re.compile("|".join(last.pattern for rule in self._rules if (last := rule.globs[-1])))

    def verdict(self, parts: Sequence[str], is_directory: bool) -> bool | None:
        if self._candidate.match(parts[-1]):
            for rule in reversed(self._rules):
                if (is_directory or not rule.directories_only) and rule.matches(parts[self._depth :]):
                    return not rule.negated
        return None


class IgnoreRules:
    """What a project ignores below one directory.

    Args:
        repository: Supplies the rules from above the directory. They do not count if they ignore the directory itself.
        read: The content of a `.gitignore` by its relative name, or nothing if there is none.
    """

    def __init__(self, repository: Repository | None, read: Callable[[str], bytes]) -> None:
        self._read = read
        self._prefix = repository.prefix.split("/")[:-1] if repository else []
        outer = _outer_rules(repository) if repository else []
        self._in_force: dict[str, list[_RuleFile] | None] = {"": self._extended(outer, "")}

    def ignores(self, name: str, *, is_directory: bool = False) -> bool:
        files = self._rules_in(name.rpartition("/")[0])
        return files is None or _ignores(files, [*self._prefix, *name.split("/")], is_directory)

    def _rules_in(self, directory: str) -> list[_RuleFile] | None:
        """None for an ignored directory, in which no rule can bring a file back."""
        if directory not in self._in_force:
            above = self._rules_in(directory.rpartition("/")[0])
            ignored = above is None or self.ignores(directory, is_directory=True)
            self._in_force[directory] = None if ignored else self._extended(above or [], f"{directory}/")
        return self._in_force[directory]

    def _extended(self, files: list[_RuleFile], directory: str) -> list[_RuleFile]:
        content = self._read(f"{directory}.gitignore")
        return [*files, _RuleFile(content, len(self._prefix) + directory.count("/"))] if content else files


def read_rules(path: Path) -> bytes:
    return path.read_bytes() if os.path.isfile(path) else b""


def _outer_rules(repository: Repository) -> list[_RuleFile]:
    default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
    personal = repository.top / repository.ask_or(default, "config", "--path", "core.excludesFile")
    files = [_RuleFile(read_rules(path), 0) for path in (personal, repository.path("info/exclude"))]
    parts = repository.prefix.split("/")[:-1]
    for depth in range(len(parts)):
        files.append(_RuleFile(read_rules(repository.top.joinpath(*parts[:depth], ".gitignore")), depth))
        if _ignores(files, parts[: depth + 1], True):
            return []
    return files


def _ignores(files: list[_RuleFile], parts: Sequence[str], is_directory: bool) -> bool:
    verdicts = (file.verdict(parts, is_directory) for file in reversed(files))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _parse(line: str) -> _Rule | None:
    text = line.rstrip(" ")
    if text != line and text.endswith("\\"):
        text += " "
    pattern = text.removeprefix("!").removesuffix("/")
    if not pattern or text.startswith("#") or len(text) > _MAX_PATTERN_LENGTH:
        return None
    *leading, last = pattern.removeprefix("/").split("/")
    globs = [None if part == "**" else _compile(part) for part in leading]
    if "/" in pattern and last == "**":  # everything inside, but not the directory itself
        globs.append(None)
    return _Rule([*globs, _compile(last)], "/" in pattern, text.startswith("!"), text.endswith("/"))


def _compile(glob: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(_ESCAPE_OR_SET.sub(_for_fnmatch, glob)))


def _for_fnmatch(match: re.Match[str]) -> str:
    if escaped := match[1]:
        return f"[{escaped}]" if escaped in "*?[" else escaped
    members = re.sub(r"\[:(\w+):\]|\\(.)", lambda each: each[2] or _CLASSES.get(each[1], ""), match[0][1:])
    return "[!" + members[1:] if members.startswith("^") else "[" + members
