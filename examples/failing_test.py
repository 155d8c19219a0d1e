"""From a failing test to an applied diff: `python examples/failing_test.py [PROJECT]`. Needs pytest."""

import os
import sys
from pathlib import Path

from ferrule import Model, ToolCallingAgent
from ferrule.utils import printable


def main(model: Model | str, project: Path) -> None:
    with ToolCallingAgent(tools=["files"], model=model, workspace=project) as agent:
        result = agent.run("A test fails. Fix its cause, and leave the tests as they are.", return_full_result=True)
    print(printable(str(result.output)))
    if not result.changes:
        print("Nothing was changed.")
        return
    print(printable(result.changes.diff()))  # the model wrote it, so it may hold escape sequences
    if input("Apply this? [y/N] ").lower() == "y":
        result.changes.apply()
    else:
        result.changes.discard()


if __name__ == "__main__":
    given = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("shipping")
    main(os.environ.get("FERRULE_MODEL", "local"), given)
