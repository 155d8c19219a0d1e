"""Numbers the calls of a block. One that is run again finds each recorded call by its tool and its arguments."""

import time
from collections import OrderedDict, deque
from itertools import count

from ferrule.executors import HostCall
from ferrule.runs._journal import Journal
from ferrule.stores._records import CallRecord, DecisionRecord, PauseRecord, ResultRecord, StartRecord

PATIENCE_SECONDS = 10  # after which the recorded calls are taken not to come
ORDER_SECONDS = 0.2  # after which a result is given out of order, since a lock in the code may hold up the others


class CallKeys:
    """Calls that overlapped may have left gaps among the recorded numbers, which new calls fill."""

    def __init__(self, journal: Journal) -> None:
        self._unmatched: dict[tuple[str, str], deque[int]] = {}
        self._left: OrderedDict[int, None] = OrderedDict()  # their numbers, in order
        self._claimed: dict[int, int] = {}  # by waiting calls: equal ones get their numbers in the order of arrival
        self._last_match = time.monotonic()
        ended = journal.call_numbers()
        self._finished = OrderedDict.fromkeys(each for each in ended if journal.get(ResultRecord.kind, f"call{each}"))
        for number in sorted(ended):
            if call := _recorded(journal, f"call{number}"):
                self._unmatched.setdefault((call.tool, call.digest), deque()).append(number)
                self._left[number] = None
        taken = set(self._left)
        self._new_numbers = (number for number in count(1) if number not in taken)

    @property
    def have_skipped_one(self) -> bool:
        return bool(self._left)

    @property
    def is_replaying(self) -> bool:
        return bool(self._finished)

    def key_for(self, call: HostCall, digest: str, arrival: float) -> str | None:
        """None if a call from a thread has to wait: results come in the order of the first time, and new calls last.

        A call that matches none, while some are left, gets the key of one of those: the block has diverged.
        """
        if not self._left:
            return f"call{next(self._new_numbers)}"
        if id(call) not in self._claimed and (numbers := self._unmatched.get((call.name, digest))):
            self._claimed[id(call)] = numbers.popleft()
        own, waited = self._claimed.get(id(call)), time.monotonic() - max(self._last_match, arrival)
        due = next(iter(self._finished if call.has_threads and self._finished else self._left))
        if own != due:
            if not call.has_threads or (own is None and waited > PATIENCE_SECONDS):
                return f"call{due}"
            patience = ORDER_SECONDS if own in self._finished else PATIENCE_SECONDS
            if own is None or (self._finished and waited < patience):
                return None
        self._last_match = time.monotonic()
        number = self._claimed.pop(id(call))
        del self._left[number]
        self._finished.pop(number, None)
        return f"call{number}"


def _recorded(journal: Journal, key: str) -> CallRecord | None:
    places = [(kind.kind, key) for kind in (ResultRecord, StartRecord, PauseRecord, DecisionRecord)]
    places += [(kind.kind, f"{key}.answer") for kind in (PauseRecord, DecisionRecord)]
    data = next(filter(None, (journal.get(kind, name) for kind, name in places)), None)
    return CallRecord.load(data) if data else None
