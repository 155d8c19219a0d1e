"""Support triage: a rule catches what is urgent, a model routes the rest, and a refund waits for a person."""

import os
import re

from ferrule import ActionRequest, Model, ToolCallingAgent, tool
from ferrule.approvals import Approver
from ferrule_teams import Router

INVOICES = {"A-17": {"amount": 49.0, "charges": 2}, "A-18": {"amount": 19.0, "charges": 1}}


@tool
def find_invoice(number: str) -> str:
    """Look up an invoice's amount, and how many times it was charged."""
    return str(INVOICES.get(number, "There is no such invoice."))


@tool(requires_approval=True)
def refund(number: str) -> str:
    """Pay back one charge of an invoice."""
    return f"Refunded {INVOICES[number]['amount']:.2f} for {number}."


def urgent(ticket: str) -> str | None:
    return "on_call" if re.search(r"\b(outage|data loss)\b", ticket, re.IGNORECASE) else None


def page_on_call(ticket: str) -> str:
    """Outages and lost data."""
    return "The engineer on call has your report."


def front_desk(ticket: str) -> str:
    return "Someone will answer within a working day."


def ask_at_the_terminal(request: ActionRequest) -> bool:
    return input(f"Allow {request!r}? [y/N] ").strip().lower() == "y"


def main(model: Model | str, ticket: str, approver: Approver = ask_at_the_terminal) -> str:
    billing = ToolCallingAgent([find_invoice, refund], model, name="billing", description="Invoices and refunds.")
    technical = ToolCallingAgent([], model, name="technical", description="Errors, and how to use the product.")
    routes = {"billing": billing, "technical": technical, "on_call": page_on_call}
    with Router(routes, rule=urgent, model=model, default=front_desk, approver=approver) as triage:
        return str(triage.run(ticket))


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local"), "I was charged twice for invoice A-17."))
