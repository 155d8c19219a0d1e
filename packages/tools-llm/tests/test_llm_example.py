import runpy
from pathlib import Path

from ferrule import ContextOverflowError
from ferrule.context import estimate_tokens
from ferrule.testing import ScriptedModel, code

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples/long_document.py"))
READING = """
import asyncio
lines = log.splitlines()
pieces = ["\\n".join(lines[start : start + 230]) for start in range(0, len(lines), 230)]
quotes = await asyncio.gather(*(llm(f"Quote what is unusual.\\n{piece}", output_type=str | None) for piece in pieces))
print("Found:", *filter(None, quotes))
"""


def test_the_answer_comes_from_a_5_mb_document_within_8000_tokens():
    read = []

    def reply(messages):
        """Knows only what it is sent, and refuses a long request as a provider would."""
        if estimate_tokens(messages) > 8000:
            return ContextOverflowError("The request is over 8,000 tokens.")
        text = messages[-1].text
        if text.startswith("Quote"):
            read.extend(entries := [line for line in text.splitlines() if line.startswith("Watch")])
            return next((f'"{entry}"' for entry in entries if entry.count(".") > 2), "null")
        return code(f"final_answer({text.partition('Found: ')[2]!r})" if "Found: " in text else READING)

    answer = EXAMPLE["main"](ScriptedModel(reply, record=False))
    assert answer.endswith(EXAMPLE["HIDDEN_ENTRY"])
    assert sorted(read) == sorted((log := EXAMPLE["logbook"]()).splitlines())
    assert len(log) >= 5_000_000
