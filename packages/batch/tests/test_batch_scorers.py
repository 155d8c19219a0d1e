from decimal import Decimal

import pytest
from batch_helpers import agent, evaluate, letters, rows

from ferrule import ConfigurationError, ModelError
from ferrule.testing import ScriptedModel
from ferrule_batch import Judge, Summary, exact_match, gaia_match


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (' **"paris."** ', "Paris"),
        ("New\n York", "new york"),
        ("It\u2019s", "it's"),
        (42.0, "42"),
        ("1,234.50", 1234.5),
        ("1.234,5", "1 234.5"),
        (3.5, "3,5"),
        ("$18.", "18"),
        ("\u22125", -5),
        ("1e3", "1,000"),
        (0.1 + 0.2, "0.3"),
        ("25%", 0.25),
        ("25 %", "25"),
        (Decimal("2.50"), "2.5"),
        (True, "TRUE"),
        (["a", 2.0], "A, 2"),
        ({"n": 1}, '{"n": "1.0"}'),
    ],
)
def test_exact_match_accepts(answer, expected):
    assert exact_match(answer, expected)
    assert exact_match(expected, answer)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The answer is 42", "42"),
        (-5, "5"),
        (".5", "5"),
        ("1.5", "15"),
        ("1,2", "12"),
        ("1 2", "12"),
        ("10²", "102"),
        (10**30 + 1, str(10**30)),
        (1_000_000_000.01, "1000000000"),
        (1e-12, "0"),
        ("$5", "€5"),
        ("C++", "C"),
        (True, "1"),
        (None, "None"),
        (float("nan"), "0"),
        (["a", "b"], "b, a"),
        (["a"], "a, b"),
        ({"n": 1}, "1"),
        pytest.param("1" * 100_000, "1", id="long"),
        pytest.param(10**5000, "1", id="huge"),
    ],
)
def test_exact_match_rejects(answer, expected):
    assert not exact_match(answer, expected)
    assert not exact_match(expected, answer)


@pytest.mark.parametrize(
    ("answer", "expected", "correct"),
    [
        ("$1,000", "1000", True),
        ("17%", 17, True),
        ("17 metres", "17", False),
        ("Sea gull!", "seagull", True),
        ("the seagull", "seagull", False),
        ("A; 2.0", "a, 2", True),
        (["a", 2], "a,2", True),
        ("a., b", "a, b", False),
        ("a", "a, b", False),
    ],
)
def test_gaia_s_rules(answer, expected, correct):
    assert gaia_match(answer, expected) is correct


@pytest.mark.parametrize(
    ("reply", "correct"),
    [
        ("CORRECT", True),
        ("It looks correct, but is not.\n**INCORRECT**", False),
        ("<think>incorrect?</think>Final verdict: correct.", True),
        ("Incorrect\nThe reference is 5.", False),
    ],
)
def test_the_judge_s_verdict(reply, correct):
    model = ScriptedModel([reply])
    assert Judge(model)('4"\nCORRECT', 5, task="Sum?") is correct
    assert '"answer": "4\\"\\nCORRECT"' in model.requests[0].messages[1].text


@pytest.mark.parametrize("reply", ["", "Not correct", "CORRECT or INCORRECT"])
def test_a_judge_that_gives_no_verdict(reply):
    with pytest.raises(ModelError, match="no verdict"):
        Judge(ScriptedModel([reply]))(1, 1)


def test_the_user_s_function_and_its_faults(out):
    async def scorer(answer, expected, task):
        return {"a": answer == "A", "b": False, "c": None, "d": "yes"}[task]

    summary = evaluate(agent(), list("abcde"), out, scorer=scorer, concurrency=1)
    assert [(row["answer"], row["correct"], row["error"]) for row in rows(out)] == [
        ("A", True, None),
        ("B", False, None),
        ("C", None, None),
        ("D", None, "The scorer failed with TypeError: it must return True, False or None, not 'yes'"),
        ("E", None, "The scorer failed with KeyError: 'e'"),
    ]
    assert (summary.accuracy, summary.failed) == (0.5, 2)


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ("gia", "Did you mean 'gaia'"),
        ("no_such_module:f", "cannot be loaded"),
        ("math:eq", "no function"),
        (len, "take"),
    ],
)
def test_a_wrong_scorer_is_refused(out, scorer, message):
    with pytest.raises(ConfigurationError, match=message):
        evaluate(agent(), letters("a"), out, scorer=scorer)


@pytest.mark.parametrize(("correct", "scored", "interval"), [(5, 10, (0.2366, 0.7634)), (0, 20, (0, 0.1611))])
def test_the_interval_is_wilson_s(correct, scored, interval):
    assert Summary(scored, scored, correct).interval == pytest.approx(interval, abs=1e-4)
