"""The limits that the kernel cannot keep for a group of unprivileged processes, checked from time to time."""

from __future__ import annotations

import time
from typing import Any

from .broker import OWN_PROCESSES
from .scratch import Quota
from .tree import ProcessTree, count_tasks, memory_bytes, processor_times

_BUSY_SECONDS = 0.05
_IDLE_SECONDS = 0.5


class Limits:
    """`due` is when `excess` should next be called, on the monotonic clock."""

    def __init__(self, settings: dict[str, Any], family: ProcessTree) -> None:
        self.quota = Quota([settings["scratch"], settings["home"]], settings["disk_mb"])
        self._settings, self._family = settings, family
        self._members: list[int] = []
        self._times: list[int] | None = None
        self.due = self._idle_due = time.monotonic() + _IDLE_SECONDS

    def code_runs(self) -> None:
        """Most commands end before they are due a check, and so cost none."""
        self.due = min(self._idle_due, time.monotonic() + _BUSY_SECONDS)

    def code_rests(self) -> None:
        self.due = self._idle_due

    def restart(self) -> None:
        self._times = None

    def excess(self, snapshots: tuple[int | None, ...], busy: bool) -> str | None:
        """Which limit the code has passed, if any."""
        started = time.monotonic()
        excess = None
        if self._times is None or self._times != processor_times(self._members):  # or nothing has run since
            self._members = self._family.members()
            self._times = processor_times(self._members)
            excess = self._measure([pid for pid in self._members if pid not in snapshots])
        now = time.monotonic()
        cost = min(5 * (now - started), 2 * _IDLE_SECONDS)
        self._idle_due = now + max(_IDLE_SECONDS, cost)
        self.due = now + max(_BUSY_SECONDS, cost) if busy else self._idle_due
        return excess

    def _measure(self, running: list[int]) -> str | None:
        megabytes, tasks = self._settings["memory_mb"], self._settings["max_processes"]
        if excess := self.quota.excess(running):
            return excess
        if memory_bytes(running, megabytes << 20) > megabytes << 20:
            return f"The code ran out of memory (the limit is {megabytes} MB)."
        if count_tasks(self._members) > tasks + 1 + OWN_PROCESSES:
            return f"The code started too many processes and threads (the limit is {tasks})."
        return None
