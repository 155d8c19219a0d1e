import asyncio
import itertools
import re
import threading
from dataclasses import dataclass
from enum import Enum

import pytest
from teams_helpers import WAIT, Counted, agent, answer, task_of

from ferrule import AgentMaxStepsError, CodeAgent, ConfigurationError, ModelError, ToolCallingAgent, Verdict
from ferrule.testing import ScriptedModel, code
from ferrule_teams import Failure, FanOut, MemberError, Pipeline, Repeat, Router


@dataclass
class Score:
    points: int


def test_a_pipeline_passes_results_through_agents_functions_and_teams(driver):
    async def exclaim(text):
        await asyncio.sleep(0)
        return text + "!"

    first, last = agent("first", answer("one two")), agent("last", answer("end"))
    assert driver.run(Pipeline([first, Pipeline([str.upper, exclaim]), last]), "start") == "end"
    assert (task_of(first), task_of(last)) == ("start", "ONE TWO!")


def test_a_value_that_is_not_text_reaches_code_as_a_variable(driver):
    adder = CodeAgent([], ScriptedModel([code("final_answer(sum(task_input) + offset)")]))
    with Pipeline([lambda _: [1, 2, 3], Pipeline([adder])]) as team:
        assert driver.run(team, additional_args={"offset": 10}) == 16
    assert task_of(adder).startswith("[1, 2, 3]")


def test_an_image_is_shown_to_the_next_agent():
    from PIL import Image

    viewer = agent("viewer", answer("red"))
    Pipeline([lambda _: Image.new("RGB", (2, 3)), Pipeline([viewer])]).run("draw")
    assert [part["image"].size for part in viewer.model.requests[0].messages[1].parts[1:]] == [(2, 3)]


def test_a_function_gets_the_keywords_that_it_names():
    team = Pipeline([lambda task: task.upper(), lambda text, task, tone: (text, task, tone)])
    assert team.run("hi", additional_args={"tone": "dry", "unused": 1}) == ("HI", "hi", "dry")


def test_only_the_last_member_is_asked_for_the_output_type(driver):
    first, last = agent("first", answer("x")), agent("last", answer("prose"), answer({"points": 3}))
    assert driver.run(Pipeline([first, last]), output_type=Score) == Score(3)
    assert "points" in task_of(last)
    assert "points" not in task_of(first)


def test_a_failing_function_is_named_and_stops_the_pipeline(driver):
    def parse(text):
        raise ValueError("no date")

    later = Counted(None)
    with pytest.raises(MemberError, match="parse failed with ValueError: no date") as caught:
        driver.run(Pipeline([parse, later]))
    assert isinstance(caught.value.__cause__, ValueError)
    assert later.inputs == []


def test_a_member_that_ran_out_of_steps_shows_in_the_state():
    result = Pipeline([agent("slow", "a guess", max_steps=0), str.upper]).run("task", return_full_result=True)
    assert (result.output, result.state) == ("A GUESS", "max_steps_error")


def test_an_agent_s_own_run_method_is_used():
    class Shouting(ToolCallingAgent):
        def run(self, task, **options):
            return super().run(task, **options).upper()

    assert Pipeline([Shouting([], ScriptedModel([answer("quiet")]))]).run("task") == "QUIET"


def test_branches_run_at_once_up_to_the_limit_and_keep_their_order(driver):
    together, running, counts = threading.Barrier(3, timeout=WAIT), set(), []

    def square(number):
        running.add(number)
        counts.append(len(running))
        together.wait()
        running.remove(number)
        return number**2

    assert driver.run(FanOut(member=square, limit=3), list(range(9))) == [number**2 for number in range(9)]
    assert max(counts) == 3


def test_an_agent_merges_labelled_results(driver):
    editor = agent("editor", answer("both"))
    team = FanOut([agent("pro", answer("cheap")), agent("con", ModelError("down"))], merge=editor)
    assert driver.run(team, "Buy it?") == "both"
    assert "Buy it?\n\nResult 1 (pro):\ncheap\n\nResult 2 (con):\n(no result: down)" in task_of(editor)


