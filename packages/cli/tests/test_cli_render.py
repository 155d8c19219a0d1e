import dataclasses
import datetime
import decimal
import io
import json
import random
import re

import pytest
from rich.console import Console

from ferrule import AgentLogger, CodeAgent
from ferrule.events import CodePrinted
from ferrule.memory import ActionStep
from ferrule.testing import ScriptedModel, code
from ferrule.usage import Timing
from ferrule_cli import RichRenderer
from ferrule_cli._answers import as_text, print_json

STYLES = re.compile(r"\x1b\[[\d;]*m")


def terminal():
    return Console(file=io.StringIO(), force_terminal=True, color_system="standard", no_color=False, width=40)


def test_an_agent_draws_highlighted_code_on_a_given_console():
    console = terminal()
    line = "final_answer(len('a line that is longer than the terminal is wide'))"
    with CodeAgent(model=ScriptedModel([code(f"import math\n{line}")]), logger=AgentLogger(console=console)) as agent:
        agent.run("Count")
    drawn = console.file.getvalue()
    assert re.search(r"\x1b\[9\d[\d;]*mimport\x1b", drawn)
    assert f"import math\n{line}\n" in STYLES.sub("", drawn)
    assert "Answer: 47" in STYLES.sub("", drawn)


@pytest.mark.parametrize("kind", ["task", "markdown", "code", "text", "note", "error", "answer", "delta"])
def test_no_text_is_read_as_markup_or_reaches_the_terminal_as_a_code(kind):
    pieces = {
        "\x1b]0;x\x07": r"\x1b]0;x\x07",
        "\x1b[2J": r"\x1b[2J",
        "\x9b": r"\x9b",
        "\u202e": r"\u202e",
        "\b": r"\x08",
    }
    pieces |= {text: text for text in ("[bold]", "[/]", "[link=http://x]", ":smile:", "**a**", "[a](b)", "\\", "é")}
    generator = random.Random(7)
    for _ in range(20):
        chosen = generator.choices(list(pieces), k=8)
        RichRenderer(console := terminal()).write(kind, "".join(chosen))
        assert STYLES.sub("", console.file.getvalue()).strip() == "".join(pieces[each] for each in chosen)


def test_tables_and_arrays_are_printed_whole(capsys):
    import numpy
    import pandas

    table = pandas.DataFrame({"n": range(500)})
    assert len(as_text(table).splitlines()) == 501
    assert as_text(numpy.arange(2000)) == str(list(range(2000)))
    print_json([table.head(2), table.n.head(1), numpy.array([1.5, numpy.inf]), table.n.sum()])
    frame = {"index": [0, 1], "columns": ["n"], "data": [[0], [1]]}
    assert json.loads(capsys.readouterr().out) == [frame, {"0": 0}, [1.5, None], 124750]


def test_other_values_as_json(capsys):
    from PIL import Image

    point = dataclasses.make_dataclass("Point", ["x"])
    print_json([point((1, 2)), datetime.date(2024, 1, 2), decimal.Decimal("1.10"), "é\x7f", Image.new("L", (3, 2))])
    text = capsys.readouterr().out
    *plain, path = json.loads(text)
    assert plain == [{"x": [1, 2]}, "2024-01-02", "1.10", "é\x7f"]
    assert text.isascii()
    assert text.strip().isprintable()
    with Image.open(path) as saved:
        assert saved.size == (3, 2)


@pytest.mark.parametrize(
    ("printed", "observations", "shown"),
    [
        (["a\n", "b\n"], "a\nb\nc\nLast value: 1", "Output: a\nb\nc\nLast value: 1\n"),
        (["a\n", "a\n"], "a\na\na", "Output: a\na\na\n"),
        (["a\n"], "a", "Output: a\n"),
        (["x" * 300, "y" * 300], f"x[... cut ...]{'y' * 250}\nz", f"Output: {'x' * 300}\n{'y' * 300}\nz\n"),
    ],
)
def test_prints_that_were_shown_live_are_not_shown_again(capsys, printed, observations, shown):
    logger, step = AgentLogger(), ActionStep(1, Timing(0, 0), observations=observations)
    for event in (*map(CodePrinted, printed), step):
        logger.on_event(event)
    assert capsys.readouterr().err == f"{shown}Step 1 took 0.00 s\n"
    logger.on_event(step)
    assert observations in capsys.readouterr().err
