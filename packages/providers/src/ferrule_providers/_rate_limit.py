"""Spaces out the requests of every thread and task that shares a model."""

import threading
import time
from collections.abc import Callable
from typing import Any

from ferrule.utils import require_positive


class RateLimiter:
    def __init__(self, per_minute: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute = None if per_minute is None else require_positive("requests_per_minute", per_minute)
        self._clock = clock
        self._next_turn = clock()
        self._lock = threading.Lock()

    def reserve(self) -> float:
        """Take the next free turn, and return the seconds until it comes."""
        if self.per_minute is None:
            return 0.0
        with self._lock:
            now = self._clock()
            turn = max(now, self._next_turn)
            self._next_turn = turn + 60 / self.per_minute
        return turn - now

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.per_minute,)