def test_a_failed_branch_leaves_the_other_results(driver):
    def invert(number):
        return 1 / number

    expected = [1, Failure("invert", "invert failed with ZeroDivisionError: division by zero"), 0.5]
    assert driver.run(FanOut(member=invert), [1, 0, 2]) == expected
    assert driver.run(FanOut(member=invert, merge=lambda results: sum(filter(None, results))), [1, 0, 2]) == 1.5
    for team in (FanOut(member=invert, on_error="raise", limit=1), FanOut(member=invert, merge=sum)):
        with pytest.raises(MemberError) as caught:
            driver.run(team, [1, 0, 2])
        assert caught.value.results == expected
    with pytest.raises(MemberError, match="2 of 2 branches failed"):
        driver.run(FanOut(member=invert), [0, 0])


@pytest.mark.parametrize(
    "given",
    [
        "a\nb",
        "\r\n a \r\n\r\nb\r\n",
        "- a\n* b",
        "Questions:\n1. a\n2) b",
        '["a", "b"]',
        '```json\n["a",\n "b"]\n```',
        ("a", "b"),
        {"b", "a"},
    ],
)
def test_items_come_from_a_list_in_any_usual_form(given):
    assert Pipeline([lambda _: given, FanOut(member=str.upper)]).run("task") == ["A", "B"]


def test_a_fan_out_over_nothing_or_over_too_much():
    assert FanOut(member=str, merge=len).run([]) == 0
    with pytest.raises(MemberError, match="at most 100,000 items"):
        FanOut(member=str).run(itertools.count())
    with pytest.raises(MemberError, match=r"needs a list.*not dict"):
        FanOut(member=str).run({"a": 1})


ROUTES = {label: (lambda _, label=label: label) for label in ("billing", "tech", "tech_urgent", "C++", "C#")}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("billing", "billing"),
        (" **Billing**.\n", "billing"),
        ('{"route": "tech"}', "tech"),
        ("I would pick tech_urgent.", "tech_urgent"),
        ("<think>billing?</think>tech", "tech"),
        ("c++", "C++"),
        ("billing or tech", "default"),
        ("None: it is not about billing.", "default"),
        ("technique", "default"),
        ("", "default"),
    ],
)
def test_a_model_chooses_the_route(reply, expected):
    assert Router(ROUTES, model=ScriptedModel([reply]), default=lambda _: "default").run("task") == expected


def test_the_model_is_told_the_routes_and_only_the_chosen_one_runs(driver):
    billing = agent("billing", answer("paid"), description="Invoices.")
    tech, model = agent("tech", description="Errors."), ScriptedModel(["billing"])
    result = driver.run(Router([billing, tech], model=model), "My invoice", return_full_result=True)
    assert (result.output, result.token_usage.total_tokens, task_of(billing)) == ("paid", 30, "My invoice")
    assert "- billing: Invoices.\n- tech: Errors." in model.requests[0].messages[0].text
    assert tech.model.requests == []


def test_a_rule_decides_first(driver):
    model = ScriptedModel(["tech"])
    team = Router(ROUTES, rule=lambda text: "billing" if "$" in text else None, model=model)
    assert [driver.run(team, "$5"), len(model.requests), driver.run(team, "bug")] == ["billing", 0, "tech"]


def test_labels_need_not_be_text():
    Size = Enum("Size", {"LARGE": "large"})
    team = Router({True: lambda _: "yes", Size.LARGE: lambda _: "big"}, rule=lambda value: value, default=True)
    assert [team.run(True), team.run(Size.LARGE), team.run("not large")] == ["yes", "big", "yes"]


def test_no_route_and_no_default_is_an_error():
    with pytest.raises(MemberError, match=r"'sales' is none of the routes \(billing, .*default="):
        Router(ROUTES, rule=lambda _: "sales").run("task")


