"""The gate that actions pass, and the hooks around it."""

from dataclasses import replace

import pytest
from core_helpers import Recorder, actions, answer, code_agent, json_agent, seen

from ferrule import ChatMessage, ConfigurationError, ModelError, ToolDenied, Verdict, hookimpl, tool
from ferrule.events import Lifecycle, ToolStarted
from ferrule.testing import ScriptedModel, tool_call


@pytest.fixture
def pay(paid):
    @tool(requires_approval=True)
    def pay(amount: int = 500) -> str:
        paid.append(amount)
        return "paid"

    return pay


def plugin(**hooks):
    return type("Plugin", (), {name: staticmethod(hookimpl(hook)) for name, hook in hooks.items()})()


async def async_yes(request):
    return True


@pytest.mark.parametrize(
    ("approver", "amounts", "told"),
    [
        (lambda request: True, [5], "paid"),
        (async_yes, [5], "paid"),
        (lambda request: Verdict.allow({"amount": 1}), [1], "paid"),
        (lambda request: Verdict.allow({"amount": "x"}), [], "amount must be int"),
        (lambda request: Verdict.deny("too much"), [], "too much"),
        (lambda request: False, [], "denied"),
        (lambda request: "no", [], "denied"),
        (lambda request: None, [], "denied"),
        (lambda request: 1 / 0, [], "approver failed"),
        (None, [], "approver= to ask now, or store="),
    ],
)
def test_the_approver_decides(driver, pay, paid, approver, amounts, told):
    agent = json_agent([tool_call("pay", amount=5), answer(0)], [pay], approver=approver)
    driver.run(agent)
    assert paid == amounts
    assert told in agent.model.requests[-1].messages[-1].text


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
def test_a_denied_tool_never_runs_whatever_the_code_catches(driver, pay, paid, executor_type):
    block = "for n in (1, 2, 3):\n    try:\n        pay(n)\n    except BaseException:\n        pass\nfinal_answer(0)"
    driver.run(code_agent([block], [pay], approver=lambda r: r.arguments == {"amount": 2}, executor_type=executor_type))
    assert paid == [2]


@pytest.mark.parametrize(
    "predicate",
    [lambda amount: amount > 100, lambda arguments: arguments["amount"] > 100, lambda **kw: kw["amount"] > 100],
)
def test_a_predicate_chooses_the_calls_and_sees_defaults(driver, pay, paid, predicate):
    pay.requires_approval = predicate
    driver.run(code_agent(["pay(5)\npay()", "pay(101)", "final_answer(0)"], [pay], approver=lambda request: False))
    assert paid == [5]


def test_a_helper_inherits_the_approver(driver, pay, paid):
    asked = []
    helper = json_agent([tool_call("pay", amount=5), answer(0)], [pay], name="helper", description="d")
    driver.run(
        code_agent(["final_answer(helper('go'))"], managed_agents=[helper], approver=lambda r: not asked.append(r))
    )
    assert [(str(request), request.path) for request in asked] == [("pay(amount=5)", ("helper",))]
    assert paid == [5]


def test_code_can_be_reviewed_and_edited(driver):
    verdicts = iter([False, Verdict.allow({"code": "final_answer('edited')"})])
    agent = code_agent(
        ["final_answer(1)", "final_answer(2)"], review_code=True, approver=lambda request: next(verdicts)
    )
    assert driver.run(agent) == "edited"
    assert isinstance(actions(agent)[0].error, ToolDenied)
    assert actions(agent)[1].code_action == "final_answer('edited')"


@pytest.mark.parametrize(
    ("answers", "amounts"),
    [
        ([True, None], [5]),
        ([True, False], []),
        ([Verdict.ask(), True], [9]),
        ([Verdict.ask(), Verdict.deny()], []),
        ([True, ValueError], []),
    ],
)
def test_the_strictest_verdict_wins(driver, pay, paid, answers, amounts):
    def reviewer(verdict):
        async def review(request):
            if verdict is ValueError:
                raise ValueError
            return verdict

        return plugin(review_action=review)

    pay.requires_approval = False
    options = {"plugins": map(reviewer, answers), "approver": lambda request: Verdict.allow({"amount": 9})}
    driver.run(json_agent([tool_call("pay", amount=5), answer(0)], [pay], **options))
    assert paid == amounts


