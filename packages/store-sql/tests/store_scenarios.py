"""Runs with side effects, for the crash test. Each effect and each model request is a line in a file."""

import hashlib
import json
from pathlib import Path

import store_programs

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule.testing import ScriptedModel, code, tool_call

TASK = "Pay the invoices."
UNKNOWN = "outcome is unknown"

FIRST_BLOCK = """
import math, random, time

def with_fee(amount):
    return math.ceil(amount * 1.1)

receipts = []
for invoice in ("A", "B"):
    reference = f"{random.random()} {time.time()} {set('abcdefgh')}"
    receipts.append(pay(invoice, with_fee(price(invoice)), reference))
    with open("ledger", "a") as file:
        file.write(f"booked {invoice}\\n")
print(receipts)
"""
SECOND_BLOCK = """
report = clerk("Send these.", {"receipts": receipts}).split()[-3:]
if "unknown" in report:
    final_answer(" ".join(report))
final_answer([receipts, with_fee(95), math.floor(1.5), report])
"""


class World:
    def __init__(self, folder):
        self.folder = Path(folder)

    def note(self, name, line):
        with (self.folder / name).open("a") as file:
            file.write(f"{line}\n")

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def tools(self):
        @tool(idempotent=True)
        def price(invoice: str) -> int:
            """What an invoice is for."""
            self.note("lookups", invoice)
            return {"A": 5, "B": 25}[invoice]

        @tool(requires_approval=lambda amount: amount > 20)
        def pay(invoice: str, amount: int, reference: str = "") -> str:
            """Pay an invoice."""
            self.note("effects", f"pay {invoice} {amount}")
            return f"{invoice}:{amount}"

        @tool
        def send(text: str) -> str:
            """Send a letter."""
            self.note("effects", f"send {text}")
            return f"sent {text}"

        return price, pay, send

    def model(self, replies, give_up):
        """Its reply follows from the conversation alone, so it is the same model in every process."""

        def reply(messages):
            seen = [(message.role, message.text, repr(message.tool_calls)) for message in messages]
            self.note("requests", hashlib.sha256(json.dumps(seen).encode()).hexdigest())
            if any(UNKNOWN in message.text for message in messages):
                return give_up
            if len(messages) == 1:
                return "Pay, then send the receipts."
            scripted = replies[sum(message.role == "assistant" for message in messages)]
            return scripted(messages) if callable(scripted) else scripted

        return ScriptedModel(reply)

    def approve(self, request):
        self.note("approvals", request.tool_name)
        return True


def code_run(world, store):
    """A loop of calls and writes to a file, an approval, and a helper that has variables of its own."""
    price, pay, send = world.tools()
    give_up = code(f"final_answer({UNKNOWN!r})")
    blocks = ["letter = send(' '.join(receipts))", "final_answer(letter)"]
    clerk = CodeAgent(
        [send], world.model(list(map(code, blocks)), give_up), name="clerk", description="Sends.", verbosity_level=-1
    )
    model = world.model([code(FIRST_BLOCK), code(SECOND_BLOCK)], give_up)
    options = {"managed_agents": [clerk], "approver": world.approve, "verbosity_level": -1}
    (books := world.folder / "books").mkdir(exist_ok=True)
    sandbox = {"folder": books, "write": [books]}
    return CodeAgent([price, pay], model, store=store, executor_kwargs=sandbox, **options)


def json_run(world, store):
    """A plan, calls side by side, an approval and a helper."""
    price, pay, send = world.tools()
    give_up = tool_call("final_answer", answer=UNKNOWN)

    def repeat_result(messages):
        return tool_call("final_answer", answer=" ".join(messages[-1].text.split()[-2:]))

    model = world.model([tool_call("send", text="receipts"), repeat_result], give_up)
    clerk = ToolCallingAgent([send], model, name="clerk", description="Sends.", verbosity_level=-1)
    calls = [tool_call("price", invoice="A"), tool_call("pay", invoice="A", amount=6)]
    replies = [None, [*calls, tool_call("pay", invoice="B", amount=28)], tool_call("clerk", task="Go."), repeat_result]
    options = {"managed_agents": [clerk], "approver": world.approve, "verbosity_level": -1}
    return ToolCallingAgent([price, pay], world.model(replies, give_up), planning_interval=10, store=store, **options)


def generated(world, store):
    return store_programs.build(world.folder, store)
