"""The difference between a sandbox's files and the directory that they were copied from."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from ferrule.snapshots import Manifest
from ferrule_sandbox.workspace._apply import apply_changes, exclusive
from ferrule_sandbox.workspace._errors import ChangesError
from ferrule_sandbox.workspace._git import Repository
from ferrule_sandbox.workspace._ignore import IgnoreRules
from ferrule_sandbox.workspace._names import CLUTTER, is_reserved, is_well_formed, parents
from ferrule_sandbox.workspace._patch import format_patch
from ferrule_sandbox.workspace._versions import LINK, Change, Disk, ReadBlob, version_of


class Changes:
    """What the agent changed in its copy that the user's directory does not have yet.

    It is true if there is any such change, and iterates over the names of the files. New files that the project
    ignores are no changes, nor is anything in `.git`.

    Args:
        source: The user's directory.
        base: What was imported from it.
        current: What the sandbox holds now. It is not trusted.
        read: Gives a blob by its digest.
        earlier: What the sandbox held at the ends of earlier turns, any of which the user may have applied.
        problem: Why the sandbox's latest files could not be read. `current` is then out of date, and is not used.
    """

    def __init__(
        self,
        source: Path,
        base: Manifest,
        current: Manifest,
        read: ReadBlob,
        earlier: Sequence[Manifest] = (),
        *,
        problem: str | None = None,
    ) -> None:
        self.source = Path(os.path.realpath(source))
        self._base, self._current, self._read, self._earlier = base, current, read, earlier
        self._repository = Repository.around(self.source)
        self._problem, self._discarded = problem, False

    @property
    def names(self) -> list[str]:
        """The files that `apply` would write or delete, sorted. A rename is in it under both names."""
        with self._using_source():
            return [change.name for change in self._pending()]

    def diff(self) -> str:
        """A patch for `git apply`. It keeps the files' line endings, so save it as UTF-8 without translating them."""
        prefix, algorithm = (each.prefix, each.object_format) if (each := self._repository) else ("", "sha1")
        with self._using_source():
            return format_patch(self._pending(), self._read, prefix, algorithm)

    def apply(self) -> None:
        """Make the changes in the user's directory: all of them, or none.

        Raises:
            ConflictError: Someone else has changed one of the files.
            ChangesError: The changes were discarded, hold a link that leads outside, or cannot be written.
        """
        if self._discarded:
            raise ChangesError("These changes were discarded, so they cannot be applied.")
        with self._using_source() as lock:
            if changes := self._pending():
                apply_changes(self.source, changes, self._read, self._directories(), lock)

    def discard(self) -> None:
        """Give the changes up. The user's directory is not touched."""
        self._discarded = True

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Changes to {self.source}>"

    @contextmanager
    def _using_source(self) -> Iterator[list[int]]:
        try:
            with exclusive(self.source) as lock:
                yield lock
        except OSError as error:
            raise ChangesError(f"Nothing was changed in {self.source}: {error}. Fix that and try again.") from error

    def _pending(self) -> list[Change]:
        changes, disk = [], Disk(self.source)
        for name in [] if self._discarded else self._touched:
            old, new = version_of(self._base.get(name)), version_of(self._current.get(name))
            found = disk.version(name)
            if any(found == version_of(state.get(name)) for state in self._earlier):
                old = found
            if new not in (old, found):
                changes.append(Change(name, old, new))
        return changes

    @cached_property
    def _touched(self) -> list[str]:
        """The files that differ from the base, or from an earlier turn: the agent may have taken an edit back."""
        if self._problem:
            raise ChangesError(f"The changes are unknown, as the sandbox's files could not be read. {self._problem}")
        touched = {
            name
            for state in (self._base, *self._earlier)
            for name in state.keys() | self._current.keys()
            if version_of(state.get(name)) != version_of(self._current.get(name)) and not is_reserved(name)
        }
        for name in touched:
            self._check(name)
        rules = IgnoreRules(self._repository, self._read_rules)
        return sorted(name for name in touched if version_of(self._base.get(name)) or not self._ignored(name, rules))

    def _check(self, name: str) -> None:
        new = version_of(self._current.get(name))
        is_below_file = new and any(version_of(self._current.get(parent)) for parent in parents(name))
        is_broken_link = new and new.mode == LINK and not (len(new.chunks) == 1 and new.chunks[0])
        if not is_well_formed(name) or is_below_file or is_broken_link:
            raise ChangesError(f"The sandbox reported {name!r}, which cannot be a file of the workspace. Discard it.")

    def _ignored(self, name: str, rules: IgnoreRules) -> bool:
        new_parts = (os.path.basename(each) for each in (*parents(name), name) if each not in self._base)
        return not CLUTTER.isdisjoint(new_parts) or rules.ignores(name)

    def _read_rules(self, name: str) -> bytes:
        version = version_of(self._current.get(name))
        return b"".join(version.content(self._read)) if version and version.mode != LINK else b""

    def _directories(self) -> set[str]:
        listed = {name for name, entry in self._current.items() if stat.S_ISDIR(entry.mode)}
        return listed.union(*map(parents, self._current))