def test_a_writer_hears_the_critic(driver):
    writer = agent("writer", answer("draft 1"), answer("draft 2"))
    critic = agent("critic", answer("Name the {price}."), answer("Approved."))
    assert driver.run(Repeat(writer, critic), "Write an ad") == "draft 2"
    assert re.search(r"(?s)^Write an ad.*draft 1.*Name the \{price\}\.", task_of(writer))
    assert re.search(r"(?s)APPROVED.*Write an ad.*draft 2", task_of(critic))


@pytest.mark.parametrize(
    ("verdict", "accepted"),
    [
        *((text, True) for text in ("APPROVED", "**Approved.** Well done", "approved\nGood", True)),
        *((text, False) for text in ("Not approved", "Approved, but shorten it", "True facts are missing", {"ok": 0})),
    ],
)
def test_only_a_plain_approval_from_an_agent_accepts(verdict, accepted):
    result = Repeat(str, agent("critic", answer(verdict)), limit=1).run("task", return_full_result=True)
    assert (result.state == "success") is accepted


def test_a_function_is_given_its_last_attempt_and_the_feedback(driver):
    heard = []

    def double(start, previous, feedback):
        heard.append(feedback)
        return (previous or start) * 2

    check = Counted("approved", False, Verdict.deny("more"), re.match("a", "a"))
    assert driver.run(Repeat(double, check, limit=9), 1) == 16
    assert heard == [None, "approved", "It did not pass the check.", "more"]


def test_teams_as_the_member_and_the_check_of_a_repeat():
    member, check = Counted("one", "two"), Counted("longer", True)
    assert Repeat(Pipeline([member]), Pipeline([check])).run("task") == "two"
    assert check.inputs == ["one", "two"]
    assert member.inputs[1].endswith("Feedback:\nlonger")


def test_the_limit_of_attempts(driver):
    member = Counted(1, 2, 3)
    result = driver.run(Repeat(member, lambda _: "no", limit=2), return_full_result=True)
    assert (result.output, result.state, len(member.inputs)) == (2, "max_steps_error", 2)
    with pytest.raises(AgentMaxStepsError, match=r"None of 3 attempts.*too small"):
        driver.run(Repeat(member, lambda _: "too small", on_limit="raise"))
    with pytest.raises(MemberError, match="return True, False or feedback"):
        driver.run(Repeat(member, lambda _: ["a fault"]))


def nested(depth):
    return str.upper if depth == 0 else Pipeline([nested(depth - 1)], verbosity_level=-1)


def test_the_deepest_team_runs(driver):
    assert driver.run(nested(20), "deep") == "DEEP"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nested(21), "at most 20 deep"),
        (lambda: Pipeline([]), "at least one member"),
        (lambda: Pipeline(str.upper), "as a list"),
        (lambda: Pipeline(["writer"]), "an agent, a team or a function, not str"),
        (lambda: Pipeline([CodeAgent]), "pass an instance"),
        (lambda: Pipeline([lambda: 1]), "takes no argument"),
        (lambda: Pipeline([str], managed_agents=[agent("a")]), "not managed_agents"),
        (lambda: FanOut(), "list of members"),
        (lambda: FanOut(str.upper), "member="),
        (lambda: FanOut([str], limit=0), "limit must be"),
        (lambda: FanOut([str], on_error="ignore"), '"keep" or "raise"'),
        (lambda: Router(ROUTES), "model= or rule="),
        (lambda: Router({}, rule=str), "at least one route"),
        (lambda: Router({"a": str, "A": str}, rule=str), "Two routes"),
        (lambda: Router([lambda _: 1, lambda _: 2], rule=str), "Two routes"),
        (lambda: Router(ROUTES, rule=str, default="sales"), "one of billing"),
        (lambda: Router(ROUTES, model=3), "must be a Model"),
        (lambda: Repeat(str, None), "until must be"),
        (lambda: Repeat(str, bool, limit=1.5), "limit must be"),
    ],
)
def test_a_wrong_team_is_refused_when_it_is_built(build, message):
    with pytest.raises(ConfigurationError, match=message):
        build()
