"""Numbers the calls of a block. One that is run again finds each recorded call by its tool and its arguments."""

import time
from collections import OrderedDict, deque
from itertools import count

from ferrule.executors import HostCall
from ferrule.runs._journal import Journal
from ferrule.stores._records import CallRecord, DecisionRecord, PauseRecord, ResultRecord, StartRecord

PATIENCE_SECONDS = 10


class CallKeys:
    """Calls that overlapped may have left gaps among the recorded numbers, which new calls fill."""

    def __init__(self, journal: Journal) -> None:
        self._unmatched: dict[tuple[str, str], deque[int]] = {}
        self._left: OrderedDict[int, None] = OrderedDict()  # their numbers, in order
        self._finished: set[int] = set()  # those of them that have a result
        self._last_match = time.monotonic()
        for number in journal.call_numbers():
            if call := _recorded(journal, f"call{number}"):
                self._unmatched.setdefault((call.tool, call.digest), deque()).append(number)
                self._left[number] = None
                if journal.get(ResultRecord.kind, f"call{number}"):
                    self._finished.add(number)
        taken = set(self._left)
        self._new_numbers = (number for number in count(1) if number not in taken)

    @property
    def have_skipped_one(self) -> bool:
        return bool(self._left)

    def key_for(self, call: HostCall, digest: str) -> str | None:
        """None if a call from a thread has to wait for those that other threads made first.

        A call that matches none, while some are left, gets the key of one of those: the block has diverged.
        """
        if not self._left:
            return f"call{next(self._new_numbers)}"
        first, numbers = next(iter(self._left)), self._unmatched.get((call.name, digest))
        is_patient = call.has_threads and time.monotonic() - self._last_match < PATIENCE_SECONDS
        if not numbers or not (call.has_threads or first in numbers):
            return None if is_patient else f"call{first}"
        number = next((each for each in numbers if each in self._finished), numbers[0]) if call.has_threads else first
        if is_patient and self._finished and number not in self._finished:  # it has yet to be made
            return None
        self._last_match = time.monotonic()
        numbers.remove(number)
        del self._left[number]
        self._finished.discard(number)
        return f"call{number}"


def _recorded(journal: Journal, key: str) -> CallRecord | None:
    places = [(kind.kind, key) for kind in (ResultRecord, StartRecord, PauseRecord, DecisionRecord)]
    places += [(kind.kind, f"{key}.answer") for kind in (PauseRecord, DecisionRecord)]
    data = next(filter(None, (journal.get(kind, name) for kind, name in places)), None)
    return CallRecord.load(data) if data else None
