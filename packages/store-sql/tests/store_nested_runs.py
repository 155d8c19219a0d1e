"""The runs in "nested-format-1", with unstored values, sub-agents and teams, and the agents that resume them."""

import sqlite3
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

from store_helpers import Bank, answer, paused

from ferrule import FanOut, Pipeline, Repeat, tool
from ferrule.testing import tool_call

LEDGER = """
total = db.execute("SELECT 40 + 2").fetchone()[0]
audit(db, total)
cursor = open_cursor()
audit(cursor, 500)
"""


class Address(TypedDict):
    city: str
    floor: NotRequired[int | None]


@dataclass
class Parcel:
    size: tuple[float, float]
    to: Address


@tool
def ship(parcel: Parcel, speed: Literal["slow", "fast"], labels: dict[str, list[int]], note: str | bytes = "") -> str:
    """Its parameters have every form of type that a run's fingerprint can hold."""
    return "shipped"


class Firm(Bank):
    def __init__(self, store):
        super().__init__(store)
        self.audited, self.worked = [], []

        @tool(requires_approval=lambda amount: amount >= 100)
        def audit(source: object, amount: int) -> str:
            """Its argument cannot be stored, so the digest of the call holds an `Unstored`."""
            self.audited.append(amount)
            return "audited"

        @tool
        def open_cursor() -> object:
            """Its result cannot be stored."""
            return database().cursor()

        self.ledger_tools = [audit, open_cursor]

    def auditor(self, *blocks):
        return self.code_agent(*blocks, tools=self.ledger_tools)

    def director(self, director=(), manager=(), clerk=()):
        """Three levels, with both kinds of agent."""
        lowest = self.json_agent(*clerk, name="clerk", tools=[ship])
        middle = self.code_agent(*manager, name="manager", managed_agents=[lowest])
        return self.json_agent(*director, managed_agents=[middle])

    def team(self, *blocks):
        def price(item):
            self.worked.append(item)
            return {"ink": 3, "pen": 4}[item]

        def add_up(prices):
            self.worked.append(prices)
            return sum(filter(None, prices))

        cashier = Repeat(self.code_agent(*blocks, name="cashier"), until=lambda receipt: "paid 107" in receipt)
        members = [FanOut(member=price, merge=add_up, limit=1), self.pay, cashier]
        return Pipeline(members, store=self.store, plugins=[self], verbosity_level=-1)


def database():
    return sqlite3.connect(":memory:", check_same_thread=False)


def write_runs(url):
    firm = Firm(url)
    paused(firm.auditor(LEDGER).run, "Audit.", run_id="unstored", additional_args={"db": database()})

    clerk = [tool_call("pay", amount=2), tool_call("pay", amount=200), answer("unreached")]
    agent = firm.director([tool_call("manager", task="Settle.")], ["first = pay(1)", "report = clerk('Pay.')"], clerk)
    paused(agent.run, "Settle the bills.", run_id="sub-agent")

    team = firm.team("final_answer('later')", "fee = 100 + 7", "final_answer(pay(fee))")
    paused(team.run, ["ink", "glue", "pen"], run_id="team")
