"""Hand a data frame to an agent, and get a typed answer back. Needs pandas."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ferrule import CodeAgent, Model


@dataclass
class BestRegion:
    region: str
    revenue: float


def main(model: Model | str) -> BestRegion:
    sales = pd.read_csv(Path(__file__).with_name("sales.csv"))
    with CodeAgent(model=model, additional_authorized_imports=["pandas", "numpy"]) as agent:
        # The model is shown the frame's shape and first rows. Its code gets all of it.
        best: BestRegion = agent.run(
            "Which region has the highest total revenue?", additional_args={"sales": sales}, output_type=BestRegion
        )
    return best


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local")))
