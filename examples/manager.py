"""A manager that writes code, and two helpers that it calls like functions."""

import os
from typing import Any

from ferrule import CodeAgent, Model, ToolCallingAgent, load_model

STOCK = {"kettle": 3, "lamp": 40, "blanket": 0, "mug": 12}
DELIVERY_DAYS = {"kettle": 5, "lamp": 2, "blanket": 14, "mug": 3}


def stock_levels() -> dict[str, int]:
    """How many of each product are in the warehouse."""
    return STOCK


def delivery_days(product: str) -> int:
    """How many days the supplier needs to deliver a product."""
    return DELIVERY_DAYS[product]


def main(model: Model) -> Any:
    warehouse = ToolCallingAgent([stock_levels], model, name="warehouse", description="Knows what is in stock.")
    purchasing = ToolCallingAgent([delivery_days], model, name="purchasing", description="Knows delivery times.")
    with CodeAgent(model=model, managed_agents=[warehouse, purchasing]) as manager:
        manager.visualize()
        return manager.run("Which product is sold out, and how soon can we have more?")


if __name__ == "__main__":
    print(main(load_model(os.environ.get("FERRULE_MODEL", "local"))))
