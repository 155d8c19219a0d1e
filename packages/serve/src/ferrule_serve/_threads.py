"""Threads for blocking work, apart from the event loop's own, which belong to the program that mounts the app."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_pool = ThreadPoolExecutor(16, "ferrule-serve")


async def in_thread(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
    return await asyncio.wrap_future(_pool.submit(partial(function, *args, **keywords)))
