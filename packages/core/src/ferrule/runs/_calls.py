"""Numbers the calls of a block. One that is run again finds each recorded call by its tool and its arguments."""

import time
from collections import OrderedDict, deque
from itertools import count

from ferrule.executors import CallTooEarly, HostCall
from ferrule.runs._journal import Journal
from ferrule.stores._records import CallRecord, PauseRecord, ResultRecord, StartRecord

PATIENCE_SECONDS = 10


class CallKeys:
    def __init__(self, journal: Journal) -> None:
        self._unmatched: dict[tuple[str, str], deque[int]] = {}
        self._left: OrderedDict[int, None] = OrderedDict()  # their numbers, in order
        self._last_match = time.monotonic()
        for number in count(1):
            if not (call := _recorded(journal, f"call{number}")):
                break
            self._unmatched.setdefault((call.tool, call.digest), deque()).append(number)
            self._left[number] = None
        self._new_numbers = count(number)

    @property
    def have_skipped_one(self) -> bool:
        return bool(self._left)

    def key_for(self, call: HostCall, journal: Journal) -> str:
        """A call that matches none, while some are left, gets the key of one of those: the block has diverged."""
        if not self._left:
            return f"call{next(self._new_numbers)}"
        identity = call.name, journal.digest([list(call.args), dict(call.kwargs)])
        first, numbers = next(iter(self._left)), self._unmatched.get(identity)
        # A call that has yet to be made must wait until the replay has caught up.
        if numbers and (
            numbers[0] == first or (call.has_threads and journal.get(ResultRecord.kind, f"call{numbers[0]}"))
        ):
            self._last_match = time.monotonic()
            del self._left[numbers[0]]
            return f"call{numbers.popleft()}"
        if call.has_threads and time.monotonic() - self._last_match < PATIENCE_SECONDS:
            raise CallTooEarly
        return f"call{first}"


def _recorded(journal: Journal, key: str) -> CallRecord | None:
    places = [(kind.kind, key) for kind in (ResultRecord, StartRecord, PauseRecord)]
    places.append((PauseRecord.kind, f"{key}.answer"))
    data = next(filter(None, (journal.get(kind, name) for kind, name in places)), None)
    return CallRecord.load(data) if data else None
