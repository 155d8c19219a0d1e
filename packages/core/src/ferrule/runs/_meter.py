"""What a run has spent, against its budget."""

import time

from ferrule.monitoring import Monitor
from ferrule.usage import Budget, Timing, TokenUsage


class Meter:
    """Tokens count for the run that spent them, and for each manager above it."""

    def __init__(self, budget: Budget, monitor: Monitor, manager: "Meter | None") -> None:
        self.budget, self._monitor, self._manager = budget, monitor, manager
        self.usage = TokenUsage(0, 0)
        self.timing = Timing(time.time())
        self.earlier_seconds = 0.0
        self._has_unknown_cost = False

    @property
    def seconds(self) -> float:
        """Time spent on this task, before a restart too."""
        return self.earlier_seconds + time.time() - self.timing.start_time

    def add(self, usage: TokenUsage) -> None:
        with self._monitor.lock:
            self.usage += usage
        if self._manager:  # a run's own monitor counts by steps instead
            self._manager._monitor.add(usage)
            self._manager.add(usage)

    def note_unknown_cost(self) -> bool:
        """Whether that is news to a budget that limits cost."""
        is_news, self._has_unknown_cost = self.budget.cost is not None and not self._has_unknown_cost, True
        return bool(self._manager and self._manager.note_unknown_cost()) or is_news

    def restore(self, usage: TokenUsage, seconds: float) -> None:
        """Start from what was spent before a restart. A manager has its own total in its own records."""
        self.usage, self.earlier_seconds = usage, seconds
        self._monitor.add(usage)

    def stop(self) -> None:
        self.timing.end_time = time.time()
