"""Each example, run for real with a scripted model."""

import asyncio
import csv
import runpy
from collections import Counter
from pathlib import Path

import pytest

from ferrule.testing import ScriptedModel, code, tool_call

EXAMPLES = Path(__file__).parent.parent / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]


def top(column, by):
    totals = Counter()
    for row in csv.DictReader((EXAMPLES / "sales.csv").read_text().splitlines()):
        totals[row[by]] += int(row[column])
    return totals.most_common(1)[0]


def last_seen(model):
    return model.requests[-1].messages[-1].text


def test_data_analysis():
    block = "t = sales.groupby('region').revenue.sum()\nfinal_answer({'region': t.idxmax(), 'revenue': t.max()})"
    best = example("data_analysis")(ScriptedModel(code(block)))
    assert (best.region, best.revenue) == top("revenue", by="region")


def test_text_to_sql_answers_and_cannot_change_the_database():
    select = "SELECT product FROM sales GROUP BY product ORDER BY sum(units) DESC"
    model = ScriptedModel([code("query('DELETE FROM sales')"), code(f"final_answer(query({select!r})[0][0])")])
    assert example("text_to_sql")(model) == top("units", by="product")[0]
    assert "not authorized" in last_seen(model)


@pytest.mark.parametrize(
    ("keywords", "expected"), [('models "kept" XDG_CACHE_HOME (', "[local-models.md]"), ("?", "Nothing matches")]
)
def test_retrieval(keywords, expected):
    model = ScriptedModel([tool_call("search_manual", keywords=keywords), tool_call("final_answer", answer="there")])
    assert example("retrieval")(model) == "there"
    assert expected in last_seen(model)


def test_manager():
    def pass_on(messages):
        return tool_call("final_answer", answer=messages[-1].text)

    block = "final_answer(warehouse('What is sold out?') + purchasing('When can blankets come?'))"
    replies = [code(block), tool_call("stock_levels"), pass_on, tool_call("delivery_days", product="blanket"), pass_on]
    answer = example("manager")(ScriptedModel(replies))
    assert "'blanket': 0" in answer
    assert answer.endswith("purchasing answered:\n14")


@pytest.mark.parametrize(("typed", "followed"), [("", "Count months."), ("Use datetime.", "Use datetime.")])
def test_plan_review_goes_on_with_the_accepted_plan(monkeypatch, typed, followed):
    monkeypatch.setattr("builtins.input", lambda prompt: typed)
    model = ScriptedModel(["Count months.", code("final_answer(184)")])
    assert example("plan_review")(model) == 184
    assert [message.text for message in model.requests[-1].messages if message.role == "assistant"] == [followed]


def test_plan_review_runs_nothing_after_a_no(monkeypatch):
    typed = iter(["no", ""])
    monkeypatch.setattr("builtins.input", lambda prompt: next(typed))
    model = ScriptedModel(["Count months."])
    assert example("plan_review")(model) is None
    assert len(model.requests) == 1


def test_concurrent_runs():
    model = ScriptedModel(lambda messages: code(f"final_answer(200 * euro_rate({messages[-1].text[-4:-1]!r}))"))
    assert asyncio.run(example("concurrent_runs")(model)) == pytest.approx([188, 170, 2240])
