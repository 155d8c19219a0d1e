"""Programs as they are written for smolagents."""

import threading

import pytest
from core_helpers import WAIT, actions, add, answer, code_agent, json_agent, seen

from ferrule import (
    Budget,
    BudgetExceeded,
    ChatMessage,
    CodeAgent,
    ConfigurationError,
    Model,
    ToolCallingAgent,
    agents,
    tool,
)
from ferrule.testing import ScriptedModel, code, tool_call


def test_state_that_the_caller_set_outlasts_a_run_and_arguments_do_not(driver):
    agent = code_agent(["final_answer(a)", "final_answer(a + b)", "final_answer(0)"])
    agent.state["a"] = 1
    assert agent.run("task", additional_args={"once": 5}) == 1
    agent.state["b"] = 2
    assert agent.run("task") == 3
    assert agent.state == {"a": 1, "b": 2}

    states = []
    other = threading.Thread(target=lambda: (driver.run(agent), states.append(dict(agent.state))))
    other.start()
    other.join(WAIT)
    assert states == [{"a": 1, "b": 2}]


def test_a_callback_can_add_to_the_observations_of_the_last_block(driver):
    def add_note(step):
        step.observations += "note"

    agent = code_agent(["final_answer(1)"], step_callbacks=[add_note])
    driver.run(agent)
    assert actions(agent)[0].observations == "note"


def test_a_model_may_assign_a_plain_role_and_plain_calls(driver):
    reply = ChatMessage("assistant")
    reply.role = "assistant"
    reply.tool_calls = [{"id": "1", "function": {"name": "final_answer", "arguments": '{"answer": 3}'}}]
    assert driver.run(json_agent([reply]), return_full_result=True).output == 3


@pytest.mark.parametrize("stream_outputs", [False, True])
def test_a_subclass_may_collect_the_events_of_a_step(driver, stream_outputs):
    class Collecting(CodeAgent):
        def _step_stream(self, step):
            events = list(super()._step_stream(step))
            self.kinds = [type(event).__name__ for event in events]
            yield from events

    model = ScriptedModel([code("final_answer(1)")])
    agent = Collecting([], model, stream_outputs=stream_outputs, verbosity_level=-1)
    assert driver.run(agent) == 1
    assert agent.kinds[-2:] == ["ToolCall", "ActionOutput"]


class Wrapped(ToolCallingAgent):
    def run(self, task, **options):
        return super().run(task, **options)


def test_a_helper_with_its_own_run_keeps_to_the_managers_budget_and_approver(driver):
    asked = []
    guarded = tool(requires_approval=True)(add.function)
    model = ScriptedModel(lambda messages: tool_call("add", a=1, b=2))
    helper = Wrapped([guarded], model, name="helper", description="Helps.", verbosity_level=-1)
    manager = json_agent(
        [tool_call("helper", task="Add."), answer(1)],
        managed_agents=[helper],
        budget=Budget(tokens=45),
        approver=asked.append,
    )
    with pytest.raises(BudgetExceeded, match="45 of 45"):
        driver.run(manager)
    assert len(model.requests) == len(asked) == 2


def test_parallel_calls_put_one_question_at_a_time(driver):
    alone, overlapped = threading.Lock(), threading.Event()

    def approver(request):
        if not alone.acquire(blocking=False):
            overlapped.set()
            return False
        overlapped.wait(0.1)
        alone.release()
        return True

    calls = [tool_call("add", a=number, b=0) for number in range(3)]
    agent = json_agent([calls, answer(1)], [tool(requires_approval=True)(add.function)], approver=approver)
    driver.run(agent)
    assert actions(agent)[0].call_results == ["0", "1", "2"]


def test_the_model_that_summarizes_is_told_the_task(driver):
    def essay() -> str:
        return "word " * 700

    agent = json_agent(
        lambda messages: tool_call("essay"), [essay], context_tokens=2000, context_strategy="summary", max_steps=4
    )
    driver.run(agent, "Count the herons.")
    texts = [seen(agent, number) for number in range(len(agent.model.requests))]
    assert any("Write short notes" in text for text in texts)
    assert all("Count the herons." in text for text in texts)


@pytest.mark.parametrize(
    "reply",
    [
        'Here it is: {"thought": "t", "code": "final_answer(\'a</think>\')"} Done.',
        '<think>{"code": "final_answer(0)"}</think>{"code": "final_answer(\'a</think>\')"}',
    ],
)
def test_structured_code_amid_prose(driver, reply):
    agent = code_agent([ChatMessage("assistant", reply)], use_structured_outputs_internally=True)
    assert driver.run(agent) == "a</think>"


def test_a_check_that_only_asserts_is_named_with_its_error(driver):
    def never(answer, memory):
        raise AssertionError

    agent = json_agent([answer(1), "best"], final_answer_checks=[never], max_steps=1)
    driver.run(agent)
    assert str(actions(agent)[0].error).endswith("never: AssertionError")


def test_no_tool_choice_is_left_out():
    assert "tool_choice" not in Model()._prepare_completion_kwargs([], tools_to_call_from=[add], tool_choice=None)


def test_messages_can_be_imported_with_the_agents():
    assert agents.ChatMessage is ChatMessage
    assert not hasattr(agents, "Nothing")


@pytest.mark.parametrize("option", ["additional_args", "images"])
def test_a_wrong_option_of_a_run_is_named(driver, option):
    with pytest.raises(ConfigurationError, match=f"{option} must"):
        driver.run(json_agent([]), **{option: "photo.png"})


def test_a_wrong_verbosity_is_named():
    with pytest.raises(ConfigurationError, match="verbosity_level must"):
        ToolCallingAgent([], ScriptedModel([]), verbosity_level="INFO")
