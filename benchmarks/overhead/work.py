"""The work that each library is given, and how it is measured. Runs in the library's own environment.

Usage: python work.py LIBRARY WORK      prints one number

A library's module has `tool_run(steps)`, which builds an agent and returns a function that runs it. The scripted model
calls `add_one` that many times, each on the last result, and then answers with it. `sandbox(**tools)`
gives a function that runs a block and returns its value.
"""

import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from statistics import median
from types import ModuleType

CODE = {
    "recursion": "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nresult = fib(32)",
    "loops": "result = 0\nfor i in range(3_000_000):\n    result += i * i % 7",
    "strings": "result = len(''.join(str(i).zfill(8).upper()[::-1] for i in range(1_000_000)).split('0'))",
    "pandas": "import pandas as pd\nframe = pd.DataFrame({'a': range(3_000_000)})\n"
    "result = int(sum(frame.groupby(frame.a % n).a.sum().max() for n in range(10, 16)))",
}


def check(found: object, expected: object) -> None:
    if str(found) != str(expected):
        sys.exit(f"The result was {found!r}, not {expected!r}.")


def seconds_of_run(library: ModuleType, kind: str, steps: int, **options: str) -> float:
    run = getattr(library, f"{kind}_run")(steps, **options)
    start = time.perf_counter()
    check(run(), steps)
    return time.perf_counter() - start


def seconds_of_crowd(library: ModuleType) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(200) as pool:
        check(list(pool.map(lambda _: library.code_run(4, delay=0.05)(), range(200))), [4] * 200)
    return time.perf_counter() - start


def late_to_early_step(library: ModuleType) -> float:
    times: list[float] = []
    check(library.tool_run(5050, on_request=lambda: times.append(time.perf_counter()))(), 5050)
    early, late = (median(times[n + 1] - times[n] for n in range(step - 50, step + 50)) for step in (100, 5000))
    return late / early


def seconds_of_further_sandbox(library: ModuleType, source: str) -> float:
    """From asking for it to its first result, which is 3."""
    times = []
    for _ in range(12):
        start = time.perf_counter()
        with library.sandbox() as run:
            check(run(source), 3)
            times.append(time.perf_counter() - start)
        time.sleep(0.05)
    return median(times[1:])


def first_pandas_to_import(library: ModuleType) -> float:
    ours = seconds_of_further_sandbox(library, "import pandas as pd\nint(pd.DataFrame({'a': [1, 2]}).a.sum())")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import pandas"], check=True)
    return ours / (time.perf_counter() - start)


def seconds_of_call(library: ModuleType, calls: int = 3000) -> float:
    with library.sandbox(same=lambda number: number) as run:
        check(run("same(1)"), 1)
        start = time.perf_counter()
        check(run(f"sum([same(n) for n in range({calls})])"), sum(range(calls)))
        return (time.perf_counter() - start) / calls


def code_to_cpython(library: ModuleType, source: str) -> float:
    """The best of five each, in turn."""
    ours, plain = [], []
    with library.sandbox() as run:
        for _ in range(5):
            start, namespace = time.perf_counter(), {}
            exec(source, namespace)
            middle = time.perf_counter()
            check(run(source + "\nresult"), namespace["result"])
            plain.append(middle - start)
            ours.append(time.perf_counter() - middle)
    return min(ours) / min(plain)


def measure(name: str, work: str) -> float:
    start = time.perf_counter()
    library = import_module(f"with_{name}")
    match work.split(":"):
        case ["start"]:
            getattr(library, "code_run", library.tool_run)(1)
            return time.perf_counter() - start
        case ["memory"]:
            check(library.tool_run(1000)(), 1000)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        case ["crowd"]:
            return seconds_of_crowd(library)
        case ["late"]:
            return late_to_early_step(library)
        case ["sandbox"]:
            return seconds_of_further_sandbox(library, "1 + 2")
        case ["pandas"]:
            return first_pandas_to_import(library)
        case ["call"]:
            return seconds_of_call(library)
        case ["python", snippet]:
            return code_to_cpython(library, CODE[snippet])
        case ["importing", steps]:
            return seconds_of_run(library, "code", int(steps), first_line="import math\n")
        case [kind, steps]:
            return seconds_of_run(library, kind, int(steps))
    sys.exit(f"There is no work named {work!r}.")


if __name__ == "__main__":
    print(measure(*sys.argv[1:]))
