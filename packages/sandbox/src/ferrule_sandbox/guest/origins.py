"""Names each thread and each job of a pool or a queue by its origin, which is the same whenever a block is run."""

from __future__ import annotations

from _thread import _local
from collections import Counter
from typing import Any, Callable


class _Place(_local):
    def __init__(self) -> None:
        self.origin: str | None = None
        self.started: Counter[str] = Counter()


_place = _Place()


def begin_block() -> None:
    _place.origin, _place.started = "", Counter()


def next_origin(kind: str) -> str:
    """Kinds are counted apart, since a pool starts a thread only when none happens to be idle."""
    if _place.origin is None:
        from threading import current_thread

        _place.origin = getattr(current_thread(), "_ferrule_origin", "")
    _place.started[kind] += 1
    return f"{_place.origin}/{kind}{_place.started[kind]}"


def name_thread(thread: Any) -> None:
    thread._ferrule_origin = next_origin("thread")


def take_item(queue: Any) -> None:
    """What follows is work on that item, whichever thread has got it."""
    queue._ferrule_taken = getattr(queue, "_ferrule_taken", 0) + 1
    _place.origin, _place.started = f"item{queue._ferrule_taken}", Counter()


def as_job(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with an origin that does not depend on which of a pool's threads takes it."""
    origin = next_origin("job")

    def job(*args: Any, **kwargs: Any) -> Any:
        _place.origin, _place.started = origin, Counter()
        return function(*args, **kwargs)

    return job
