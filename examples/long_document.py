"""Answer a question about a 5 MB document, with no request over 8,000 tokens.

The document is a variable in the sandbox, never a part of the prompt. The agent's code cuts it up and has `llm` read
the pieces side by side.
"""

import os
import random
from typing import Any

from ferrule import CodeAgent, Model
from ferrule_tools_llm import LLMTool

QUESTION = "Why did the ship turn back to port? `log` is its logbook."
INSTRUCTIONS = (
    "Long texts do not fit your context, so never print one. Narrow it down with code where you can, and have llm "
    "read the rest in pieces of at most 12,000 characters."
)
HIDDEN_ENTRY = "Salt water has got into the tank that we drink from, so we are heading home."


def logbook(size: int = 5_000_000) -> str:
    """Routine entries and one that matters, which shares no telling word with the question."""
    choose = random.Random(0).choice
    weather = ["Fog until noon.", "A steady wind from the west.", "Rain all day.", "Calm and clear."]
    work = ["Mended the nets.", "Painted the rails.", "Checked the pumps.", "Took the depth twice.", "Swept the hold."]
    entries = [f"Watch {number}: {choose(weather)} {choose(work)}" for number in range(size // 46)]
    entries[len(entries) * 2 // 3] += f" {HIDDEN_ENTRY}"
    return "\n".join(entries)


def main(model: Model | str) -> Any:
    with CodeAgent([LLMTool(max_calls=500)], model, instructions=INSTRUCTIONS, context_tokens=8000) as agent:
        return agent.run(QUESTION, additional_args={"log": logbook()})


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local")))
