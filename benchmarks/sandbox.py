"""What the confined local executor costs: `python benchmarks/sandbox.py`. Every result is checked."""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from ferrule import CodeAgent, LocalPythonExecutor
from ferrule.errors import InterpreterError
from ferrule.testing import ScriptedModel, code

PROGRAMS = {
    "recursion": "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nresult = fib(29)",
    "loops": "result = 0\nfor i in range(10**6):\n    try: result += i * i % 7\n    except TypeError: pass",
    "strings": "result = len(' '.join(f'{n:x}'.upper() for n in range(500_000)).split('A'))",
    "pandas": (
        "import pandas as pd\nframe = pd.DataFrame({'n': range(200_000)})\n"
        "result = int(frame.groupby(frame.n.apply(lambda n: n % 97)).n.max().sum())"
    ),
}
RUNAWAYS = [
    "10**10**9",
    "import re\nre.match('(a+)+$', 'a' * 50 + 'b')",
    "while True: print('x' * 1_000_000)",
    "[0] * 10**9",
]
TIMED = "import time\nstarted = time.process_time()\n{}\nprint(time.process_time() - started, result)"
ROUNDS = 7


def confined(*imports: str) -> LocalPythonExecutor:
    return LocalPythonExecutor(imports, timeout_seconds=300, require_confinement=True)


def expect(actual: Any, expected: Any) -> None:
    if actual != expected:
        raise SystemExit(f"Wrong result: {actual!r} instead of {expected!r}.")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def against_cpython(program: str) -> float:
    """The ratio of the best processor times, taken in turn."""
    source = TIMED.format(program)
    loop = "import sys\nfor _ in sys.stdin:\n    exec(sys.argv[1], globals())"
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    ours, theirs = [], []
    with confined("pandas") as executor, subprocess.Popen([sys.executable, "-uc", loop, source], **pipes) as plain:
        for _ in range(ROUNDS):
            print(file=plain.stdin, flush=True)
            theirs.append(plain.stdout.readline().split() if plain.stdout else [])
            ours.append(executor(source).logs.split())
            expect(ours[-1][1], theirs[-1][1])
    return min(float(row[0]) for row in ours) / min(float(row[0]) for row in theirs)


def tool_call_ms(calls: int = 1000) -> float:
    with confined() as executor:
        executor.send_tools({"same": lambda n: n})
        block = f"sum(same(n) for n in range({calls}))"
        times = [seconds(lambda: expect(executor(block).output, sum(range(calls)))) for _ in range(ROUNDS)]
    return statistics.median(times) / calls * 1000


def further_sandbox_ms(pause: float) -> float:
    """From building the executor to its first result. In a pause, the fork server gets its spare ready."""
    times = []
    for _ in range(50):
        time.sleep(pause)
        started = time.perf_counter()
        with confined() as executor:
            expect(executor("1 + 1").output, 2)
            times.append(time.perf_counter() - started)
    return statistics.median(times[1:]) * 1000


def runaway_blocks() -> tuple[float, float]:
    """The longest overrun of a deadline in seconds, and the growth of the host's peak memory in MB."""
    overruns = []
    with confined() as executor:
        executor("kept = 1")
        executor.timeout_seconds, before = 1, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for block in RUNAWAYS:
            started = time.perf_counter()
            with suppress(InterpreterError):
                executor(f"kept = 2\n{block}")
            overruns.append(time.perf_counter() - started - 1)
            expect(executor("kept").output, 1)
    return max(overruns), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def counting_agent(steps: int, model_seconds: float = 0) -> None:
    replies = iter(["n = 1", *["n += 1"] * (steps - 2), "final_answer(n + 1)"])
    model = ScriptedModel(lambda _: time.sleep(model_seconds) or code(next(replies)), record=False)
    options = {"require_confinement": True}
    with CodeAgent([], model, executor_kwargs=options, max_steps=steps, verbosity_level=-1) as agent:
        expect(agent.run("Count."), steps)


def agents_at_once(count: int) -> None:
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda _: counting_agent(5, 0.05), range(count)))


def main() -> None:
    def show(work: str, figure: str, target: str = "") -> None:
        print(f"{work:<48}{figure:>12}{target:>12}", flush=True)

    show("Work", "Measured", "At most")
    for name, program in PROGRAMS.items():
        if name != "pandas" or find_spec("pandas"):
            show(f"Code against CPython: {name}", f"{against_cpython(program):.2f} x", "1.2 x")
    show("A tool call's round trip", f"{tool_call_ms():.3f} ms", "0.2 ms")
    show("A further sandbox, to its first result", f"{further_sandbox_ms(0.05):.1f} ms", "5 ms")
    show("The same, with no pause between sandboxes", f"{further_sandbox_ms(0):.1f} ms")
    overrun, growth = runaway_blocks()
    show("A runaway block, past its deadline", f"{overrun:.2f} s", "1 s")
    show("The host's memory growth meanwhile", f"{growth:.1f} MB")
    show("A run of 500 code steps, with rollback", f"{seconds(lambda: counting_agent(500)):.2f} s")
    show("200 agents at once, 5 model calls of 50 ms each", f"{seconds(lambda: agents_at_once(200)):.2f} s")


if __name__ == "__main__":
    main()
