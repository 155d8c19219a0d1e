"""What a code agent's model is told: before it begins, and along with an error."""

import pytest
from core_helpers import Recorder, code_agent, json_agent, plugin, seen

from ferrule import Notice, tool
from ferrule.context import estimate_tokens
from ferrule.testing import tool_call


@tool
def delete_account(user: str) -> dict:
    """Delete an account for good."""
    if not user:
        raise KeyError("user")
    return {"was": "never printed"}


def first_error(driver, block):
    with code_agent([block, "final_answer(0)"], [delete_account]) as agent:
        driver.run(agent, "task")
    return agent.model.requests[1].messages[-1].text


def test_the_prompt_says_what_is_true_of_the_run(driver, tmp_path):
    (tmp_path / "sales.csv").touch()
    (tmp_path / ".env").touch()
    (tmp_path / "out").mkdir()
    options = {"folder": tmp_path, "write": [tmp_path / "out"], "timeout_seconds": 7, "memory_mb": 900}
    with code_agent(["final_answer(1)"], executor_kwargs=options, additional_authorized_imports=["pandas"]) as agent:
        driver.run(agent)
    prompt = agent.model.requests[0].messages[0].text
    for fact in ("'out/', 'sales.csv'.", "change: 'out/'", "7 seconds", "900 MB", "no network", "include: pandas."):
        assert fact in prompt
    assert ".env" not in prompt
    assert "can use the network" in code_agent([], executor_kwargs={"network": True}).system_prompt


@pytest.mark.parametrize("options", [{}, {"action_format": "native"}, {"use_structured_outputs_internally": True}])
def test_the_prompt_is_short_however_many_files_there_are(tmp_path, options):
    for number in range(500):
        (tmp_path / f"a rather long name of a file {number}.csv").touch()
    prompt = code_agent([], [], executor_kwargs={"folder": tmp_path}, **options).system_prompt
    assert "and more" in prompt
    assert estimate_tokens(prompt) <= 600


def test_the_prompt_stays_the_same_when_the_files_change(driver, tmp_path):
    options = {"folder": tmp_path, "write": [tmp_path]}
    with code_agent(["open('new', 'w').close(); final_answer(1)", "final_answer(2)"], executor_kwargs=options) as agent:
        driver.run(agent)
        driver.run(agent, reset=False)
    first, second = (request.messages[0].text for request in agent.model.requests)
    assert first == second


@pytest.mark.parametrize("block", ["open('table.csv')", "import no_such_module", "load_table('x')"])
def test_an_error_urges_no_call_of_a_tool(driver, block):
    assert "delete_account" not in first_error(driver, block)


def test_an_error_shows_no_result_that_the_code_did_not_print(driver):
    assert "never printed" not in first_error(driver, "delete_account('a')['status']")


def test_a_tool_s_error_names_its_type_once(driver):
    assert first_error(driver, "delete_account('')").endswith("\nKeyError: delete_account failed: 'user'")


def many_tools(count):
    return [tool(name=f"tool_{number}")(delete_account.function) for number in range(count)]


def test_an_agent_with_very_many_tools_gets_one_hint(driver):
    agent = json_agent(lambda _: tool_call("final_answer", answer=1), many_tools(101), plugins=[events := Recorder()])
    driver.run(agent)
    driver.run(agent)
    assert ["tool_search" in notice.message for notice in events.of(Notice)] == [True]


def test_a_deferred_tool_is_not_described_and_can_be_called(driver):
    deferring = plugin(defer_tools=lambda tools: list(tools))
    agent = code_agent(["final_answer(delete_account('a'))"], [delete_account], plugins=[deferring])
    assert driver.run(agent) == {"was": "never printed"}
    assert ("delete_account" in seen(agent), "def final_answer" in seen(agent)) == (False, True)
    agent = json_agent([tool_call("final_answer", answer=1)], [delete_account], plugins=[deferring])
    driver.run(agent)
    assert [each.name for each in agent.model.requests[0].tools_to_call_from] == ["final_answer"]


def test_preserved_context_is_there_once_after_any_number_of_compactions(driver):
    keeping = plugin(preserve_context=lambda: "Always answer in French.")
    agent = code_agent(["print('word ' * 300)"] * 12 + ["final_answer(1)"], plugins=[keeping], context_tokens=2500)
    driver.run(agent)
    assert (seen(agent, 0).count("in French"), seen(agent).count("in French")) == (0, 1)