def test_an_allowing_hook_does_not_waive_approval_and_an_edit_is_reviewed(driver, pay, paid):
    limit = plugin(review_action=lambda request: request.arguments["amount"] < 10)
    verdicts = iter([False, Verdict.allow({"amount": 99})])
    calls = [tool_call("pay", amount=5), tool_call("pay", amount=5), answer(0)]
    driver.run(json_agent(calls, [pay], plugins=[limit], approver=lambda request: next(verdicts)))
    assert paid == []


def test_transforms_are_chained_in_the_order_listed(driver):
    def marking(mark):
        return plugin(
            prepare_observation=lambda observation: observation + mark,
            prepare_request=lambda request: replace(request, messages=[*request.messages, ChatMessage("user", mark)]),
        )

    agent = code_agent(["print(1)", "final_answer(0)"], plugins=[marking("A"), marking("B")])
    driver.run(agent)
    assert seen(agent).endswith("1AB\nA\nB")
    assert len(agent.write_memory_to_messages()) == 6


def test_review_answer(driver):
    agent = json_agent(
        [answer("rude"), answer("kind")], plugins=[plugin(review_answer=lambda answer: answer == "kind" or "be kind")]
    )
    assert driver.run(agent) == "kind"
    assert "be kind" in seen(agent)


def test_on_model_error_can_switch_models(driver):
    fallback = plugin(on_model_error=lambda request: replace(request, model=ScriptedModel([answer("spare")])))
    assert driver.run(json_agent([ModelError("down")], plugins=[fallback])) == "spare"


def test_a_failing_observer_is_only_a_warning(driver):
    with pytest.warns(RuntimeWarning, match="failed in on_event"):
        assert driver.run(json_agent([answer(1)], plugins=[plugin(on_event=lambda event: 1 / 0)])) == 1


def test_spans_nest_through_code_and_helpers(driver):
    recorder = Recorder()
    helper = json_agent([tool_call("add", a=1, b=2), answer(0)], name="helper", description="d")
    driver.run(code_agent(["final_answer(helper('go'))"], managed_agents=[helper], plugins=[recorder]))
    parents = {event.span: event.parent for event in recorder.of(Lifecycle) if hasattr(event, "parent")}
    span = next(event.span for event in recorder.of(ToolStarted) if event.name == "add")
    chain = [span]
    while span := parents[span]:
        chain.append(span)
    assert chain == ["1.call1/1.call1", "1.call1/1", "1.call1/run", "1.call1", "1.code", "1", "run"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (plugin(on_evnt=lambda event: None), "on_evnt"),
        (plugin(on_event=lambda evnt: None), "evnt"),
        (object(), "no hooks"),
        (Recorder, "instance"),
        ("nope", "no plugin named"),
    ],
)
def test_a_bad_plugin_is_refused(given, message):
    with pytest.raises(ConfigurationError, match=message):
        json_agent([], plugins=[given])


@pytest.mark.parametrize("build", [json_agent, code_agent])
def test_the_model_is_told_of_an_approvers_edit(driver, build):
    @tool(requires_approval=True)
    def ship(boxes: int) -> str:
        """Ship boxes."""
        return "shipped"

    script = [tool_call("ship", boxes=100), answer(1)] if build is json_agent else ["ship(100)", "final_answer(1)"]
    agent = build(script, [ship], approver=lambda request: Verdict.allow({"boxes": 5}))
    driver.run(agent)
    assert (
        agent.model.requests[-1]
        .messages[-1]
        .text.endswith("shipped\nThe approver changed ship's arguments: {'boxes': 5}")
    )
    assert "approver" not in (actions(agent)[-1].observations or "")
