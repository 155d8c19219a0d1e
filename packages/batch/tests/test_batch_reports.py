import csv
from html.parser import HTMLParser

import pytest
from batch_helpers import agent, evaluate, letters

from ferrule import ConfigurationError
from ferrule_batch import compare, write_csv, write_html


@pytest.fixture
def pair(tmp_path):
    first, second = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    evaluate(agent(lambda task: "?" if task == "a" else task), letters("abcdefghijkl"), first)
    evaluate(agent(lambda task: task if task in "ak" else "?", max_steps=3), letters("kjihgfedcba"), second)
    return first, second


def test_a_comparison_pairs_the_tasks(pair):
    comparison = compare(*pair)
    assert (comparison.wins, comparison.unpaired) == ((9, 1), (1, 0))
    assert [summary.correct for summary in comparison.summaries] == [10, 2]
    assert comparison.p_value == pytest.approx(2 * 11 / 1024)
    assert ": a\n  expected  A\n  A wrong   ?\n  B right   a" in str(comparison)
    assert "A is better (p = 0.021)" in str(comparison)
    assert compare(pair[0], pair[0]).p_value == 1


def test_files_of_different_tasks_are_refused(pair, out):
    evaluate(agent(), letters("z"), out)
    with pytest.raises(ConfigurationError, match="no task in common"):
        compare(pair[0], out)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_both_reports_show_two_agents_task_by_task(pair, tmp_path):
    write_html(tmp_path / "report.html", *pair)
    page = Page(tmp_path / "report.html")
    marks = [found["class"] for tag, found in page.tags if tag == "td" and found.get("class") in ("right", "wrong")]
    assert marks == ["wrong", "right", *["right", "wrong"] * 9, "right", "right"]
    assert {"max_steps", "20", "3"} <= set(page.texts)
    write_csv(tmp_path / "report.csv", *pair)
    first = next(csv.DictReader((tmp_path / "report.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [first[name] for name in ("task", "answer_a", "correct_a", "answer_b")] == ["a", "?", "false", "a"]


def test_text_stays_text_in_the_page_and_the_terminal(out, tmp_path):
    hostile = '"></td><script src=x></script><img src=x onerror=alert(1)>{{7*7}}'
    tasks = [{"id": hostile, "task": hostile, "expected": hostile}, {"task": "fail", "expected": "\x1b[2J"}]

    def solve(task):
        if task == "fail":
            raise ValueError(f"{hostile}\x1b[2J\ud800")
        return task

    evaluate(agent(solve, instructions=hostile), tasks, out)
    write_html(tmp_path / "report.html", out)
    page = Page(tmp_path / "report.html")
    assert page.texts.count(hostile) == 5
    assert not [tag for tag, found in page.tags if tag in ("script", "img", "link") or {"src", "href"} & found.keys()]
    evaluate(agent(lambda _: "\x1b[2J"), tasks, other := tmp_path / "other.jsonl")
    shown = str(compare(out, other))
    assert "\\x1b[2J" in shown
    assert "\x1b" not in shown


def test_no_cell_is_a_formula(out, tmp_path):
    formulas = ["=1+1", "+A1", "-2+A1", "@SUM(A1)", " =1", "\t=1"]
    answers = [*formulas, -2.5, "a=b"]
    evaluate(agent(lambda task: answers[int(task)]), list("01234567"), out)
    write_csv(tmp_path / "report.csv", out)
    with (tmp_path / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["answer"] for row in csv.DictReader(file)] == [*(f"'{each}" for each in formulas), "-2.5", "a=b"]


@pytest.mark.parametrize("write", [write_html, write_csv])
def test_a_report_cannot_replace_its_results(pair, write):
    with pytest.raises(ConfigurationError, match="would destroy"):
        write(pair[1], *pair)
