"""A cache for start-up work, which many threads may reach at the same moment."""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from threading import RLock
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_MAX_RESULTS = 64
_PATIENCE_SECONDS = 5  # the lock's holder may need a module that this thread is importing, or be gone after a fork


def cache_once(function: Function) -> Function:
    """Like `lru_cache`, but threads that miss together wait for one call instead of each making its own."""
    computed = lru_cache(_MAX_RESULTS)(function)
    locks: dict[Hashable, RLock] = {}

    @lru_cache(_MAX_RESULTS)
    def in_turn(*args: Hashable) -> Any:
        lock = locks.setdefault(args, RLock())
        is_held = lock.acquire(timeout=_PATIENCE_SECONDS)
        try:
            return computed(*args)
        finally:
            locks.pop(args, None)
            if is_held:
                lock.release()

    return cast(Function, wraps(function)(lambda *args: in_turn(*args)))
