"""Tools as the code has them: plain functions, whose calls can also be awaited, and so overlap."""

from __future__ import annotations

from _thread import allocate_lock, get_ident
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from time import sleep
from typing import Any, Callable

from ..origins import as_job

FINISHED_CALLS = "_finished_calls"
MAX_THREADS = 64

_POLL_SECONDS = 0.002


class Tools:
    """`finished` has this block's successful calls from other threads, whose results a failed one would cost it."""

    def __init__(self) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}
        self._help: dict[str, str] = {}
        self._threads = _Threads()
        self.begin_block()

    def begin_block(self) -> None:
        self.finished: list[dict[str, Any]] = []
        self.one_has_failed = False
        self._block_thread = get_ident()

    def after_fork(self) -> None:
        self._threads = _Threads()

    def add(self, name: str, call: Callable[..., Any], described: Mapping[str, Any]) -> Callable[..., Any]:
        """`described` may have its "doc", its "help", and the source of a "wrapper"."""
        doc = described.get("doc", call.__doc__)
        if source := described.get("wrapper"):
            module: dict[str, Any] = {"__name__": "tool"}
            exec(compile(source, "<tool>", "exec"), module)
            call = module["wrap"](call)

        def function(*args: Any, **kwargs: Any) -> Any:
            if get_ident() == self._block_thread:
                return call(*args, **kwargs)
            try:
                result = call(*args, **kwargs)
            except Exception:
                self.one_has_failed = True
                raise
            self.finished.append({"tool": name, "args": args, "kwargs": kwargs, "result": result})
            return result

        function.__name__ = function.__qualname__ = name
        function.__doc__ = doc
        self.functions[name], self._help[name] = function, described.get("help") or f"{name}(...)\n{doc or ''}"
        return function

    def help(self, *subjects: Any) -> None:
        if len(subjects) == 1 and self._is_tool(subjects[0]):
            print(self._help[subjects[0].__name__])
        else:
            import pydoc

            pydoc.help(*subjects)

    def wait_for_awaited_calls(self) -> None:
        while self._threads.count:
            sleep(_POLL_SECONDS)

    # What `rewrite_awaits` has the code call.

    def deferred(self, callee: Any) -> Any:
        """For a call whose result is about to be awaited."""
        is_deferred = self._is_tool(callee) and callee.__name__ != "final_answer"
        return partial(self._call_on_a_thread, callee) if is_deferred else callee

    def awaitable(self, value: Any) -> Any:
        """It may be the result of a call that has been made, and failing now would have the model make it again."""
        import inspect

        return value if len(self.functions) < 2 or inspect.isawaitable(value) else _given(value)

    def awaitables(self, values: Iterable[Any]) -> list[Any]:
        return [self.awaitable(value) for value in values]

    def tasks(self, values: Iterable[Any]) -> list[Any]:
        import asyncio

        return [asyncio.ensure_future(each) for each in self.awaitables(values)]

    def is_asyncio(self, callee: Any) -> bool:
        return str(getattr(callee, "__module__", "")).startswith("asyncio.")

    def _is_tool(self, value: Any) -> bool:
        return type(value) is type(_given) and self.functions.get(value.__name__) is value

    async def _call_on_a_thread(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        import asyncio

        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def work() -> None:
            if outcome.cancelled():
                return
            result: tuple[Any, BaseException | None]
            try:
                result = function(*args, **kwargs), None
            except BaseException as error:
                result = None, error
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(lambda: None if outcome.done() else outcome.set_result(result))

        self._threads.submit(as_job(work))
        value, error = await outcome
        if error:
            raise error
        return value


class _Threads:
    """They end as soon as there is no work, since an idle thread would stand in the way of a checkpoint."""

    def __init__(self) -> None:
        self.count = 0
        self._jobs: deque[Callable[[], None]] = deque()
        self._lock = allocate_lock()

    def submit(self, job: Callable[[], None]) -> None:
        from threading import Thread

        with self._lock:
            if self.count < MAX_THREADS:
                try:
                    Thread(target=self._work, daemon=True).start()
                    self.count += 1
                except RuntimeError:  # `max_processes` allows no more
                    if not self.count:
                        raise
            self._jobs.append(job)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self.count -= 1
                    return
                job = self._jobs.popleft()
            job()


async def _given(value: Any) -> Any:
    return value
