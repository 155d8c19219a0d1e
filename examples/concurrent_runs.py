"""One agent, an async tool, and several runs at once. Each run has its own memory and sandbox."""

import asyncio
import os
from typing import Any

from ferrule import CodeAgent, LogLevel, Model

RATES = {"CHF": 0.94, "GBP": 0.85, "SEK": 11.2}


async def euro_rate(currency: str) -> float:
    """How much of a currency, such as "GBP", one euro buys."""
    await asyncio.sleep(0.1)  # where a real tool would make its request
    return RATES[currency]


async def main(model: Model | str) -> list[Any]:
    with CodeAgent(tools=[euro_rate], model=model, verbosity_level=LogLevel.ERROR) as agent:
        return await asyncio.gather(*(agent.arun(f"What is 200 euros in {currency}?") for currency in RATES))


if __name__ == "__main__":
    print(asyncio.run(main(os.environ.get("FERRULE_MODEL", "local"))))
