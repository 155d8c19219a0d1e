"""Records the clocks in the replay log."""

from __future__ import annotations

import gc
import sys
import time
from typing import Any, Callable

from ..import_hooks import when_imported
from .recorder import Recorder

_NANOSECONDS = 1_000_000_000
_STOPWATCHES = ("monotonic", "perf_counter", "process_time")
_TIME_IS_OPTIONAL = {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}  # its position

_replaced: list[Any] = []  # methods that the interpreter's caches point at without owning them


class Clock:
    """Each module has its own series of readings, so that a library's cannot shift the model's."""

    def __init__(self, recorder: Recorder, name: str) -> None:
        self._recorder, self._name = recorder, name
        self._real: Callable[[], int] = getattr(time, f"{name}_ns")
        self._offset = self._last = 0

    def read(self) -> int:
        """Call this straight from the function that replaces the real one."""
        if not self._recorder.active:
            return self._real()
        caller = sys._getframe(1)
        module = (caller.f_back or caller).f_globals.get("__name__")
        if self._name == "time":
            return int(self._recorder.read(f"time {module}", self._tick))
        if module == "timeit":
            return int(self._recorder.read(f"{self._name} {module}", self._real))
        if module != "__main__":  # libraries time their waits with these, and need the truth
            return self._real()
        value: int = self._recorder.read(self._name, self._tick)
        self._offset = max(self._offset, value - self._real())  # its zero is another after a restart
        return value

    def _tick(self) -> int:
        """The clock of a block that reads it in a tight loop gets coarser, which keeps the log short."""
        now, readings = self._real() + self._offset, self._recorder.readings
        resolution = 0 if readings < 1000 else 1_000_000 if readings < 10_000 else 50_000_000
        if abs(now - self._last) >= resolution:
            self._last = now
        return self._last


def install(recorder: Recorder, may_skip_sleep: Callable[[], bool], note_look: Callable[[], None]) -> None:
    real_sleep = time.sleep

    def sleep(seconds: float, /) -> None:
        note_look()
        real_sleep(min(seconds, 0) if may_skip_sleep() else seconds)
        note_look()

    _install("sleep", sleep)
    wall = Clock(recorder, "time")
    _replace("time", wall)
    for name in _STOPWATCHES:
        _replace(name, Clock(recorder, name))
    localtime = time.localtime
    for name, position in _TIME_IS_OPTIONAL.items():
        _default_to_now(name, position, wall, localtime if name in ("asctime", "strftime") else float)
    when_imported("datetime", lambda module: _replace_now(module, wall))


def _install(name: str, function: Callable[..., Any]) -> None:
    """Like the built-in, it does not become a method when a class holds it, as `logging.Formatter` does."""
    members = {"__call__": staticmethod(function), "__name__": name, "__module__": "time", "__reduce__": lambda _: name}
    setattr(time, name, type(name, (), members)())


def _replace(name: str, clock: Clock) -> None:
    _install(name, lambda: clock.read() / _NANOSECONDS)
    _install(f"{name}_ns", lambda: clock.read())


def _default_to_now(name: str, position: int, wall: Clock, convert: Callable[[float], Any]) -> None:
    real = getattr(time, name)

    def replacement(*args: Any) -> Any:
        if len(args) == position or (convert is float and args == (None,)):
            args = (*args[:position], convert(wall.read() / _NANOSECONDS))
        return real(*args)

    _install(name, replacement)


def _replace_now(module: Any, wall: Clock) -> None:
    """These classes ask the system directly and refuse assignment. A subclass would break `isinstance`."""

    def now(cls: Any, tz: Any = None) -> Any:
        return cls.fromtimestamp(wall.read() / _NANOSECONDS, tz)

    def utcnow(cls: Any) -> Any:
        return cls.fromtimestamp(wall.read() / _NANOSECONDS, module.timezone.utc).replace(tzinfo=None)

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(wall.read() / _NANOSECONDS)

    for kind, method in ((module.datetime, now), (module.datetime, utcnow), (module.date, today)):
        attributes = gc.get_referents(vars(kind))[0]
        _replaced.append(attributes.get(method.__name__))
        attributes[method.__name__] = classmethod(method)
        _forget_lookups(kind)


def _forget_lookups(kind: type) -> None:
    try:
        import ctypes

        ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
    except (ImportError, AttributeError):
        sys._clear_type_cache()
