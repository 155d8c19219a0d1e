"""Compares a replayed block's variables with the first run's, where no record can make sure that they are the same."""

from __future__ import annotations

import sys
from typing import Any

from ..interpreter import Interpreter
from ..marks import glance_at, locals_of
from ..masks import Masks
from .recorder import Recorder

_KEY = "variables"


class Variables:
    """The first run records what has changed at each call. A replay compares all of it where that run ended."""

    def __init__(self, recorder: Recorder, interpreter: Interpreter, masks: Masks) -> None:
        self._recorder, self._interpreter, self._masks = recorder, interpreter, masks
        self.begin()

    def begin(self) -> None:
        self._marks: dict[str, str | None] = {}
        self._last: list[Any] = [0, None]
        for number, call, changes in self._recorder.recall_all(_KEY):
            self._last = [number, call]
            self._marks.update(changes)

    def differing(self, number: int, call: str = "") -> list[str]:
        """At the block's call of this number, or at its end. A call that differs is the host's to report."""
        place = [number, glance_at(call, self._masks)]
        is_new = number > self._last[0] and not self._recorder.finished
        if not (is_new or place == self._last):
            return []
        now = {name: glance_at(value, self._masks) for name, value in self._in_use().items()}
        changes = {name: now.get(name) for name in {**self._marks, **now} if self._marks.get(name) != now.get(name)}
        self._marks.update(changes)
        if is_new:
            self._recorder.keep(_KEY, [*place, changes])
        return [] if is_new else list(changes)

    def mark_of_locals(self) -> str:
        """Only of numbers and text, since other threads may be changing the rest."""
        return glance_at([each for each in self._locals().values() if type(each) in (int, str)], self._masks)

    def _in_use(self) -> dict[str, Any]:
        namespace = self._interpreter.namespace
        named = {name: namespace[name] for name in self._interpreter.names_in_block() if name in namespace}
        return {**named, **self._locals()}

    def _locals(self) -> dict[str, Any]:
        """Of the code's own functions that are under way on this thread."""
        values, namespace = {}, self._interpreter.namespace
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            if frame.f_globals is namespace and frame.f_code.co_name != "<module>":
                values.update({f"{name} in {frame.f_code.co_name}": each for name, each in locals_of(frame).items()})
        return values
