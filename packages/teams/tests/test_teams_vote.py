import itertools
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import pandas as pd
import pytest
from teams_helpers import Counted, agent, answer

from ferrule import ConfigurationError, Model, RunPaused, StoreError, ToolCallingAgent, tool
from ferrule.testing import tool_call
from ferrule_teams import MemberError, Vote


@dataclass
class Score:
    points: int


def agree(one, other):
    """The first sample answers None, and wins the tie unless the other two agree."""
    return Vote(Counted(None, one, other), 3, limit=1, verbosity_level=-1).run("task") is not None


def test_the_most_common_answer_wins_and_every_sample_is_paid_for(driver):
    member = agent("solver", *map(answer, [7, "12", 9, 12.0, 12]))
    result = driver.run(Vote(member, limit=1), return_full_result=True)
    assert (result.output, result.state, result.token_usage.input_tokens) == ("12", "success", 50)
    assert [len(request.messages) for request in member.model.requests] == [2] * 5


@pytest.mark.parametrize("samples", [1, 2, 4, 5])
def test_stopping_early_never_changes_the_winner_and_wastes_no_sample(samples):
    def is_settled(votes):
        first, second, *_ = sorted([0, 0, *Counter(votes).values()], reverse=True)
        return first > second + samples - len(votes) or len(votes) == samples

    for votes in itertools.product("abc", repeat=samples):
        member = Counted(*votes)
        assert Vote(member, samples, limit=1, verbosity_level=-1).run("task") == Counter(votes).most_common(1)[0][0]
        assert len(member.inputs) == next(n for n in range(1, samples + 1) if is_settled(votes[:n]))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (3, "3.00"),
        (0.1 + 0.2, Decimal("0.3")),
        (2.9999999999999996, 3),
        (Fraction(1, 2), "0.5"),
        ("1,200", 1200),
        (" New  York.\n", "new york"),
        (True, "True"),
        ([1, "A"], (1.0, "a")),
        ({"a": 1, "b": 2}, {"b": 2.0, "a": 1}),
        (Score(3), {"points": 3}),
        (pd.Series([1, 2]).to_numpy(), [1, 2]),
        (pd.DataFrame({"a": range(99)}), pd.DataFrame({"a": range(99)})),
        (float("inf"), Decimal("inf")),
    ],
)
def test_answers_that_agree(one, other):
    assert agree(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (10**20, 10**20 + 1),
        (str(10**20), str(10**20 + 1)),
        (1e-15, 2e-15),
        (True, 1),
        ("007", 7),
        ("1,2", 12),
        ([1, 2], [2, 1]),
        (pd.DataFrame({"a": range(99)}), pd.DataFrame({"a": range(99)}).replace(50, 0)),
        (float("nan"), 1),
    ],
)
def test_answers_that_differ(one, other):
    assert not agree(one, other)


def test_a_key_says_what_is_compared():
    member = Counted("no: a", "yes: b", "yes: c")
    assert Vote(member, 3, key=lambda text: text.partition(":")[0], limit=1).run("task") == "yes: b"


def test_a_failed_sample_abstains_unless_nothing_has_answered(driver):
    assert driver.run(Vote(Counted(ValueError("x"), 1, 2, OSError("y"), 2), limit=1)) == 2
    broken = Counted(ValueError("no date"))
    with pytest.raises(MemberError, match=r"3 of 3 branches failed.*no date"):
        driver.run(Vote(broken, limit=1))
    assert len(broken.inputs) == 3


def test_the_state_is_that_of_the_winner_and_a_tie_goes_to_a_finished_sample():
    def vote(*replies):
        result = Vote(agent("solver", *replies, max_steps=1), 2, limit=1).run("task", return_full_result=True)
        return result.output, result.state

    assert vote("stuck", "guess", answer("found")) == ("found", "success")
    assert vote("stuck", "guess", "stuck", "guess") == ("guess", "max_steps_error")


def test_a_resumed_vote_keeps_its_samples_and_their_type(driver, store):
    @tool(requires_approval=True)
    def look() -> str:
        """Look."""
        return "seen"

    def team(*replies, samples=3):
        return Vote(agent("solver", *replies, tools=[look]), samples, limit=1, store=store)

    with pytest.raises(RunPaused):
        driver.run(team(answer({"points": 1}), answer({"points": 2}), tool_call("look")), run_id="r", output_type=Score)
    with pytest.raises(StoreError, match="the number of samples"):
        driver.resume(team(samples=5), "r", approve=True)
    assert driver.resume(team(answer({"points": 2})), "r", approve=True) == Score(2)


@pytest.mark.parametrize(
    ("member", "options", "message"),
    [
        (str, {"samples": 0}, "samples must be an integer"),
        (str, {"samples": 101}, "at most 100 samples"),
        (str, {"key": "points"}, "key must be a function"),
        ([str, repr], {}, "must be an agent, a team or a function"),
        (ToolCallingAgent([], Model(temperature=0)), {}, "temperature=0.7"),
    ],
)
def test_bad_arguments(member, options, message):
    with pytest.raises(ConfigurationError, match=message):
        Vote(member, **options)
