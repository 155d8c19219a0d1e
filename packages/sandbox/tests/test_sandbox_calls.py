"""Calls that overlap, when the worker is lost or the block ends while they are open."""

import threading

import pytest
from sandbox_helpers import PipeExecutor

from ferrule import CodeAgent, tool
from ferrule.testing import ScriptedModel, code

GATHER = "import asyncio\nresults = await asyncio.gather(*[f(n) for n in range(4)])"


@pytest.fixture
def executor():
    with PipeExecutor(["*"]) as executor:
        yield executor


def run(executor, function, *blocks):
    model = ScriptedModel(map(code, blocks))
    return CodeAgent([tool(concurrent=True)(function)], model, executor=executor, verbosity_level=-1).run("Go.")


@pytest.mark.parametrize("moment", ["while they are open", "in a later block"])
def test_a_lost_worker_is_restored_and_no_call_is_made_twice(executor, moment):
    made, barrier = [], threading.Barrier(4)

    def f(n: int) -> int:
        made.append(n)
        if n == 9 or (barrier.wait(60) == 0 and moment == "while they are open"):
            executor.streams[0].close()
        return n

    assert run(executor, f, GATHER, "f(9)\nfinal_answer(results)") == [0, 1, 2, 3]
    assert (sorted(made), len(executor.streams)) == ([0, 1, 2, 3, 9], 2)


def test_a_call_that_is_open_at_the_answer_is_finished_first(executor):
    began, made = threading.Event(), []

    def f(n: int) -> None:
        if n:
            began.set()
            threading.Event().wait(0.3)
        began.wait(60)
        made.append(n)

    block = "import threading\nthreading.Thread(target=f, args=[1]).start()\nf(0)\nfinal_answer('done')"
    assert (run(executor, f, block), made) == ("done", [0, 1])


def test_a_thread_that_outlives_its_block_gets_its_result(executor):
    def f(n: int) -> int:
        threading.Event().wait(0.2)
        return n

    first = "from concurrent.futures import ThreadPoolExecutor\nlater = ThreadPoolExecutor().submit(f, 7)"
    assert run(executor, f, first, "final_answer(later.result())") == 7
