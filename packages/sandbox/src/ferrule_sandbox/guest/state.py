"""The services by which a host takes a sandbox's files and variables, and gives them to another sandbox."""

from __future__ import annotations

import os
from typing import Any, Callable

from .blobs import HostBlobs
from .checkpoint import Checkpoints, is_fork_unsafe
from .file_tree import Entries, FileTree
from .interpreter import Interpreter
from .masks import Masks
from .replay.grants import versions_of

_QUICK_ENTRIES = 200  # a larger tree is walked only once, when the host asks what has changed

_urandom = os.urandom  # bound now, since a block's recorder replaces it


class State:
    """Built by the first command that needs it. `ask` reaches the host's blobs."""

    SERVICES = ("changed_files", "restore_files", "save_checkpoint", "load_checkpoint")
    """These take and give plain JSON values."""

    def __init__(
        self, interpreter: Interpreter, settings: dict[str, Any], given: dict[str, Any], ask: Callable[[Any], Any]
    ) -> None:
        self.blobs, self.masks = HostBlobs(ask), Masks(settings)
        self.tree = FileTree(settings, self.blobs)
        self._settings = settings
        self._checkpoints = Checkpoints(interpreter, settings, given, self.tree, self.blobs, self.masks)
        self._outputs: list[dict[str, str] | None] = []  # as they were before the work that is yet to be reported
        self._reported: Entries = {}
        self._version = ""

    def expect_checkpoints(self) -> None:
        self._checkpoints.watch_libraries()

    def before_work(self) -> None:
        self._outputs = self._outputs or [versions_of(self._settings["write"])]

    def may_have_changed(self) -> bool:
        return bool(self._settings["write"]) or self.tree.may_have_changed(_QUICK_ENTRIES)

    def changed_files(self, version: str) -> dict[str, Any]:
        """Since the host's `version`. If that is not this worker's, as after a rollback, all files are listed."""
        before, now = self._reported if version == self._version else None, self.tree.report()
        names = {**(before or {}), **now}
        files = {name: now.get(name) for name in names if not before or before.get(name) != now.get(name)}
        outputs, self._outputs = self._outputs, []
        return {
            "files": files,
            "is_complete": before is None,
            "wrote_outside": any(each is None or each != versions_of(self._settings["write"]) for each in outputs),
            "version": self._note(now),
        }

    def restore_files(self, entries: Entries, are_in_place: bool) -> str:
        self._outputs = []
        if are_in_place:
            self.tree.trust(entries)
        else:
            entries = self.tree.restore(entries)
        return self._note(entries)

    def save_checkpoint(self) -> dict[str, Any]:
        return self._checkpoints.save()

    def load_checkpoint(self, checkpoint: dict[str, Any], is_whole: bool) -> dict[str, Any]:
        return {"differing": self._checkpoints.load(checkpoint, is_whole), "is_fork_unsafe": is_fork_unsafe()}

    def _note(self, reported: Entries) -> str:
        self._reported, self._version = reported, _urandom(8).hex()
        return self._version
