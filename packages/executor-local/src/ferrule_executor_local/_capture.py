"""Collects what code in the host prints, and leaves the prints of other threads and tasks alone."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ferrule_sandbox import Prints

_destination: ContextVar[Prints | None] = ContextVar("prints", default=None)
_lock = threading.Lock()
_blocks_running = 0


class _Switch:
    """Stands in for a standard stream while any block runs."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        (_destination.get() or self.stream).write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def capturing(prints: Prints) -> Iterator[None]:
    global _blocks_running
    with _lock:
        _blocks_running += 1
        for name in ("stdout", "stderr"):
            if (stream := getattr(sys, name)) and not isinstance(stream, _Switch):
                setattr(sys, name, _Switch(stream))
    token = _destination.set(prints)
    try:
        yield
    finally:
        _destination.reset(token)
        with _lock:
            _blocks_running -= 1
            for name in ("stdout", "stderr"):
                if not _blocks_running and isinstance(switch := getattr(sys, name), _Switch):
                    setattr(sys, name, switch.stream)


def print_to(prints: Prints, /, *values: Any, **options: Any) -> None:
    """The code's `print`, which also works in its threads, where the context does not follow."""
    token = _destination.set(prints)
    try:
        print(*values, **options)
    finally:
        _destination.reset(token)
