"""The tools of `shop.jsonl`, as plain functions that each library wraps with its own `tool`."""

from pathlib import Path
from typing import Any

FILES = Path(__file__).parent / "files"
PRICES = {"lamp": 24.0, "chair": 55.0, "desk": 140.0, "rug": 38.0, "shelf": 67.0}
ORDERS = {
    "ada": [("lamp", 2), ("desk", 1)],
    "bram": [("chair", 4), ("rug", 1), ("lamp", 3)],
    "chloe": [("shelf", 2)],
}
HELP = {
    "return": "Goods may be returned within 45 days of delivery.",
    "deliver": "Delivery costs 9 dollars, and parcels are carried by Northpost.",
    "warrant": "Furniture has a warranty of 7 years, and lamps one of 2 years.",
    "open": "The shop opens at 10 and is closed on Tuesday.",
}


def read_file(name: str) -> str:
    """Read one of the shop's files and return its text.

    Args:
        name: The name of the file.
    """
    return (FILES / Path(name).name).read_text(encoding="utf-8")


def get_price(product: str) -> float:
    """Get the price of one product, in dollars.

    Args:
        product: The product's name, in the singular.
    """
    return _look_up(PRICES, product)


def get_orders(customer: str) -> list[dict[str, Any]]:
    """Get a customer's orders. Each has the keys "product" and "quantity".

    Args:
        customer: The customer's first name.
    """
    return [{"product": product, "quantity": quantity} for product, quantity in _look_up(ORDERS, customer)]


def search_help(query: str) -> str:
    """Search the shop's help pages and return the text that matches.

    Args:
        query: What to look for.
    """
    return "\n".join(text for stem, text in HELP.items() if stem in query.lower()) or "Nothing was found."


def _look_up(table: dict[str, Any], name: str) -> Any:
    if name.lower() not in table:
        raise ValueError(f"{name!r} is not one of: {', '.join(table)}")
    return table[name.lower()]


TOOLS = [read_file, get_price, get_orders, search_help]
