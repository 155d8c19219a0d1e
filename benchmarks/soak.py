"""Many runs of mixed kinds in one process must leave nothing behind.

Usage: python benchmarks/soak.py [RUNS]      needs psutil
"""

import asyncio
import gc
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil

from ferrule import AgentInterrupted, CodeAgent, RunPaused, ToolCallingAgent, tool
from ferrule.testing import ScriptedModel, code, tool_call

SLACK_MB = 8  # the allocator keeps some of what was freed


def coder(*blocks: str, **options: Any) -> CodeAgent:
    return CodeAgent(model=ScriptedModel(list(map(code, blocks))), verbosity_level=-1, **options)


def plain_code() -> Any:
    return coder("x = 1", "final_answer(x)").run("")  # never cleaned up: collecting the agent must do


def parallel_calls() -> Any:
    async def nap() -> None:
        """Wait a moment."""
        await asyncio.sleep(0)

    model = ScriptedModel([[tool_call("nap")] * 3, tool_call("final_answer", answer=1)])
    return ToolCallingAgent([nap], model, verbosity_level=-1).run("")


def with_helper() -> Any:
    helper = coder("final_answer('yes')", name="helper", description="Helps.")
    return coder("final_answer(helper('Go.').count('yes'))", managed_agents=[helper]).run("")


def time_out() -> Any:
    return coder("x = 1", "while True: x += 1", "final_answer(x)", executor_kwargs={"timeout_seconds": 0.2}).run("")


def dead_worker() -> Any:
    return coder("x = 1", "import os; os._exit(3)", "final_answer(x)", additional_authorized_imports=["os"]).run("")


def cancelled() -> Any:
    async def cancel_in_mid_block() -> bool:
        started = asyncio.Event()

        async def begin() -> None:
            """Say that the block has begun."""
            started.set()

        task = asyncio.create_task(coder("begin()\nimport time; time.sleep(60)", tools=[begin]).arun(""))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    return asyncio.run(cancel_in_mid_block())


def interrupted() -> Any:
    with coder("x = 1", "x = 2", step_callbacks=[lambda step, agent: agent.interrupt()]) as agent:
        with suppress(AgentInterrupted):
            agent.run("")
        return agent.python_executor("x").output


def paused_and_resumed() -> Any:
    pay = tool(name="pay", description="Pay.", requires_approval=True)(lambda: 1)
    with (
        tempfile.TemporaryDirectory() as folder,
        coder("final_answer(pay())", tools=[pay], store=f"sqlite:///{folder}/runs.db") as agent,
    ):
        with suppress(RunPaused):
            agent.run("", run_id="r")
        return agent.resume("r", approve=True)


def edited_workspace() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "count.txt")).write_text("0")
        with coder("open('count.txt', 'w').write('1')", "final_answer('done')", workspace=folder) as agent:
            agent.run("", return_full_result=True).changes.apply()
        return int(file.read_text())


def forked_from_checkpoint() -> Any:
    # No replay could repeat this block, so a checkpoint follows it.
    blocks = "import os\nx = os.getpid()\nopen('x.txt', 'w').write(str(x))", "final_answer(0)"
    with (
        tempfile.TemporaryDirectory() as folder,
        coder(*blocks, "final_answer(x == int(open('x.txt').read()))", store=f"sqlite:///{folder}/runs.db") as agent,
    ):
        agent.run("", run_id="r")
        return agent.resume(agent.fork("r", step=1))


KINDS: list[Callable[[], Any]] = [
    *(plain_code, parallel_calls, with_helper, time_out),
    *(dead_worker, cancelled, interrupted, paused_and_resumed),
    *(edited_workspace, forked_from_checkpoint),
]


def holdings_after(runs: int) -> dict[str, int]:
    for kind in islice(cycle(KINDS), runs):
        if (answer := kind()) != 1:
            sys.exit(f"{kind.__name__} gave {answer!r}, not 1.")
    for _ in range(2):  # threads and processes end in their own time, and a thread may hold the last reference
        gc.collect()
        time.sleep(1)
    me = psutil.Process()
    return {
        "memory, MB": me.memory_info().rss >> 20,
        "descriptors": me.num_fds(),
        "threads": me.num_threads(),
        "child processes": len(me.children(recursive=True)),
        "temporary files and folders": len(list(Path(tempfile.gettempdir()).rglob("*"))),
    }


def main(runs: str = "2000") -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        before, after = holdings_after(5 * len(KINDS)), holdings_after(int(runs))
    print(f"| Held | After warming up | After {int(runs):,} more runs |\n|---|--:|--:|")
    for name in before:
        print(f"| {name.capitalize()} | {before[name]} | {after[name]} |".replace("mb", "MB"))
    if grown := [name for name in before if after[name] > before[name] + (SLACK_MB if "MB" in name else 0)]:
        sys.exit(f"These grew: {', '.join(grown)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
