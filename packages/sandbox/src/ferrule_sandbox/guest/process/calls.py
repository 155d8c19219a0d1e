"""The calls that code has made to the host and that have no outcome yet.

Host and worker speak in turns, so one waiting thread speaks for all: it sends the calls that are new, and hands out the
outcomes that come back. When it has its own, the next takes over.
"""

from __future__ import annotations

from _thread import allocate_lock
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any, Callable

from ..wire import BATCH_BYTES


class _Call:
    def __init__(self, number: int, text: str) -> None:
        self.number, self.text = number, text
        self.outcome: list[Any] | None = None
        self.is_woken = False
        self.signal = allocate_lock()
        self.signal.acquire()
        self.is_in_make = allocate_lock()

    def wake(self) -> None:
        if not self.is_woken:
            self.is_woken = True
            self.signal.release()


class OpenCalls:
    """`take_turn` is one exchange with the host, which uses `take_unsent` and `settle`."""

    def __init__(self, take_turn: Callable[[], None]) -> None:
        self._take_turn = take_turn
        self._lock = allocate_lock()
        self._numbers = count()
        self._unsent: dict[int, _Call] = {}
        self._sent: dict[int, _Call] = {}
        self._speaker: _Call | None = None
        self._latest = allocate_lock()  # `is_in_make` of the call that was last settled

    @property
    def are_with_the_host(self) -> bool:
        return bool(self._sent)

    @property
    def are_settled(self) -> bool:
        return not (self._sent or self._unsent)

    def without_threads(self) -> OpenCalls:
        """For a forked copy. The numbers go on, since a backlog's outcomes have them."""
        calls = OpenCalls(self._take_turn)
        calls._numbers = self._numbers
        return calls

    def make(self, text: str, queuing: AbstractContextManager[None] | None = None) -> list[Any]:
        """Waits for the outcome: a verb and its body. `text` is a JSON list of the target and the arguments."""
        number = next(self._numbers)
        call = _Call(number, f"[{number},{text[1:]}")
        try:
            with call.is_in_make:
                with queuing or nullcontext(), self._lock:
                    self._unsent[number] = call
                    self._choose_speaker()
                call.signal.acquire()
                while call.outcome is None:
                    self._let_the_latest_go_on(call)
                    self._take_turn()
                return call.outcome
        finally:
            with self._lock:
                self._unsent.pop(number, None)
                self._sent.pop(number, None)
                if self._speaker is call:
                    self._speaker = None
                    self._choose_speaker()

    def take_unsent(self) -> list[str]:
        texts: list[str] = []
        size = 0
        with self._lock:
            for number, call in list(self._unsent.items()):
                size += len(call.text)
                if texts and size > BATCH_BYTES:
                    break
                texts.append(call.text)
                self._sent[number] = self._unsent.pop(number)
        return texts

    def settle(self, outcomes: list[list[Any]]) -> None:
        with self._lock:
            for number, outcome in outcomes:
                if call := self._sent.pop(number, None) or self._unsent.pop(number, None):
                    call.outcome, self._latest = outcome, call.is_in_make
                    call.wake()

    def settle_all(self, outcome: list[Any]) -> None:
        with self._lock:
            numbers = [*self._sent, *self._unsent]
        self.settle([[number, outcome] for number in numbers])

    def _let_the_latest_go_on(self, own: _Call) -> None:
        """So that threads see their outcomes in the host's order, on which a replay relies."""
        if (latest := self._latest) is not own.is_in_make:
            with latest:
                pass

    def _choose_speaker(self) -> None:
        if self._speaker is None and (waiting := self._sent or self._unsent):
            self._speaker = next(iter(waiting.values()))
            self._speaker.wake()
