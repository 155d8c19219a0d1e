"""Waiting that ends as soon as the caller's run is interrupted or out of time."""

from concurrent.futures import CancelledError, Future
from typing import TypeVar

from ferrule.flow import CancelToken, current_stop
from ferrule.runs import current_run

T = TypeVar("T")


def result_of(future: Future[T]) -> T:
    stop = _stop()
    stop.listen(future.cancel)
    try:
        return future.result()
    except CancelledError:
        stop.check()
        raise
    finally:
        stop.ignore(future.cancel)
        future.cancel()


def sleep(seconds: float) -> None:
    _stop().sleep(seconds)


def _stop() -> CancelToken:
    """A call with a time limit has a token of its own, which also ends with the run."""
    run = current_run.get()
    return current_stop.get() or (run.stop if run else CancelToken())
