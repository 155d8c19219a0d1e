"""The scorer of benchmarks/task_success. m3_check.py also checks it on real tasks, which are not shipped."""

import runpy
from pathlib import Path

import pytest

scoring = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/task_success/scoring.py"))


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (1050, [1050.0, "$1,050", "Answer: 1050.00"], [1050.5, "10,50", "1050 or 700", -1050, [1050], None]),
        (237.942, ["237.94"], ["237.95", 237, float("nan")]),
        (1, [1.0], [True]),
        (False, [False, "False"], [0, "", None]),
        ("2955701543", [2955701543, "'2955701543'"], ["295570154"]),
        ([1.5, 2], [(1.5, 2.0), "[1.5, 2]", "1.5, 2"], [[2, 1.5], [1.5], [1.5, 2, 3], "[1.5, 2"]),
        ({"A": 2, "C": 1}, ["{'C': 1, 'A': 2}"], [{"A": 2}, {"A": 1, "C": 2}, ["A", "C"]]),
    ],
)
def test_a_bare_answer_counts_as_a_value_or_as_its_text(expected, right, wrong):
    assert [answer for answer in right + wrong if scoring["equals"](answer, expected)] == right


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (28665, ["The total is 28,665.", "28665, in all"], ["28665 of 80", "none", "1\n" * 200 + "28665"]),
        ("192.0.2.7", ["It was 192.0.2.7."], ["192.0.2.71", "192.0.2.7\n" * 50]),
    ],
)
def test_a_free_answer_counts_if_it_is_short(expected, right, wrong):
    assert [answer for answer in right + wrong if scoring["states"](answer, expected)] == right
