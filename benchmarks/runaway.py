"""How quickly a runaway block is stopped, and what it costs the host: `python benchmarks/runaway.py`."""

import resource
import sys
import time
from contextlib import suppress

from ferrule import LocalPythonExecutor
from ferrule.errors import InterpreterError

RUNAWAYS = [
    "10**10**9",
    "import re\nre.match('(a+)+$', 'a' * 50 + 'b')",
    "while True: print('x' * 1_000_000)",
    "[0] * 10**11",
]


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    overruns = []
    with LocalPythonExecutor(timeout_seconds=1, require_confinement=True) as executor:
        executor("kept = 1")
        before = peak_megabytes()
        for block in RUNAWAYS:
            started = time.perf_counter()
            with suppress(InterpreterError):
                executor(f"kept = 2\n{block}")
            overruns.append(time.perf_counter() - started - 1)
            if executor("kept").output != 1:
                sys.exit(f"This block was not undone: {block}")
    print(f"The longest that a block outlasted its deadline: {max(overruns):.2f} s")
    print(f"The host's memory growth meanwhile: {peak_megabytes() - before:.1f} MB")


if __name__ == "__main__":
    main()
