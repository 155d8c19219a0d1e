"""Calls that raced in a block, which is then run again in another sandbox, where they take no time."""

import asyncio
import itertools
import re
import threading

import pytest
from store_helpers import PATIENCE, eventually, paused, seen

from ferrule import tool
from ferrule.errors import AgentInterrupted

IMPORTS = "import asyncio, threading\nfrom concurrent.futures import ThreadPoolExecutor, as_completed, wait\n"
LATE = "try:\n    got = {}\nexcept Exception:\n    got = 'late'\n"
# The second time, other threads get the jobs.
WORKERS = """
import os, time
got = {{}}
def work(worker):
    time.sleep(0.05 * (worker if os.environ['FIRST'] else 3 - worker))
    job = {take}
    time.sleep(0.2 + {pause})
    got[str(job)] = ticket()
threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
[each.start() for each in threads], [each.join() for each in threads]
"""
RACES = {
    "equal awaited calls": "got = await asyncio.gather(*[ticket() for _ in range(4)])",
    "equal calls in a pool": "with ThreadPoolExecutor(4) as pool:\n"
    "    got = list(pool.map(lambda _: ticket(), range(4)))",
    "equal calls sent in another order": "import os, time\ngot = {}\n"
    "def work(n):\n    time.sleep(0.05 * (n if os.environ['FIRST'] else 3 - n))\n    got[str(n)] = ticket()\n"
    "threads = [threading.Thread(target=work, args=[n]) for n in range(4)]\n"
    "[each.start() for each in threads], [each.join() for each in threads]",
    "order of completion": "with ThreadPoolExecutor(12) as pool:\n"
    "    got = [each.result() for each in as_completed([pool.submit(echo, n) for n in range(12)])]",
    "wait_for": LATE.format("await asyncio.wait_for(stuck(), 0.3)"),
    "Future.result": "pool = ThreadPoolExecutor()\n" + LATE.format("pool.submit(stuck).result(0.3)"),
    "wait": "got = [len(each) for each in wait([ThreadPoolExecutor().submit(stuck)], timeout=0.3)]",
    "a look at a future": "future = ThreadPoolExecutor().submit(stuck)\n"
    "for _ in range(15_000_000): pass\ngot = future.done()",
    "a look after a program": "import subprocess\nfuture = ThreadPoolExecutor().submit(stuck)\n"
    "subprocess.Popen(['sleep', '0.5']).wait()\ngot = future.done()",
    "a look after a sleep": "import time\nresults = []\n"
    "threading.Thread(target=lambda: results.append(stuck())).start()\ntime.sleep(0.3)\ngot = len(results)",
    "polling a task": "async def work():\n    return await stuck()\ntask, got = asyncio.create_task(work()), 0\n"
    "while got < 12 and not task.done():\n    await asyncio.sleep(0.05)\n    got += 1",
    "workers on a queue": "import queue\njobs = queue.Queue()\n[jobs.put(n) for n in range(4)]\n"
    + WORKERS.format(take="jobs.get()", pause="0.05 * (job if os.environ['FIRST'] else 3 - job)"),
    "workers on a list": "jobs = [3, 2, 1, 0]\n" + WORKERS.format(take="jobs.pop()", pause="0.2 * job"),
}


@pytest.mark.parametrize("race", RACES)
def test_a_race_has_the_same_outcome_after_a_restart(bank, race):
    numbers, returned, kept, is_kept = itertools.count(), [threading.Event() for _ in range(5)], [], threading.Event()
    returned[4].set()

    @tool(concurrent=True)
    def ticket() -> int:
        """Take a ticket. The last is handed out first."""
        returned[(number := next(numbers)) + 1].wait(PATIENCE)
        threading.Timer(0.02, returned[number].set).start()
        return number

    @tool(concurrent=True)
    def echo(number: int) -> int:
        """Give the number back."""
        return number

    @tool(concurrent=True)
    def stuck() -> str:
        """Return once the code has given up."""
        is_kept.wait(PATIENCE)
        return "in time"

    @tool(concurrent=True)
    def keep(value: object) -> None:
        """Keep a value."""
        kept.append(value)
        is_kept.set()

    def agent(*blocks, first=""):
        options = {"additional_authorized_imports": ["*"], "executor_kwargs": {"env": {"FIRST": first}}}
        return bank.code_agent(*blocks, tools=[ticket, echo, stuck, keep], **options)

    with agent(f"{IMPORTS}{RACES[race]}\nkeep(got)\npay(100)\nfinal_answer(got)", first="yes") as first:
        paused(first.run, "Go.", run_id="r")
    with agent() as second:
        assert ([second.resume("r", approve=True)], bank.paid) == (kept, [100])


def test_a_call_that_began_beside_one_with_an_unknown_outcome_is_listed(bank):
    @tool(concurrent=True)
    async def cut_off() -> None:
        """Be under way when the run stops."""
        await asyncio.to_thread(eventually, lambda: 3 in bank.paid)
        first.interrupt()
        await asyncio.sleep(PATIENCE)

    block = f"""
import asyncio, os
async def pay_twice(amount, seconds, later):
    await asyncio.sleep(seconds)
    await pay(amount)
    await asyncio.sleep({PATIENCE} if os.environ['FIRST'] and later != 3 else 0)
    await pay(later)
await asyncio.gather(cut_off(), pay_twice(1, 0, 50), pay_twice(2, 0.3, 3))
"""

    def agent(block, first=""):
        options = {"additional_authorized_imports": ["*"], "executor_kwargs": {"env": {"FIRST": first}}}
        return bank.code_agent(block, tools=[cut_off], max_tool_threads=4, **options)

    with pytest.raises(AgentInterrupted), agent(block, "yes") as first:
        first.run("Go.", run_id="r")
    with agent("final_answer('told')") as second:
        assert second.resume("r") == "told"
    assert sorted(map(int, re.findall(r"pay\(\{'amount': (\d+)", seen(second)))) == sorted(bank.paid)
