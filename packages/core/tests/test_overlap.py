"""Calls from code that overlap. A barrier shows that they do: calls in turn would break it."""

import asyncio
import threading
import time

import pytest
from core_helpers import WAIT, Recorder, actions, code_agent, seen

from ferrule import AgentInterrupted, CodeAgent, Notice, RunPaused, tool
from ferrule.events import ToolFinished, ToolStarted
from ferrule.testing import ScriptedModel, code

IMPORTS = "import asyncio, threading\nfrom asyncio import gather\nfrom concurrent.futures import ThreadPoolExecutor\n"
POOL = "with ThreadPoolExecutor(4) as pool:\n    result = list(pool.map(f, range(4)))"

STYLES = {
    "list, then gather": "calls = [f(n) for n in range(4)]\nresult = await asyncio.gather(*calls)",
    "pool": POOL,
    "gather": "result = await asyncio.gather(f(0), f(1), f(2), f(n=3))",
    "list comprehension": "result = await gather(*[f(n) for n in range(4)])",
    "generator": "result = await gather(*(f(n) for n in range(4)))",
    "tasks": "tasks = [asyncio.create_task(f(n)) for n in range(4)]\nresult = [await task for task in tasks]",
    "coroutines": "async def one(n):\n    return await f(n)\nresult = await gather(*map(one, range(4)))",
    "run": "async def main():\n    return await gather(*[f(n) for n in range(4)])\nresult = asyncio.run(main())",
    "group": "async with asyncio.TaskGroup() as group:\n    tasks = [group.create_task(f(n)) for n in range(4)]\n"
    "result = [task.result() for task in tasks]",
    "as_completed": "result = sorted([await each for each in asyncio.as_completed([f(n) for n in range(4)])])",
    "wait_for": "result = await gather(*[asyncio.wait_for(f(n), 60) for n in range(4)])",
    "alias": "by_name = {'f': f}\nresult = await gather(*[by_name['f'](n) for n in range(4)])",
    "to_thread": "result = await gather(*[asyncio.to_thread(f, n) for n in range(4)])",
}


@pytest.fixture(params=["local", "inprocess"])
def build(request):
    agents = []

    def build(blocks, tools, **options):
        blocks = [IMPORTS + block for block in blocks]
        options |= {"executor_type": request.param, "additional_authorized_imports": ["*"]}
        agents.append(code_agent(blocks, tools, **options))
        return agents[-1]

    yield build
    for agent in agents:
        agent.cleanup()


def meeting(parties=4, **options):
    barrier = threading.Barrier(parties)

    @tool(**options)
    def f(n: int) -> int:
        """Double a number."""
        barrier.wait(WAIT)
        return 2 * n

    return f


def logging(log, **options):
    @tool(**options)
    def f(n: int) -> int:
        """Double a number."""
        log.append(n)
        if n < 0:
            raise ValueError("negative")
        return 2 * n

    return f


@pytest.mark.parametrize("style", STYLES)
def test_calls_overlap(driver, build, style):
    agent = build([STYLES[style] + "\nfinal_answer(result)"], [meeting(concurrent=True)], plugins=[log := Recorder()])
    assert driver.run(agent) == [0, 2, 4, 6]
    assert len({event.span for event in log.of(ToolStarted)}) == len(log.of(ToolFinished)) == 5


def test_max_tool_threads_lets_sync_tools_overlap_and_limits_them(driver, build):
    barrier, inside = threading.Barrier(2), threading.Semaphore(2)

    def f(n: int) -> bool:
        had_room = inside.acquire(blocking=False)
        barrier.wait(WAIT)
        inside.release()
        return had_room

    assert driver.run(build([POOL + "\nfinal_answer(result)"], [f], max_tool_threads=2)) == [True] * 4


def test_async_tools_overlap_on_the_caller_s_loop():
    async def main():
        barrier, loop = asyncio.Barrier(4), asyncio.get_running_loop()

        async def f(n: int) -> bool:
            await barrier.wait()
            return asyncio.get_running_loop() is loop

        with code_agent([IMPORTS + POOL + "\nfinal_answer(result)"], [f]) as agent:
            return await agent.arun("task")

    assert asyncio.run(main()) == [True] * 4


def lone_tool(threads):
    busy = threading.Lock()

    def f(n: int) -> bool:
        threads.add(threading.current_thread())
        was_alone = busy.acquire(blocking=False)
        time.sleep(0.05)
        busy.release()
        return was_alone

    return f


def test_a_sync_tool_takes_turns_and_one_notice_says_so(build):
    agent = build([POOL, POOL + "\nfinal_answer(result)"], [lone_tool(threads := set())], plugins=[log := Recorder()])
    assert agent.run("task") == [True] * 4
    assert ["concurrent=True" in notice.message for notice in log.of(Notice)] == [True]
    assert agent.executor_type == "inprocess" or threads == {threading.current_thread()}


def test_a_sub_agent_can_be_mapped_and_its_sync_tools_still_take_turns(driver, build):
    barrier = threading.Barrier(4)

    def reply(messages):
        barrier.wait(WAIT)
        return code(f"final_answer([{messages[1].text.split()[1]}, f(0)])")

    helper = CodeAgent([lone_tool(set())], ScriptedModel(reply), name="helper", description="d", verbosity_level=-1)
    agent = build(["final_answer(await gather(*[helper(str(n)) for n in range(4)]))"], [], managed_agents=[helper])
    assert [report.splitlines()[-1] for report in driver.run(agent)] == [f"[{n}, True]" for n in range(4)]


