"""What a store with many runs costs: a page of them, driving them at once, and interrupting one.

    python benchmarks/store_runs.py [STORE_URL]

The store must be empty. Without a URL it is a SQLite file in a temporary folder (see TMPDIR). Fails if a page takes
half as long again among 10,000 runs as among 100, or if the paused runs leave a thread or a descriptor.
"""

import asyncio
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from queue import SimpleQueue
from statistics import median

from ferrule import SQLStore, ToolCallingAgent
from ferrule.stores import Record
from ferrule.testing import ScriptedModel, tool_call

FEW, MANY, AT_ONCE, CALLS = 100, 10_000, 200, 5
MAX_GROWTH = 1.5


def milliseconds(work: Callable[[], object], rounds: int, pick: Callable[[list[float]], float] = median) -> float:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        work()
        times.append((time.perf_counter() - started) * 1000)
    return pick(times)


def add_paused(store: SQLStore, numbers: range) -> None:
    for number in numbers:
        with closing(store.open(f"paused-{number}")) as log:
            log.append(Record("task", "0", {"task": "Pay.", "metadata": {"user": f"user-{number % 2}"}}))
            log.append(Record("end", "1", {"state": "paused"}))


def page_time(store: SQLStore, state: str | None) -> float:
    def read() -> None:
        assert len(store.runs(state=state, metadata={"user": "user-1"}, limit=20)) == 20

    return milliseconds(read, rounds=300, pick=min)


def resources() -> tuple[int, int]:
    time.sleep(2)  # an idle process keeps its connections for a second
    return threading.active_count(), len(os.listdir("/dev/fd"))


def drive_at_once(url: str) -> float:
    async def wait() -> None:
        """Wait for a service."""
        await asyncio.sleep(0.2)

    async def drive() -> None:
        assert await asyncio.gather(*(agent.arun("Wait.") for agent in agents)) == ["done"] * AT_ONCE

    replies = [*[tool_call("wait")] * CALLS, tool_call("final_answer", answer="done")]
    agents = [ToolCallingAgent([wait], ScriptedModel(replies), store=url, verbosity_level=-1) for _ in range(AT_ONCE)]
    return milliseconds(lambda: asyncio.run(drive()), rounds=1) / 1000


def interrupt(store: SQLStore) -> None:
    stopped: SimpleQueue[BaseException] = SimpleQueue()
    with closing(store.open("paused-0")) as log:
        log.watch(stopped.put)
        store.interrupt("paused-0")
        stopped.get()


def main(url: str) -> int:
    store, before, pages = SQLStore(url), resources(), []
    for numbers in (range(FEW), range(FEW, MANY)):
        add_paused(store, numbers)
        pages.append([page_time(store, state) for state in (None, "paused")])
        print(f"20 of a user's runs among {numbers.stop:,}: {pages[-1][0]:.2f} ms; by state too: {pages[-1][1]:.2f} ms")
    threads, descriptors = (now - earlier for now, earlier in zip(resources(), before, strict=True))
    print(f"Left by {MANY:,} paused runs: {threads} threads, {descriptors} descriptors")
    print(f"Holding a run and interrupting it: {milliseconds(lambda: interrupt(store), rounds=20):.0f} ms")
    print(f"{AT_ONCE} runs at once, each with {CALLS} calls of 0.2 s: {drive_at_once(url):.1f} s")
    return bool(threads or descriptors or any(many > few * MAX_GROWTH for few, many in zip(*pages, strict=True)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/runs.db"))
