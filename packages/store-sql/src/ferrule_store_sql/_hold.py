"""What a process has of a run that it holds, and how it learns that the run must stop."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from ferrule.errors import AgentInterrupted, StoreError

POLL_SECONDS = 0.1

Stop = Callable[[BaseException], object]


class Hold(ABC):
    """A request to stop is addressed to one of these, so none outlives it to stop a later resume.

    Attributes:
        lost: Makes the error for when the lock has gone without a `release`.
    """

    def __init__(self, run_id: str, lost: Callable[[], StoreError]) -> None:
        self.run_id, self.lost = run_id, lost
        self.is_lost = False
        self._stop: Stop | None = None
        self._reason: BaseException | None = None
        self._mutex = threading.Lock()

    @abstractmethod
    def unlock(self) -> None:
        """In a forked child this does nothing."""

    def release(self) -> None:
        self._stop = None
        self.unlock()

    def watch(self, stop: Stop) -> None:
        """`stop` is called once: now, if there is a reason already."""
        with self._mutex:
            self._stop, reason = stop, self._reason
        if reason:
            stop(reason)

    def interrupt(self) -> None:
        self._signal(AgentInterrupted("Agent interrupted."))

    def lose(self) -> None:
        self.is_lost = True
        self._signal(self.lost())

    def _signal(self, reason: BaseException) -> None:
        with self._mutex:
            if self._reason:
                return
            self._reason, stop = reason, self._stop
        try:
            if stop:
                stop(reason)
        except Exception:  # this thread watches every other run too
            logging.getLogger(__name__).exception("The run %r could not be stopped.", self.run_id)