@pytest.mark.parametrize(
    "block",
    [
        "a, b = f(1), f(2)\nresult = [await a, await b]",
        "calls = [f(1), f(2)]\nresult = await asyncio.gather(*calls)",
        "def wrap(n):\n    return f(n)\nresult = await gather(wrap(1), wrap(2))",
        "done, _ = await asyncio.wait([f(1), f(2)])\nresult = sorted(each.result() for each in done)",
        "result = [asyncio.run(f(1)), asyncio.new_event_loop().run_until_complete(f(2))]",
        "def gather(*values):\n    return list(values)\nresult = gather(f(1), f(2))",
    ],
)
def test_no_style_fails_after_the_effect(build, block):
    assert build([block + "\nfinal_answer(result)"], [logging(log := [])]).run("task") == [2, 4]
    assert sorted(log) == [1, 2]


@pytest.mark.parametrize("block", ["await gather(f(1), f(-1), f(2))", POOL.replace("range(4)", "[1, 2, -1]")])
def test_one_failure_does_not_lose_the_other_results(driver, build, block):
    reading = "final_answer({call['args'][0]: call['result'] for call in _finished_calls})"
    agent = build([block, reading], [logging(log := [], concurrent=True)])
    assert (driver.run(agent), sorted(log)) == ({1: 2, 2: 4}, [-1, 1, 2])
    assert "2 succeeded" in seen(agent)


def test_a_list_that_is_gathered_next_keeps_its_values_and_its_failures(build):
    block = "calls = [f(1), f(-1), f(2)]\nresult = await asyncio.gather(*calls, return_exceptions=True)\n"
    agent = build(
        [block + "final_answer([calls == result, result[::2], type(result[1]).__name__])"], [logging(log := [])]
    )
    assert (agent.run("task"), sorted(log)) == ([True, [2, 4], "ValueError"], [-1, 1, 2])


def test_a_failed_block_s_tasks_make_no_call_in_a_later_one(build):
    first = "go = asyncio.Event()\nasync def later():\n    await go.wait()\n    f(1)\nawait gather(later(), f(-1))"
    build([first, "go.set()\nawait asyncio.sleep(0.01)\nfinal_answer(0)"], [logging(log := [])]).run("task")
    assert log == [-1]


def test_more_calls_than_threads_and_large_results(build):
    def f(n: int) -> bytes:
        return bytes(n * 10_000)

    block = "final_answer([len(each) for each in await gather(*[f(n) for n in range(150)])])"
    assert build([block], [f], max_tool_threads=8).run("task") == [n * 10_000 for n in range(150)]


def test_the_deadline_counts_computing_while_a_call_is_open_and_not_the_wait(build):
    @tool(concurrent=True)
    def f(n: float) -> None:
        """Sleep."""
        time.sleep(n)

    spin = "def calls():\n    try:\n        while True:\n            f(0.05)\n    except RuntimeError:\n        pass\n"
    spin += "threading.Thread(target=calls).start()\nwhile True:\n    pass"
    agent = build(
        ["await gather(f(1.2), f(1.2))", spin, "final_answer(0)"], [f], executor_kwargs={"timeout_seconds": 1}
    )
    agent.run("task")
    assert actions(agent)[0].error is None
    assert "time limit" in str(actions(agent)[1].error)


def test_an_interrupt_cancels_the_calls(driver, build):
    started = []

    async def f(n: int) -> None:
        started.append(n)
        if len(started) == 4:
            agent.interrupt()
        await asyncio.sleep(10 * WAIT)

    agent = build([POOL], [f], plugins=[log := Recorder()])
    with pytest.raises(AgentInterrupted):
        driver.run(agent)
    assert len(log.of(ToolFinished)) == 4


@pytest.mark.parametrize("is_live", [True, False], ids=["live", "rebuilt"])
@pytest.mark.parametrize("concurrent", [True, None])
@pytest.mark.parametrize("style", ["pool", "gather"])
def test_calls_that_need_approval_wait_together_and_each_is_made_once(driver, build, store, style, concurrent, is_live):
    f = logging(log := [], requires_approval=lambda n: n % 2 == 1, concurrent=concurrent)
    agent = build([STYLES[style] + "\nfinal_answer(result)"], [f], store=store)
    with pytest.raises(RunPaused) as paused:
        driver.run(agent, run_id="r")
    first, second = sorted(paused.value.requests, key=str)
    assert (str(first), str(second), sorted(log)) == ("f(n=1)", "f(n=3)", [0, 2])
    with pytest.raises(RunPaused) as paused:
        driver.resume(agent if is_live else build([], [f], store=store), "r", approve=True, request_id=second.id)
    assert (paused.value.requests, sorted(log)) == ([first], [0, 2, 3])
    later = agent if is_live else build([], [f], store=store)
    assert driver.resume(later, "r", approve=True, request_id=first.id) == [0, 2, 4, 6]
    assert sorted(log) == [0, 1, 2, 3]


def test_help_shows_a_tool_s_signature_and_description(build):
    agent = build(["help(f)", "final_answer(0)"], [logging([])])
    agent.run("task")
    assert actions(agent)[0].observations == 'def f(n: int) -> int:\n    """Double a number."""'
