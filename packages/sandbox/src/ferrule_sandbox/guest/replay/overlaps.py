"""Records how the calls of a block's threads raced, so that a replay, whose calls take no time, sees the same.

Three orders are kept: that in which equal calls were sent, by which the host tells them apart; that in which calls
returned and the code's timeouts ran out; and that of `as_completed`. If the code polled, slept or computed while a call
was open, it could tell how long that took, so that time is kept too.
"""

from __future__ import annotations

import sys
from _thread import allocate_lock
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from time import monotonic, process_time, sleep  # the real ones, since this is imported before the clocks are replaced
from typing import Any, Callable

from .. import origins
from ..import_hooks import when_imported
from .recorder import Recorder
from .variables import Variables

PATIENCE_SECONDS = 2  # after which the threads are taken to share their work otherwise than they did
MAX_HELD_SECONDS = 600

_POLL_SECONDS = 0.001
_REACTION_SECONDS = 0.05  # for the code to act on a timeout, before the call that it waited for returns
_TIMEOUT = "timeout"
_WAITERS = ("__main__", "concurrent.futures._base")


class _Open:
    """A call that has not returned. A replay holds its outcome back for `held` seconds."""

    def __init__(self, name: str, held: float | None) -> None:
        self.name, self.held, self.noted = name, held, 0.0
        self.sent, self.computed_before = monotonic(), process_time()


