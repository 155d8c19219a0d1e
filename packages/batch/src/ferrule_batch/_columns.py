"""Finds the columns of a table of tasks by their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.utils import truncate_content

USUAL_NAMES = {
    "task": ("task", "question"),
    "expected": ("expected", "answer", "expected answer", "final answer"),
    "id": ("id", "task id"),
    "attachments": ("attachments", "attachment", "file name", "files"),
}


@dataclass(frozen=True)
class Columns:
    """The names that the user gave, in place of the usual ones."""

    task: str | None = None
    expected: str | None = None
    id: str | None = None
    attachments: str | None = None

    def matches(self, header: Sequence[Any]) -> dict[str, list[int]]:
        """For each role that some column could have, the positions of those columns."""
        names = [simplified(cell) for cell in header]
        chosen = {role: simplified(name) for role, name in vars(self).items() if name is not None}
        found = {}
        for role, usual in USUAL_NAMES.items():
            wanted = {chosen[role]} if role in chosen else set(usual) - set(chosen.values())
            if positions := [position for position, name in enumerate(names) if name in wanted]:
                found[role] = positions
        return found

    def likeness(self, row: Sequence[Any]) -> int:
        """How much a row looks like the header: 0 if it names no column of tasks."""
        found = self.matches(row)
        return len(found) if "task" in found else 0

    def locate(self, header: Sequence[Any], *, sparse: bool = False) -> dict[str, int]:
        """The position of each role's one column. A `sparse` record may leave out any but the task."""
        found = self.matches(header)
        for role, name in vars(self).items():
            if role not in found and (role == "task" or (name is not None and not sparse)):
                raise ConfigurationError(self.missing(role, header))
            if len(rivals := [str(header[position]).strip() for position in found.get(role, ())]) > 1:
                fix = f"choose with {flag(role)}" if len(set(map(simplified, rivals))) > 1 else "rename one"
                raise ConfigurationError(f"Both {rivals[0]!r} and {rivals[1]!r} could be the {role} column: {fix}.")
        return {role: positions[0] for role, positions in found.items()}

    def missing(self, role: str, header: Sequence[Any]) -> str:
        wanted = [getattr(self, role)] if getattr(self, role) else USUAL_NAMES[role][:2]
        present = truncate_content(", ".join(repr(str(cell)) for cell in header if cell not in (None, "")), 300)
        return (
            f"No column is named {' or '.join(map(repr, wanted))}, only {present or 'nothing'}: "
            f"put that name in the header, or give another with {flag(role)}."
        )


def flag(role: str) -> str:
    return f"--{role}-column ({role}_column= in Python)"


def simplified(name: Any) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", str(name)[:200]).strip(" :*").casefold() if name is not None else ""
