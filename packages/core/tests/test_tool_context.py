"""What a tool can do within its run, and the limits on its time."""

import asyncio
import threading
from contextlib import suppress

import pytest
from core_helpers import WAIT, actions, answer, json_agent

from ferrule import Budget, BudgetExceeded, ChatMessage, ConfigurationError, RunPaused, TokenUsage, tool
from ferrule.models import ModelRequest
from ferrule.runs import ask_model, ask_user
from ferrule.testing import ScriptedModel, tool_call

REQUEST = ModelRequest(ScriptedModel(lambda _: "short", usage=TokenUsage(100, 0)), [ChatMessage("user", "long")])


@tool
def summarize() -> str:
    """Ask twice, whatever happens."""
    with suppress(Exception):
        return ask_model(REQUEST).text + ask_model(REQUEST).text
    return "swallowed"


def test_a_tool_s_requests_count(driver):
    agent = json_agent([tool_call("summarize"), answer(1)], [summarize])
    result = driver.run(agent, return_full_result=True)
    assert actions(agent)[0].observations == "shortshort"
    assert result.token_usage.input_tokens == agent.monitor.total_input_token_count == 220


def test_a_tool_cannot_swallow_the_end_of_the_budget(driver):
    agent = json_agent([tool_call("summarize")], [summarize], budget=Budget(tokens=50))
    with pytest.raises(BudgetExceeded):
        driver.run(agent)
    assert actions(agent)[0].observations is None


def test_outside_a_run_the_error_says_where_it_works():
    with pytest.raises(ConfigurationError, match="only in a tool"):
        ask_model(REQUEST)


def test_a_tool_s_questions_pause_the_run_and_its_requests_are_not_repeated(tmp_path):
    model = ScriptedModel(["Oslo?"])

    @tool
    def book() -> str:
        """Book a trip."""
        return ask_user(ask_model(ModelRequest(model, [ChatMessage("user", "?")])).text) + ask_user("When?")

    agent = json_agent([tool_call("book"), answer(1)], [book], store=f"sqlite:///{tmp_path}/runs.db")
    with pytest.raises(RunPaused, match="Oslo"):
        agent.run("task", run_id="r")
    with pytest.raises(RunPaused, match="When"):
        agent.resume("r", answer="Yes. ")
    agent.resume("r", answer="May.")
    assert actions(agent)[0].observations == "Yes. May."


@pytest.mark.parametrize("is_async", [False, True])
def test_call_timeout_bounds_a_call(driver, is_async):
    release = threading.Event()

    def hang() -> None:
        """Wait."""
        release.wait(WAIT)

    async def ahang() -> None:
        """Wait."""
        await asyncio.sleep(WAIT)

    agent = json_agent(
        [tool_call("hang"), answer(1)], [tool(name="hang", call_timeout=0.05)(ahang if is_async else hang)]
    )
    assert driver.run(agent) == 1
    release.set()
    assert "did not finish within 0.05 seconds, and may still take effect" in str(actions(agent)[0].error)


def test_a_budget_of_seconds_ends_an_async_run_whose_sync_tool_hangs():
    release, returned = threading.Event(), []

    @tool
    def hang() -> None:
        """Wait."""
        returned.append(release.wait(WAIT))

    with pytest.raises(BudgetExceeded):
        asyncio.run(json_agent([tool_call("hang")], [hang], budget=Budget(seconds=0.5)).arun("task"))
    assert not returned
    release.set()
