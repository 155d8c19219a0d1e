"""Makes a block repeatable: what it learns from outside is recorded, and a later run of it is told the same.

Stored runs hold these entries, so their form never changes:

    ["read", key, value, times]       answers the next `times` questions with this key
    ["step", key, detail]             a call to the host, or a change to the world that was about to be made
    ["outcome", key, error or null]   how the latest such step ended
"""

from __future__ import annotations

import os
import sys
from _thread import RLock
from collections import defaultdict, deque
from typing import Any, Callable, NoReturn

MAX_READINGS = 100_000
DIVERGED = "When run again after a restart, the code was stopped:"


class Recorder:
    """Does nothing outside a block that has a replay log. If that `has_blobs`, entries may name content in those.

    Args:
        store: Returns once the host has stored what `take` gives.
        give_up: Ends the block with this reason, and has it undone.
    """

    def __init__(self, store: Callable[[], None], give_up: Callable[[str], NoReturn]) -> None:
        self.active = self.finished = self.has_blobs = False
        self.readings = 0
        self.store, self._give_up = store, give_up
        self._lock = RLock()
        self._answers: defaultdict[str, deque[list[Any]]] = defaultdict(deque)
        self._steps: dict[str, deque[list[Any]]] = {}
        self._touched: set[str] = set()
        self._unsent: list[Any] = []
        self._latest: dict[str, list[Any]] = {}

    @property
    def replaying(self) -> bool:
        """Whether the first run of this block is known to have come further than this one has."""
        return self.finished or bool(self._steps)

    def begin(self, entries: list[Any], finished: bool, has_blobs: bool) -> None:
        self._lock = RLock()  # a thread that is gone may have held it
        self._answers.clear()
        self._steps.clear()
        self._touched = {path for entry in entries if entry[0] == "step" for path in _paths_in(entry[1])}
        for entry in entries:
            if entry[0] == "read":
                self._answers[entry[1]].append(entry[2:])
            elif entry[0] == "step":
                self._steps.setdefault(entry[1], deque()).append(entry[2:])
            elif entry[0] == "outcome" and entry[1] in self._steps:
                self._steps[entry[1]][-1].append(entry[2])
        self.active, self.finished, self.has_blobs, self.readings = True, finished, has_blobs, 0

    def stop(self) -> None:
        self.active = False

    def read(self, key: str, produce: Callable[[], Any]) -> Any:
        """The recorded answer to this question, or else a new one, which is recorded."""
        with self._lock:
            if answers := self._answers.get(key):
                value = answers[0][0]
                answers[0][1] -= 1
                if not answers[0][1]:
                    answers.popleft()
                return value
            value = produce()
            if (latest := self._latest.get(key)) and latest[2] == value:
                latest[3] += 1
            elif not self.finished and self.readings < MAX_READINGS:
                self.readings += 1
                self._latest[key] = ["read", key, value, 1]
                self._unsent.append(self._latest[key])
            return value

    def recall(self, key: str) -> Any:
        """What `keep` was last given under this key, however often it is asked for; or None."""
        return answers[-1][0] if (answers := self._answers.get(key)) else None

    def recall_all(self, key: str) -> list[Any]:
        return [value for value, _ in self._answers.get(key, ())]

    def keep(self, key: str, value: Any) -> None:
        with self._lock:
            self._answers[key].append([value, 1])
            self._unsent.append(["read", key, value, 1])

    def repeat(self, key: str) -> list[Any] | None:
        """Pass a recorded step, if there is one. Returns its detail, followed by its outcome if that was stored."""
        with self._lock:
            if key not in self._steps:
                return None
            step = self._steps[key].popleft()
            if not self._steps[key]:
                del self._steps[key]
            return step

    def has_step_on(self, path: str) -> bool:
        """Whether this block has announced a change to this file, or to a directory that holds it."""
        parent = os.path.dirname(path)
        return path in self._touched or (parent != path and self.has_step_on(parent))

    def note(self, kind: str, key: str, detail: Any = None) -> None:
        """Add an entry, to be stored with the next frame."""
        with self._lock:
            self._unsent.append([kind, key, detail])

    def announce(self, key: str, detail: Any = None) -> None:
        """Record a step, and wait until it is stored. Only then may it be taken."""
        self._touched.update(_paths_in(key))
        self.note("step", key, detail)
        self.store()

    def diverge(self, what: str) -> NoReturn:
        self._give_up(f"{DIVERGED} it {what}.")

    def take(self) -> list[Any]:
        """The entries that the host does not have yet."""
        with self._lock:
            entries, self._unsent = self._unsent, []
            self._latest.clear()
            return entries


def _paths_in(key: str) -> list[str]:
    verb, _, paths = key.partition(" ")
    return [] if verb == "mkdir" else paths.split(" to ")


def inside_an_import() -> bool:
    """Libraries run programs to learn about the system, as matplotlib does for its fonts."""
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