class Overlaps:
    """An event is a name, and the seconds from the block's first such call that it may take to come again."""

    def __init__(self, recorder: Recorder, variables: Variables) -> None:
        self._recorder, self._variables = recorder, variables
        self.begin()
        when_imported("threading", self._watch_threads)
        when_imported("queue", _name_queued_work)
        when_imported("concurrent.futures.thread", _name_jobs)
        when_imported("concurrent.futures", self._watch_completions)
        when_imported("asyncio.events", self._watch_timers)

    def begin(self) -> None:
        origins.begin_block()
        self._lock = allocate_lock()
        self._sent: Counter[str] = Counter()
        self._open: set[_Open] = set()
        self._events = 0
        self._first_call = self._latest_news = self._latest_timeout = self._latest_look = 0.0
        self._given_up: set[str] = set()

    def make(self, text: str, make_call: Callable[..., list[Any]]) -> list[Any]:
        """`make_call` takes the call's text, and a context in which to queue it."""
        from hashlib import blake2b

        digest, calls = blake2b(text.encode(errors="replace"), digest_size=8).hexdigest(), []

        @contextmanager
        def queuing() -> Iterator[None]:
            key = f"sent {digest} {self._origin_of_call()}"
            place = self._recorder.recall(key) or 0
            with self._when("sent", lambda: self._sent[digest] >= place):
                if self._sent[digest] and not place:
                    self._recorder.keep(key, self._sent[digest])
                name = f"{digest} {self._sent[digest]}"
                calls.append(_Open(name, self._recorder.recall(f"held {name}")))
                self._sent[digest] += 1
                self._open.update(calls)
                self._first_call = self._first_call or monotonic()
                yield

        outcome = make_call(text, queuing())
        if outcome[0] != "finish":
            self._hold_back(call := calls[0])
            with self._when("event", lambda: self._may_return(call.name)):
                self._open.discard(call)
                self._note_time(call, min(monotonic() - call.sent, self._seconds_seen(call)))
                self._pass(call.name, call.noted)
        return outcome

    def note_look(self) -> None:
        """The code has slept or asked after a thread, and so may see whether a call has returned."""
        self._latest_look = monotonic()

    def note_own_call(self) -> None:
        """Of the block's own thread, which may have just seen that the others were still waiting."""
        if any(map(self._seconds_seen, list(self._open))):
            self._note_timeout()

    def note_open_calls(self) -> None:
        """The run may stop before they return."""
        for call in list(self._open):
            if (seconds := self._seconds_seen(call)) > 1.5 * call.noted:  # which keeps the log short
                self._note_time(call, seconds)

    def _origin_of_call(self) -> str:
        """A bare thread may have taken other work from a list this time, which its locals then show."""
        origin = origins.next_origin("call")
        is_bare = origin.split("/")[-2].startswith("thread")
        return f"{origin} {self._variables.mark_of_locals()}" if is_bare else origin

    def _seconds_seen(self, call: _Open) -> float:
        """For how long the code may have been watching it, with a margin. Code that only waits sees no time pass."""
        computed = process_time() - call.computed_before
        if self._latest_look < call.sent and computed < _REACTION_SECONDS:
            return 0
        return 2 * max(self._latest_look - call.sent, computed) + _REACTION_SECONDS

    def _note_time(self, call: _Open, seconds: float) -> None:
        if seconds and call.held is None:
            call.noted = round(seconds, 3)
            self._recorder.keep(f"held {call.name}", call.noted)

    def _hold_back(self, call: _Open) -> None:
        if (call.held or 0) > MAX_HELD_SECONDS:
            self._recorder.diverge("would have had to poll a call for many minutes")
        sleep(max(0, call.sent + (call.held or 0) - monotonic()))

    def _may_return(self, name: str) -> bool:
        has_reacted = monotonic() - self._latest_timeout > _REACTION_SECONDS
        return has_reacted and (self._expected() or [name])[0] == name

    def _note_timeout(self) -> None:
        if self._recorder.active and self._open:
            with self._lock:
                if (expected := self._expected()) is None:
                    self._pass(_TIMEOUT, monotonic() - self._first_call)
                elif expected[0] == _TIMEOUT:
                    self._pass(*expected)
                    self._latest_news = self._latest_timeout = monotonic()

    def _expected(self) -> Any:
        return self._recorder.recall(f"event {self._events}")

    def _pass(self, name: str, seconds: float) -> None:
        if self._expected() is None:
            self._recorder.keep(f"event {self._events}", [name, round(seconds, 3)])
        self._events += 1

    @contextmanager
    def _when(self, kind: str, is_due: Callable[[], bool]) -> Iterator[None]:
        """Holds the lock once it is this call's turn, or once such turns have been given up."""
        arrival = monotonic()
        while True:
            with self._lock:
                patience = PATIENCE_SECONDS + (self._expected() or ["", 0])[1]
                if monotonic() - max(arrival, self._latest_news) > patience and not is_due():
                    self._given_up.add(kind)
                if kind in self._given_up or is_due():
                    self._latest_news = monotonic()
                    yield
                    return
            sleep(_POLL_SECONDS)

    def _watch_threads(self, threading: Any) -> None:
        real_wait, real_join = threading.Condition.wait, threading.Thread.join

        @wraps(real_wait)
        def wait(condition: Any, timeout: float | None = None) -> Any:
            if not (was_woken := real_wait(condition, timeout)) and _code_is_waiting():
                self._note_timeout()
            return was_woken

        @wraps(real_join)
        def join(thread: Any, timeout: float | None = None) -> None:
            real_join(thread, timeout)
            if timeout is not None and thread.is_alive():
                self._note_timeout()

        threading.Condition.wait, threading.Thread.join = wait, join
        self._watch_polls(threading.Thread, "is_alive")

    def _watch_polls(self, kind: type, name: str) -> None:
        real = getattr(kind, name)

        @wraps(real)
        def poll(subject: Any) -> Any:
            if sys._getframe(1).f_globals.get("__name__") == "__main__":
                self.note_look()
            return real(subject)

        setattr(kind, name, poll)

    def _watch_completions(self, module: Any) -> None:
        """`as_completed` gives the futures that are done already, as most are in a replay, in the order of a set."""
        real, recorder = module.as_completed, self._recorder
        self._watch_polls(module.Future, "done")

        @wraps(real)
        def as_completed(fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
            left, key = dict(enumerate(dict.fromkeys(fs))), f"completed {origins.next_origin('wait')}"
            while recorder.active and (place := recorder.recall(f"{key} {len(left)}")) in left:
                yield from real([left.pop(place)])
            places = {left.pop(place): place for place in list(left)}
            for future in real(places, timeout):
                if recorder.active:
                    recorder.keep(f"{key} {len(places)}", places[future])
                del places[future]
                yield future

        module.as_completed = module._base.as_completed = as_completed

    def _watch_timers(self, events: Any) -> None:
        def run(timer: Any) -> None:
            is_a_sleep = getattr(timer._callback, "__module__", "") == "asyncio.futures"
            events.Handle._run(timer)
            if is_a_sleep:
                self.note_look()
            else:
                self._note_timeout()

        events.TimerHandle._run = run


def _code_is_waiting() -> bool:
    """Directly, or through an event or a queue. A library's own thread wakes up as it likes."""
    caller = sys._getframe(2)
    return any(frame and frame.f_globals.get("__name__") in _WAITERS for frame in (caller, caller.f_back))


def _name_queued_work(queue: Any) -> None:
    real_get = queue.Queue._get

    def _get(source: Any) -> Any:
        origins.take_item(source)
        return real_get(source)

    queue.Queue._get = _get


def _name_jobs(module: Any) -> None:
    real_submit = module.ThreadPoolExecutor.submit

    @wraps(real_submit)
    def submit(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_in_process = type(pool).__name__ != "InterpreterPoolExecutor"  # which pickles its jobs
        return real_submit(pool, origins.as_job(function) if is_in_process else function, *args, **kwargs)

    module.ThreadPoolExecutor.submit = submit
