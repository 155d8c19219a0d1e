"""What the confinement check adds to a new process's first run: `python benchmarks/confinement_check.py`."""

import statistics
import subprocess
import sys

ROUNDS = 21
PROGRAM = """
import sys, time
started = time.perf_counter()
from ferrule import CodeAgent
from ferrule.testing import ScriptedModel, code
from ferrule_executor_local import _check

if sys.argv[1] == "without":
    refused = {attempt: "refused" for attempts in _check._ATTEMPTS.values() for attempt in attempts}
    _check._try_canaries = lambda executor: _check.ConfinementReport(refused)
agent = CodeAgent([], ScriptedModel([code("import json\\nfinal_answer(1 + 1)")]), verbosity_level=-1)
assert agent.run("Add.") == 2
print(time.perf_counter() - started)
"""


def main() -> None:
    times: dict[str, list[float]] = {"with": [], "without": []}
    for _ in range(ROUNDS):
        for kind, taken in times.items():
            taken.append(1000 * float(subprocess.check_output([sys.executable, "-c", PROGRAM, kind])))
    for kind, taken in times.items():
        print(f"Import and run one step, {kind} the check: {statistics.median(taken):.0f} ms, at best {min(taken):.0f}")


if __name__ == "__main__":
    main()
