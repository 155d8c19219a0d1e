"""The sessions of stored runs that will probably go on, kept for a while so that nothing has to be rebuilt."""

import threading
import time
import weakref
from typing import Generic, TypeVar

MAX_KEPT = 8
KEPT_SECONDS = 600.0

T = TypeVar("T")


class RecentlyUsed(Generic[T]):
    """Lets go of the oldest entry when there are too many, and of each after `KEPT_SECONDS`."""

    def __init__(self) -> None:
        self._entries: dict[object, tuple[float, T]] = {}
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def put(self, key: object, value: T, room: int | None = None) -> None:
        with self._lock:
            self._entries.pop(key, None)
            self._entries[key] = time.monotonic() + KEPT_SECONDS, value
            dropped = [
                self._entries.pop(old) for old in list(self._entries)[::-1][MAX_KEPT if room is None else room :]
            ]
            self._watch()
        del dropped  # outside the lock, since a sandbox closes with its last reference

    def get(self, key: object) -> T | None:
        entry = self._entries.get(key)
        return entry[1] if entry else None

    def discard(self, key: object) -> None:
        with self._lock:
            dropped = self._entries.pop(key, None)
        del dropped

    def clear(self) -> list[T]:
        with self._lock:
            entries, self._entries = self._entries, {}
            if self._timer:
                self._timer.cancel()
                self._timer = None
        return [value for _, value in entries.values()]

    def __del__(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _watch(self) -> None:
        if self._entries and not self._timer:
            expire = weakref.WeakMethod(self._expire)  # or the timer would keep a dropped agent's sandboxes
            seconds = min(due for due, _ in self._entries.values()) - time.monotonic()
            self._timer = threading.Timer(seconds, lambda: (method := expire()) and method())
            self._timer.daemon = True
            self._timer.start()

    def _expire(self) -> None:
        with self._lock:
            now, self._timer = time.monotonic(), None
            dropped = [self._entries.pop(key) for key, (due, _) in list(self._entries.items()) if due <= now]
            self._watch()
        del dropped
