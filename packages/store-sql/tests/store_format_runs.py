"""The runs in the fixtures of format 1, and the agents that can resume them."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from store_helpers import Bank, answer, paused

from ferrule import Budget, tool
from ferrule.testing import tool_call

VALUES = {"when": datetime(2026, 1, 2, tzinfo=UTC), "sum": Decimal("9.50"), "rows": {(1, 2): b"\xff"}, "tags": {"é"}}

PREPARE = """
import math, random, time
def double(n):
    return math.floor(2 * n)
stamp = [random.random(), time.time()]
first = pay(1)
print(stamp)
"""
LOOP = """
receipts = [first]
for amount in (2, 100, 200):
    receipts.append(pay(amount))
report = clerk("Pay the rest.")
"""


@dataclass
class Total:
    euros: int


class Office(Bank):
    def __init__(self, store):
        super().__init__(store)
        self.sent = 0

        @tool
        def send(values: dict) -> str:
            """Send values."""
            self.sent += 1
            raise KeyboardInterrupt

        self.send = send

    def team(self, manager=(), clerk=()):
        return self.code_agent(*manager, managed_agents=[self.code_agent(*clerk, name="clerk")])


def write_runs(url):
    office = Office(url)

    agent = office.json_agent("The plan.", tool_call("pay", amount="?"), answer({"euros": 5}), planning_interval=9)
    agent.run("Add up.", run_id="finished", output_type=Total, metadata={"team": "billing"})

    agent = office.team([PREPARE, LOOP], ["small = pay(3)", "final_answer(pay(300))"])
    paused(agent.run, "Pay.", run_id="paused", additional_args={"values": VALUES})
    paused(agent.resume, "paused", approve=True)
    paused(agent.resume, "paused", approve=True)

    agent = office.code_agent("pay(4)\nsend(values)", tools=[office.send])
    with suppress(KeyboardInterrupt):
        agent.run("Send.", run_id="in flight", additional_args={"values": VALUES})

    pages = [f"print('{page} ' * 400)" for page in range(8)]
    agent = office.code_agent(*pages, context_tokens=2500, budget=Budget(tokens=120), return_full_result=True)
    agent.run("Read.", run_id="compacted")
