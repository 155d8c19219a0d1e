"""Carries out a flow's effects on the calling thread."""

import inspect
from collections.abc import Awaitable, Generator, Iterator
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ferrule.events import Event
from ferrule.flow import Branch, Call, Flow, Gather, Start
from ferrule.flow._threads import Outcome, ThreadPool, background_loop

T = TypeVar("T")


def complete(flow: Flow[T]) -> T:
    """Run a flow to its end and return its value."""
    branch = Branch(flow)
    for _ in serve(branch.steps()):
        pass
    return branch.result()


def serve(flow: Flow[Any]) -> Generator[Event, None, None]:
    """Run a flow, passing on its events."""
    with closing(ThreadPool()) as threads, closing(flow):
        for effect in flow:
            if isinstance(effect, Event):
                yield effect
                continue
            try:
                if isinstance(effect, Call):
                    effect.value = _call(effect, threads)
                elif isinstance(effect, Gather):
                    yield from _gather(effect, threads)
                elif isinstance(effect, Start):
                    threads.submit(partial(_report, effect), lambda _: None)
            except GeneratorExit:
                raise
            except BaseException as error:  # Ctrl-C too: the flow winds down, then raises it
                effect.error = error


def _call(call: Call, threads: ThreadPool) -> Any:
    if call.abandon:
        outcomes: SimpleQueue[Outcome] = SimpleQueue()
        threads.submit(partial(call.context.run, call.function), outcomes.put)
        value = _wait(call, outcomes)
    elif call.cancel:
        call.stop.listen(call.cancel)
        try:
            value = call.context.run(call.function)
        finally:
            call.stop.ignore(call.cancel)
    else:
        value = call.context.run(call.function)
    return _await(call, value) if inspect.isawaitable(value) else value


def _await(call: Call, awaitable: Awaitable[Any]) -> Any:
    import asyncio

    outcomes: SimpleQueue[Outcome] = SimpleQueue()

    async def deliver() -> None:
        try:
            outcomes.put((await awaitable, None))
        except BaseException as error:
            outcomes.put((None, error))

    future = call.context.run(asyncio.run_coroutine_threadsafe, deliver(), background_loop())
    try:
        return _wait(call, outcomes)
    finally:
        future.cancel()


def _wait(call: Call, outcomes: "SimpleQueue[Outcome]") -> Any:
    def give_up() -> None:
        outcomes.put((None, call.stop.error))

    call.stop.listen(give_up)
    try:
        value, error = outcomes.get()
    finally:
        call.stop.ignore(give_up)
    if error:
        raise error
    return value


def _report(start: Start) -> None:
    try:
        for event in serve(start.branch.steps()):
            start.report(event)
    finally:
        start.report(start.branch)


def _gather(gather: Gather[Any], threads: ThreadPool) -> Iterator[Event]:
    waiting = iter(gather.value)
    if gather.width == 1:
        for branch in waiting:
            yield from serve(branch.steps())
            if branch.error and not isinstance(branch.error, Exception):
                raise branch.error
        return
    reports: SimpleQueue[Event | Outcome] = SimpleQueue()

    def work() -> None:
        for branch in waiting:
            for event in serve(branch.steps()):
                reports.put(event)

    for _ in range(gather.width):
        threads.submit(work, reports.put)
    working = gather.width
    while working:
        report = reports.get()
        if isinstance(report, Event):
            yield report
        else:
            working -= 1
