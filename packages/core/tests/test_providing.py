"""`provide_tools`, `provide_instructions` and `prepare_executor`."""

from itertools import pairwise

import pytest
from core_helpers import actions, add, answer, code_agent, json_agent, plugin, seen

from ferrule import ConfigurationError, ExecutorError, ModelError, PolicyError, SQLStore, tool
from ferrule.testing import tool_call


@pytest.fixture
def calls():
    return []


@pytest.fixture
def only_in_step_2(calls):
    @tool
    def triple(n: int) -> int:
        """Triple a number."""
        calls.append(n)
        return 3 * n

    return plugin(provide_tools=lambda step_number: [triple] if step_number == 2 else None)


def texts(request):
    return [message.text for message in request.messages]


@pytest.mark.parametrize("executor", ["local", "inprocess"])
def test_code_has_a_tool_only_in_the_steps_that_provide_it(driver, only_in_step_2, calls, executor):
    blocks = ["triple(1)", "kept = triple\nx = triple(2)", "kept(3)", "final_answer(x)"]
    agent = code_agent(blocks, plugins=[only_in_step_2], executor_type=executor)
    assert (driver.run(agent), calls) == (6, [2])
    assert "NameError" in str(actions(agent)[0].error)
    assert "triple is not available in this step" in str(actions(agent)[2].error)
    assert ("def triple(n: int)" in seen(agent, 0), "def triple(n: int)" in seen(agent, 1)) == (False, True)
    assert "no longer apply" in agent.model.requests[2].messages[-1].text


def test_so_has_a_tool_calling_agent(driver, only_in_step_2, calls):
    agent = json_agent([*(tool_call("triple", n=n) for n in (1, 2, 3)), answer(0)], plugins=[only_in_step_2])
    driver.run(agent)
    offered = ["triple" in [each.name for each in request.tools_to_call_from] for request in agent.model.requests]
    assert (offered, calls) == ([False, True, False, False], [2])


def test_what_holds_from_the_start_is_in_the_system_prompt_and_the_history_only_grows(driver):
    async def instructions(step_number):
        return "Be brief." if step_number < 3 else "Wrap up."

    provider = plugin(provide_instructions=instructions, provide_tools=lambda: add)
    agent = code_agent(["1", "2", "3", "final_answer(add(1, 2))"], [], plugins=[provider], planning_interval=None)
    assert driver.run(agent) == 3
    requests = list(map(texts, agent.model.requests))
    assert ("def add(" in requests[0][0], requests[0][0].endswith("Be brief.")) == (True, True)
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(requests))
    assert ["\n".join(each).count("Wrap up.") for each in requests] == [0, 0, 1, 1]


def test_they_differ_by_run(driver):
    provider = plugin(provide_instructions=lambda run: f"You serve {run.options.metadata['user']}.")
    agent = json_agent([answer(1)] * 2, plugins=[provider])
    for user in ("Ada", "Bo"):
        driver.run(agent, metadata={"user": user})
    assert ("Ada" in seen(agent), "Bo" in seen(agent), "Bo" in agent.system_prompt) == (False, True, False)


def test_a_plan_knows_the_provided_tools(driver):
    agent = json_agent(["Plan.", answer(1)], [], plugins=[plugin(provide_tools=lambda: add)], planning_interval=5)
    driver.run(agent)
    assert "add: Add two numbers." in seen(agent, 0)


@pytest.mark.parametrize("steps_before", [0, 1, 2, 3])
def test_a_resumed_run_has_the_same_variables_and_history(driver, store, only_in_step_2, calls, steps_before):
    blocks = ["try:\n    triple\nexcept NameError:\n    x = 1", "x += triple(2)", "x += 1", "final_answer(x)"]
    options = {"plugins": [only_in_step_2, plugin(provide_instructions=lambda step_number: f"{step_number // 2}.")]}
    driver.run(whole := code_agent(blocks, **options))
    with pytest.raises(ModelError):
        driver.run(code_agent(blocks[:steps_before], store=store, **options), run_id="r")
    resumed = code_agent(blocks[steps_before:], store=store, **options)
    assert (driver.resume(resumed, "r"), calls) == (8, [2, 2])
    assert texts(resumed.model.requests[-1]) == texts(whole.model.requests[-1])
    stored = SQLStore(store).load("r")
    assert ("triple" in stored.tools, stored.system_prompt) == (True, whole.memory.system_prompt.system_prompt)
    assert list(map(type, stored.steps)) == list(map(type, whole.memory.steps))


def test_the_latest_instructions_survive_compaction(driver):
    provider = plugin(provide_instructions=lambda step_number: "Use euros." if step_number > 1 else None)
    blocks = [*["print('word ' * 300)"] * 10, "final_answer(1)"]
    agent = code_agent(blocks, plugins=[provider], context_tokens=2500, context_strategy="window")
    driver.run(agent)
    assert ("left out to save space" in seen(agent), "Use euros." in seen(agent)) == (True, True)


def test_a_provided_tool_cannot_take_anothers_name_or_escape_the_policy(driver, tmp_path, monkeypatch):
    provider = plugin(provide_tools=lambda: add.function)
    with pytest.raises(ConfigurationError, match="'add', which is another tool's name"):
        driver.run(json_agent([], plugins=[provider]))
    (tmp_path / "policy.yaml").write_text("tools: []")
    monkeypatch.setenv("FERRULE_POLICY", str(tmp_path / "policy.yaml"))
    with pytest.raises(PolicyError, match="forbids add"):
        driver.run(json_agent([], [], plugins=[provider]))


def test_an_executor_is_prepared_before_code_is_run_or_replayed(driver, store, tmp_path):
    (path := tmp_path / "rate.txt").write_text("7")

    def prepare(executor):
        executor.grant_read([str(path)])
        executor.send_variables({"path": str(path)})

    options = {"plugins": [plugin(prepare_executor=prepare)], "store": store}
    with pytest.raises(ModelError):
        driver.run(code_agent(["rate = open(path).read()"], **options), run_id="r")
    agent = code_agent(["final_answer(rate)"], **options)
    assert driver.resume(agent, "r") == "7"
    with pytest.raises(ExecutorError, match="before the first block"):
        agent.python_executor.grant_read([str(tmp_path)])
