"""The run of the fixture "checkpoint", which pins how variables and files are saved."""

from store_helpers import Bank, paused

PYTHON = (3, 11)  # the version that wrote it

PREPARE = """
import os
from pathlib import Path
class Ledger:
    def total(self):
        return sum(rows)
rows = [1, 2]
shared, ledger, process = [rows, rows], Ledger(), os.getpid()
Path("process.txt").write_text(str(process))
print(pay(1), process)
"""
FINISH = """
pay(100)
shared[0].append(3)
final_answer([ledger.total(), shared[1], str(process) == Path("process.txt").read_text(), process])
"""
OPTIONS = {"additional_authorized_imports": ["os", "pathlib"]}


def write_runs(url):
    with Bank(url).code_agent(PREPARE, FINISH, **OPTIONS) as agent:
        paused(agent.run, "Pay.", run_id="r", metadata={"user": "ada"})
