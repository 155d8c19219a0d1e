import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule._util import caching
from ferrule.utils import cache_once


def test_threads_that_miss_together_share_one_call():
    calls, together = [], threading.Barrier(20)

    @cache_once
    def load(name):
        calls.append(name)
        threading.Event().wait(0.05)
        return object()

    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(lambda n: (together.wait(), load("ab"[n % 2]))[1], range(20)))
    assert (sorted(calls), len(set(results))) == (["a", "b"], 2)


def test_a_failure_is_not_kept():
    values = iter([0, 2])
    halve = cache_once(lambda: 1 / next(values))
    with pytest.raises(ZeroDivisionError):
        halve()
    assert halve() == halve() == 0.5


def test_a_call_that_waits_for_another_thread_that_needs_it_is_no_deadlock(monkeypatch):
    monkeypatch.setattr(caching, "_PATIENCE_SECONDS", 0.01)
    with ThreadPoolExecutor(1) as pool:

        @cache_once
        def load():
            return pool.submit(load).result() if threading.current_thread() is threading.main_thread() else "loaded"

        assert load() == "loaded"
