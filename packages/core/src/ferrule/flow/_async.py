"""Carries out a flow's effects on the running event loop, which it never blocks."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable
from contextlib import ExitStack, aclosing, closing, suppress
from functools import partial
from typing import Any, TypeVar

from ferrule.events import Event
from ferrule.flow import Branch, Call, Flow, Gather, Start
from ferrule.flow._threads import Outcome, ThreadPool

T = TypeVar("T")


async def complete(flow: Flow[T]) -> T:
    """Run a flow to its end and return its value."""
    branch = Branch(flow)
    async for _ in serve(branch.steps()):
        pass
    return branch.result()


async def serve(flow: Flow[Any]) -> AsyncGenerator[Event, None]:
    """Run a flow, passing on its events."""
    started: set[asyncio.Task[None]] = set()
    with closing(ThreadPool()) as threads, closing(flow), ExitStack() as cleanup:
        cleanup.callback(lambda: [task.cancel() for task in started])
        for effect in flow:
            if isinstance(effect, Event):
                yield effect
                continue
            try:
                if isinstance(effect, Call):
                    effect.value = await _call(effect, threads)
                elif isinstance(effect, Gather):
                    async with aclosing(_gather(effect)) as events:
                        async for event in events:
                            yield event
                elif isinstance(effect, Start):
                    started.add(task := asyncio.create_task(_report(effect)))
                    task.add_done_callback(started.discard)
            except GeneratorExit:
                raise
            except BaseException as error:  # cancellation too: the flow winds down, then raises it
                effect.error = error


async def _call(call: Call, threads: ThreadPool) -> Any:
    value = call.context.run(call.native) if call.native else await _in_thread(call, threads)
    if not inspect.isawaitable(value):
        return value
    return await _unless_stopped(
        call, asyncio.get_running_loop().create_task(_wait(value), context=call.context.copy())
    )


async def _in_thread(call: Call, threads: ThreadPool) -> Any:
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Outcome] = loop.create_future()

    def deliver(outcome: Outcome) -> None:
        with suppress(RuntimeError):  # the loop may have closed since the call was abandoned
            loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(outcome))

    threads.submit(partial(call.context.run, call.function), deliver)
    if call.abandon or call.abandon_on:
        value, error = await _unless_stopped(call, future, BaseException if call.abandon else call.abandon_on)
    elif call.cancel is None:
        value, error = await future
    else:
        call.stop.listen(call.cancel)
        try:
            value, error = await asyncio.shield(future)
        except asyncio.CancelledError:
            while not future.done():  # the call may not have begun when it is first told
                call.cancel()
                await asyncio.wait([future], timeout=0.1)
            raise
        finally:
            call.stop.ignore(call.cancel)
    if error:
        raise error
    return value


async def _unless_stopped(call: Call, future: "asyncio.Future[T]", reason: Any = BaseException) -> T:
    loop = asyncio.get_running_loop()

    def cancel() -> None:
        if isinstance(call.stop.error, reason):
            loop.call_soon_threadsafe(future.cancel)

    call.stop.listen(cancel)
    try:
        return await future
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and not task.cancelling():
            call.stop.check()
        raise
    finally:
        call.stop.ignore(cancel)


async def _report(start: Start) -> None:
    try:
        async for event in serve(start.branch.steps()):
            start.report(event)
    finally:
        start.report(start.branch)


async def _gather(gather: Gather[Any]) -> AsyncGenerator[Event, None]:
    waiting = iter(gather.value)
    reports: asyncio.Queue[Event | None] = asyncio.Queue()

    async def work() -> None:
        try:
            for branch in waiting:
                async for event in serve(branch.steps()):
                    reports.put_nowait(event)
                if branch.error and not isinstance(branch.error, Exception):
                    return
        finally:
            reports.put_nowait(None)

    workers = [asyncio.create_task(work()) for _ in range(gather.width)]
    try:
        for _ in workers:
            while (event := await reports.get()) is not None:
                yield event
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    for branch in gather.value:
        if branch.error and not isinstance(branch.error, Exception):
            raise branch.error


async def _wait(awaitable: Awaitable[T]) -> T:
    return await awaitable
