"""Tools for a support desk, over sample orders in memory."""

from typing import Any

from ferrule import Tool, tool


def order_tools() -> list[Tool]:
    balances = {"A-17": 40.0, "B-52": 900.0}

    @tool(idempotent=True)
    def find_order(number: str) -> dict[str, Any]:
        """Look up an order. The result has its `number`, and the `balance` that can still be refunded.

        Args:
            number: Such as A-17.
        """
        if number not in balances:
            raise ValueError(f"There is no order {number!r}.")
        return {"number": number, "balance": balances[number]}

    @tool
    def refund(number: str, amount: float) -> str:
        """Pay money back to the customer.

        Args:
            number: The order's number.
            amount: In dollars.
        """
        balance = find_order(number)["balance"]
        if not 0 < amount <= balance:
            raise ValueError(f"The amount must be above 0 and at most {balance:.2f}.")
        balances[number] = balance - amount
        return f"Refunded {amount:.2f} for {number}."

    return [find_order, refund]
