"""The examples of the two guides, run for real with a scripted model."""

import csv
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from ferrule.testing import ScriptedModel, code, tool_call

EXAMPLES = Path(__file__).parent.parent / "examples"

LOOK = "import pandas as pd\nprint(pd.read_excel('sales.xlsx', header=None).to_string())"
CLEAN = """
sales = pd.read_excel("sales.xlsx", header=2).dropna(subset="Region")
sales["Region"] = sales.Region.str.strip().str.lower()
sales["Revenue"] = sales.Revenue.astype(str).str.removeprefix("€").astype(float)
totals = sales.groupby("Region").Revenue.sum()
totals.plot.bar().figure.savefig("revenue.png")
"""
REPORT = """
import docx
document = docx.Document()
document.add_paragraph(f"The total is {totals.sum():.0f}.")
document.add_picture("revenue.png")
document.save("report.docx")
final_answer({"revenue_by_region": totals.to_dict(), "document": "report.docx"})
"""


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]


def seen(model, request):
    return model.requests[request].messages[-1].text


@pytest.mark.needs("openpyxl and python-docx")
def test_from_a_messy_workbook_to_a_chart_and_a_report(tmp_path):
    import docx
    from PIL import Image

    expected = Counter()
    for row in csv.DictReader((EXAMPLES / "sales.csv").read_text().splitlines()):
        expected[row["region"]] += int(row["revenue"])
    model = ScriptedModel([code(LOOK), code(CLEAN), code(REPORT)])

    report = example("workbook_report")(model, tmp_path)

    assert "€ 135" in seen(model, 1)
    assert report.revenue_by_region == expected
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.docx", "revenue.png"]
    assert report.document.read_bytes() == (tmp_path / "report.docx").read_bytes()
    document = docx.Document(tmp_path / "report.docx")
    assert (document.paragraphs[0].text, len(document.inline_shapes)) == (f"The total is {expected.total()}.", 1)
    with Image.open(tmp_path / "revenue.png") as chart:
        assert chart.size == (640, 480)


@pytest.mark.parametrize(("typed", "outcome"), [("y", "2 passed"), ("", "1 failed, 1 passed")])
def test_from_a_failing_test_to_an_applied_diff(tmp_path, monkeypatch, capsys, typed, outcome):
    project = shutil.copytree(EXAMPLES / "shipping", tmp_path / "shipping")
    monkeypatch.setattr("builtins.input", lambda prompt: typed)
    model = ScriptedModel(
        [
            tool_call("run_shell", command="pytest -q"),
            tool_call("read_file", path="shipping.py"),
            tool_call("edit_file", path="shipping.py", old="grams // 1000", new="(grams + 999) // 1000"),
            tool_call("run_shell", command="pytest -q"),
            tool_call("final_answer", answer="The weight was rounded down."),
        ]
    )

    example("failing_test")(model, project)

    assert "Money is a whole number of cents" in model.requests[0].messages[0].text
    assert "assert 730 == 850" in seen(model, 1)
    assert "2 passed" in seen(model, 4)
    printed = capsys.readouterr().out
    assert printed.count("diff --git") == 1
    assert "\n+    return BASE_CENTS + (grams + 999) // 1000" in printed
    assert outcome in subprocess.run([sys.executable, "-m", "pytest"], cwd=project, capture_output=True).stdout.decode()
