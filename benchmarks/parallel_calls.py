"""Twenty calls of one second from code, against one.

python benchmarks/parallel_calls.py [EXECUTOR]...
"""

import sys
import time
from statistics import median

from ferrule import CodeAgent, tool
from ferrule.testing import ScriptedModel, code

IMPORTS = "import asyncio\nfrom concurrent.futures import ThreadPoolExecutor"
BLOCKS = {
    "one": "[wait(0)]",
    "threads": "with ThreadPoolExecutor(20) as pool:\n    results = list(pool.map(wait, range(20)))\nresults",
    "gather": "await asyncio.gather(*[wait(n) for n in range(20)])",
}


@tool(concurrent=True)
def wait(n: int) -> int:
    """Give the number back after a second."""
    time.sleep(1)
    return n


def measure(executor: str, repeats: int = 5) -> dict[str, float]:
    blocks = [IMPORTS, *[*BLOCKS.values()] * repeats, "final_answer(0)"]
    imports = ["asyncio", "concurrent.futures"]
    model = ScriptedModel(map(code, blocks))
    with CodeAgent([wait], model, None, imports, executor_type=executor, verbosity_level=-1) as agent:
        agent.run("Wait.")
    steps = agent.memory.steps[2:-1]
    assert [step.action_output for step in steps] == [[0], [*range(20)], [*range(20)]] * repeats
    return {name: median(step.timing.duration for step in steps[index::3]) for index, name in enumerate(BLOCKS)}


if __name__ == "__main__":
    for executor in sys.argv[1:] or ["local", "inprocess"]:
        seconds = measure(executor)
        print(executor, *(f"{name}: {each / seconds['one']:.2f}" for name, each in seconds.items()), sep="  ")
