"""How the script reads names and dates. What it finds depends on the day, so no test runs it on the repository."""

import runpy
from datetime import date
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "check_models.py"))
DATES = {
    "gpt-1": date(2030, 1, 1),
    "gpt-1.5": date(2030, 9, 1),
    "gpt-2": date(2040, 1, 1),
    "claude-old-1": date(2030, 1, 1),
    "claude-new-2": None,
    "together_ai/Org/Open": date(2030, 1, 1),
}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Write it as NAME:ID, such as openai:gpt-1.", ["gpt-1 was shut down on 2030-01-01"]),
        ('OpenAIModel("gpt-1.5"), or gpt-2', ["gpt-1.5 will be shut down on 2030-09-01"]),
        ("litellm:anthropic/claude-old-1 or claude-new-2", ["anthropic/claude-old-1 was shut down on 2030-01-01"]),
        ('Model("Org/Open", provider="together")', ["Org/Open was shut down on 2030-01-01"]),
        ('from_pretrained("Org/Open")', []),
        ("anthropic:claude-gone-0", ["claude-gone-0 is on no list"]),
    ],
)
def test_findings(line, expected):
    assert list(SCRIPT["findings"](line, DATES, date(2030, 6, 1))) == expected


def test_openais_dates_are_read_across_lines():
    source = '- "a", "b",\n  "c": Announced shutdown\n  date: 2030-01-02. See.\n- "d": Not a supported model ID.'
    assert SCRIPT["announced"](source) == dict.fromkeys("abc", date(2030, 1, 2))
    with pytest.raises(SystemExit, match="in a new way"):
        SCRIPT["announced"]("Deprecated: a")
