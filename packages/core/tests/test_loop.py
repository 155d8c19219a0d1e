"""The loop itself: steps, errors, planning, checks, callbacks and results."""

import json
from dataclasses import dataclass
from typing import TypedDict

import pandas as pd
import pydantic
import pytest
from core_helpers import actions, add, answer, code_agent, json_agent, seen
from PIL import Image

from ferrule import (
    ActionOutput,
    ActionStep,
    AgentGenerationError,
    AgentInterrupted,
    AgentMaxStepsError,
    AgentParsingError,
    ChatMessage,
    CodeAgent,
    ConfigurationError,
    FinalAnswerStep,
    Model,
    MultiStepAgent,
    PlanningStep,
    TaskStep,
    TokenUsage,
    ToolCallingAgent,
)
from ferrule.testing import ScriptedModel, code, tool_call


def test_an_error_goes_back_to_the_model(driver):
    agent = code_agent(["print('before')\n1 / 0", "final_answer(add(1, 2))"])
    assert driver.run(agent) == 3
    assert "before" in seen(agent)
    assert "ZeroDivisionError" in seen(agent)


def test_history_shows_each_block_once_and_only_grows(driver):
    agent = code_agent(["marker = 41", "marker + 1", "final_answer(0)"])
    driver.run(agent)
    assert seen(agent).count("marker = 41") == 1
    assert "Last value: 42" in seen(agent)
    first, second, third = (request.messages for request in agent.model.requests)
    assert second[: len(first)] == first
    assert third[: len(second)] == second
    assert [list(step.model_input_messages) for step in actions(agent)] == [first, second, third]


def test_at_max_steps_the_model_gives_its_best_answer(driver):
    agent = json_agent([tool_call("add", a=1, b=2), "<think>hm</think>About 3."], max_steps=1)
    result = driver.run(agent, "Add up", return_full_result=True)
    assert (result.output, result.state) == ("About 3.", "max_steps_error")
    assert isinstance(actions(agent)[-1].error, AgentMaxStepsError)
    assert agent.model.requests[-1].tools_to_call_from is None
    assert result.token_usage == TokenUsage(20, 10)


def test_max_steps_of_a_run_outranks_the_agents(driver):
    agent = json_agent([tool_call("add", a=1, b=2), "guess"], max_steps=9)
    assert driver.run(agent, max_steps=1) == "guess"


def test_a_full_result_is_json(driver):
    result = driver.run(json_agent([tool_call("add", a=1, b=2), answer("x")]), return_full_result=True)
    data = json.loads(json.dumps(result.dict()))
    assert data["state"] == "success"
    assert data["token_usage"]["total_tokens"] == 30
    assert data["steps"][0]["task"] == "task"
    assert data["steps"][1]["observations"] == "3"
    assert data["timing"]["duration"] >= 0


def test_a_failing_model_ends_the_run_and_keeps_the_cause(driver):
    with pytest.raises(AgentGenerationError, match="boom") as caught:
        driver.run(json_agent([RuntimeError("boom")]))
    assert isinstance(caught.value.__cause__, RuntimeError)


def test_reset_decides_whether_memory_and_variables_stay(driver):
    agent = code_agent(["x = 5\nfinal_answer(x)", "final_answer(x + 1)", "final_answer('x' in dir())"])
    driver.run(agent, "task alpha")
    assert driver.run(agent, "second", reset=False) == 6
    assert "task alpha" in seen(agent)
    assert driver.run(agent, "third") is False
    assert "task alpha" not in seen(agent)


def test_a_variable_that_code_changed_is_not_set_back_by_the_next_task(driver):
    agent = code_agent(["n += 1\nfinal_answer(n)", "final_answer((n, m))"])
    driver.run(agent, additional_args={"n": 1})
    assert driver.run(agent, reset=False, additional_args={"m": 7}) == (2, 7)


def test_what_is_set_up_before_the_first_run_is_used(driver):
    agent = code_agent(["final_answer(a + b)"])
    agent.state["a"] = 1
    agent.python_executor.send_variables({"b": 2})
    assert driver.run(agent) == 3
    assert agent.python_executor("a * 10").output == 10


def test_a_repeated_failing_action_is_pointed_out(driver):
    agent = code_agent(["1 / 0", "1 / 0", "final_answer(1)"])
    driver.run(agent)
    assert "repeated" not in seen(agent, 1)
    assert "repeated the same failing action 2 times" in seen(agent, 2)


@pytest.mark.parametrize("text", ["<code>\nadd(1, 2)\nx = [1,", "<code>\nfinal_answer(1)", "Let me think about"])
def test_half_a_reply_never_runs(driver, text):
    agent = code_agent([ChatMessage("assistant", text, finish_reason="length"), "final_answer('whole')"])
    assert driver.run(agent) == "whole"
    assert actions(agent)[0].code_action is None
    assert "cut off" in seen(agent)


def test_an_empty_reply_is_named_as_such(driver):
    agent = json_agent(["", answer(1)])
    driver.run(agent)
    assert isinstance(actions(agent)[0].error, AgentParsingError)
    assert "Your reply was empty" in seen(agent)


class TestPlanning:
    def test_a_plan_comes_first_and_updates_state_the_steps_left(self, driver):
        call = tool_call("add", a=20, b=22)
        agent = json_agent(["PLAN A", call, call, "PLAN B", answer(1)], planning_interval=2, max_steps=9)
        driver.run(agent, "the job")
        kinds = [type(step) for step in agent.memory.steps]
        assert kinds == [TaskStep, PlanningStep, ActionStep, ActionStep, PlanningStep, ActionStep]
        assert "the job" in seen(agent, 0)
        assert "PLAN A" in seen(agent, 1)
        assert "Steps left: 7" in seen(agent, 3)
        assert "42" in seen(agent, 3)
        assert "PLAN A" not in seen(agent, 3)

    def test_the_model_sees_only_the_edited_plan(self, driver):
        def edit(step):
            step.plan = "EDITED"

        agent = json_agent(["ORIGINAL", answer(1)], planning_interval=5, step_callbacks={PlanningStep: edit})
        driver.run(agent)
        assert "EDITED" in seen(agent)
        assert "ORIGINAL" not in seen(agent)

    def test_nothing_runs_after_a_plan_is_turned_down(self, driver):
        verdicts = iter([False, True])

        def review(step, agent):
            if not next(verdicts):
                agent.interrupt()

        agent = json_agent(["plan", "new plan", answer(1)], planning_interval=5, step_callbacks={PlanningStep: review})
        with pytest.raises(AgentInterrupted):
            driver.run(agent, "first")
        assert len(agent.model.requests) == 1
        assert agent.interrupt_switch
        assert driver.run(agent, "again", reset=False) == 1
        assert "first" in seen(agent)


class TestChecks:
    def test_a_rejected_answer_goes_back_with_the_reason(self, driver):
        def is_even(value, memory, agent):
            assert memory is agent.memory
            if value % 2:
                raise ValueError("must be even")
            return value > 2

        agent = json_agent([answer(1), answer(2), answer(4)], final_answer_checks=[is_even])
        assert driver.run(agent) == 4
        assert "must be even" in seen(agent, 1)
        assert [step.is_final_answer for step in actions(agent)] == [False, False, True]

    def test_a_check_need_not_take_the_agent(self, driver):
        agent = json_agent([answer(0), answer(1)], final_answer_checks=[lambda value, memory: value])
        assert driver.run(agent) == 1


class TestCallbacks:
    def test_a_list_gets_action_steps_and_a_mapping_its_classes(self, driver):
        listed, mapped = [], []
        driver.run(json_agent(["plan", answer(1)], planning_interval=3, step_callbacks=[listed.append]))
        callbacks = {PlanningStep: [mapped.append], FinalAnswerStep: mapped.append}
        driver.run(json_agent(["plan", answer(1)], planning_interval=3, step_callbacks=callbacks))
        assert [type(step) for step in listed] == [ActionStep]
        assert [type(step) for step in mapped] == [PlanningStep, FinalAnswerStep]

    def test_an_async_callback_is_awaited(self, driver):
        numbers = []

        async def note(step):
            numbers.append(step.step_number)

        driver.run(json_agent([tool_call("add", a=1, b=1), answer(1)], step_callbacks=[note]))
        assert numbers == [1, 2]

    @pytest.mark.parametrize(
        "edit",
        [
            lambda steps: setattr(steps[1], "observations", "hidden"),
            lambda steps: steps.pop(1),
            lambda steps: steps.__setitem__(1, TaskStep("other")),
        ],
    )
    def test_an_edit_to_an_old_step_reaches_the_model(self, driver, edit):
        def callback(step, agent):
            if step.step_number == 2:
                edit(agent.memory.steps)

        calls = [tool_call("add", a=1000, b=234), tool_call("add", a=1, b=1), answer(1)]
        agent = json_agent(calls, step_callbacks=[callback])
        driver.run(agent)
        assert "1234" in seen(agent, 1)
        assert "1234" not in seen(agent, 2)
        assert any("1234" in message.text for message in actions(agent)[-2].model_input_messages)

    def test_images_can_be_added_and_cleared_in_place(self, driver):
        def keep_only_the_last(step, agent):
            for old in actions(agent):
                old.observations_images.clear()
            step.observations_images = [Image.new("RGB", (2, 2))]

        agent = code_agent(["1", "2", "final_answer(3)"], step_callbacks=[keep_only_the_last])
        driver.run(agent, images=[Image.new("RGB", (1, 1))])
        parts = [part for message in agent.model.requests[-1].messages for part in message.parts]
        assert [part["image"].size for part in parts if part["type"] == "image"] == [(1, 1), (2, 2)]


@dataclass
class Report:
    title: str
    score: float


class ReportDict(TypedDict):
    title: str
    score: float


class ReportModel(pydantic.BaseModel):
    title: str
    score: float


class TestTypedAnswers:
    @pytest.mark.parametrize("kind", [Report, ReportDict, ReportModel])
    def test_a_wrong_answer_goes_back_with_the_reason(self, driver, kind):
        agent = code_agent(
            ["final_answer({'title': 'a', 'score': 'high'})", "final_answer({'title': 'a', 'score': 2})"]
        )
        assert driver.run(agent, output_type=kind) == kind(title="a", score=2.0)
        assert '"score": float' in seen(agent, 0)
        assert "score" in str(actions(agent)[0].error)

    @pytest.mark.parametrize(("kind", "wrong", "right"), [(int, "7", 7), (int, True, 1), (list[int], [1, "x"], [1])])
    def test_plain_types(self, driver, kind, wrong, right):
        agent = json_agent([answer(wrong), answer(right)])
        assert driver.run(agent, output_type=kind) == right
        assert len(actions(agent)) == 2

    def test_a_record_may_come_as_json_text(self, driver):
        agent = json_agent([answer('{"title": "a", "score": 1}')])
        assert driver.run(agent, output_type=Report) == Report("a", 1.0)

    def test_a_best_answer_of_the_wrong_type_is_never_returned(self, driver):
        assert driver.run(json_agent(["12"], max_steps=0), output_type=int) == 12
        with pytest.raises(AgentMaxStepsError, match="must be int"):
            driver.run(json_agent(["no idea"], max_steps=0), output_type=int)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (list(range(100_000)), "list of 100,000 items, beginning [0, 1, 2]"),
        ("ab" * 100_000, "str of length 200,000"),
        ({"rows": ["x" * 5000] * 5000}, "rows"),
        (pd.DataFrame({"city": ["Oslo"] * 9000}), "shape (9000, 1), columns ['city']"),
    ],
    ids=["list", "text", "nested", "frame"],
)
def test_a_large_argument_is_described_and_not_pasted(driver, value, expected):
    agent = json_agent([answer(1)])
    driver.run(agent, additional_args={"data": value, "small": "whole"})
    assert expected in agent.task
    assert "small: 'whole'" in agent.task
    assert len(agent.task) < 1500


class TestPrompts:
    def test_instructions_and_tags_reach_the_prompt(self, driver):
        agent = CodeAgent(
            [], ScriptedModel(["[[\nfinal_answer(1)\n]]"]), instructions="Be {{ brief }}.", code_block_tags=("[[", "]]")
        )
        assert driver.run(agent) == 1
        assert "Be {{ brief }}." in seen(agent)
        assert "<code>" not in seen(agent)

    def test_templates_may_be_partial_and_edited_later(self, driver):
        agent = json_agent(
            ["plan", answer(1)],
            prompt_templates={"planning": {"initial_plan": "Plan {{ task }}!"}},
            planning_interval=2,
        )
        agent.prompt_templates["system_prompt"] += "\nADDED"
        driver.run(agent, "it")
        assert seen(agent, 0) == "Plan it!"
        assert "ADDED" in seen(agent, 1)
        assert "ADDED" not in json_agent([]).system_prompt

    def test_structured_code(self, driver):
        replies = ["not json", json.dumps({"thought": "t", "code": "final_answer(add(2, 2))"})]
        agent = CodeAgent([add], ScriptedModel(replies), use_structured_outputs_internally=True)
        assert driver.run(agent) == 4
        assert agent.model.requests[0].response_format["type"] == "json_schema"

    def test_the_code_prompt_is_short(self):
        from ferrule.context import estimate_tokens

        assert estimate_tokens(code_agent([], tools=[]).system_prompt) <= 600


class TestSubclassing:
    def test_a_model_that_only_has_generate(self, driver):
        class Echo(Model):
            def generate(self, messages, stop_sequences=None):
                return ChatMessage(role="assistant", content=code(f"final_answer({messages[-1].content[0]['text']!r})"))

        assert driver.run(CodeAgent([], Echo()), "hi") == "Task: hi"

    def test_a_third_action_format_needs_no_change_to_the_loop(self, driver):
        class Shouter(MultiStepAgent):
            def act(self, run, step):
                reply = yield from self.ask_model(run, step)
                name, *numbers = reply.text.split()
                if name == "DONE":
                    return ActionOutput(numbers[0], True)
                step.observations = str((yield from run.call_tool(self.tools[name], {}, "call", [*map(int, numbers)])))
                return ActionOutput(None, False)

        agent = Shouter([add], ScriptedModel(["add 20 22", "DONE yes"]))
        assert driver.run(agent) == "yes"
        assert "42" in seen(agent)

    def test_overridden_methods_are_called(self, driver):
        calls = []

        class Custom(ToolCallingAgent):
            def initialize_system_prompt(self):
                return "CUSTOM"

            def execute_tool_call(self, tool_name, arguments):
                calls.append(tool_name)
                return super().execute_tool_call(tool_name, arguments) * 10

            def process_tool_calls(self, chat_message, memory_step):
                calls.append("process")
                yield from super().process_tool_calls(chat_message, memory_step)

            def _step_stream(self, memory_step):
                for item in super()._step_stream(memory_step):  # noqa: UP028
                    yield item

            def provide_final_answer(self, task):
                return ChatMessage("assistant", super().provide_final_answer(task).text.upper())

        agent = Custom([add], ScriptedModel([tool_call("add", a=1, b=2), "guess"]), max_steps=1)
        assert driver.run(agent) == "GUESS"
        assert calls == ["process", "add"]
        assert actions(agent)[0].observations == "30"
        assert seen(agent, 0).startswith("CUSTOM")

    def test_an_overridden_step_drives_the_run(self, driver):
        class Counting(CodeAgent):
            def step(self, memory_step):
                outcome = super().step(memory_step)
                return outcome.output + 1 if outcome.is_final_answer else None

        assert driver.run(Counting([], ScriptedModel([code("x = 1"), code("final_answer(x)")]))) == 2


def test_steps_can_be_taken_by_hand():
    agent = code_agent(["x = add(1, 2)", "final_answer(x)"])
    agent.memory.steps.append(TaskStep("by hand"))
    outcomes = []
    for number in (1, 2):
        outcomes.append(agent.step(step := ActionStep(number)))
        agent.memory.steps.append(step)
    assert outcomes == [ActionOutput(None, False), ActionOutput(3, True)]
    assert agent.memory.return_full_code() == "x = add(1, 2)\n\nfinal_answer(x)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": None}, "model must be"),
        ({"model": "nope:x"}, "no model named 'nope'"),
        ({"tools": [add, add]}, "Two tools"),
        ({"tools": ["nope"]}, "no tool named 'nope'"),
        ({"name": "my agent"}, "could call"),
        ({"max_steps": "3"}, "max_steps must be"),
        ({"planning_interval": 0}, "planning_interval must be"),
        ({"executor_type": "locl"}, "Did you mean 'local'"),
        ({"code_block_tags": "xml"}, "markdown"),
        ({"prompt_templates": {"system": ""}}, "no key 'system'"),
        ({"managed_agents": [json_agent([])]}, "needs name="),
        ({"step_callbacks": ["x"]}, "list of functions"),
        ({"store": "runs.db"}, "sqlite:///"),
        ({"budget": 5}, "Budget"),
        ({"context_strategy": "trimm"}, "Did you mean 'trim'"),
    ],
)
def test_a_bad_argument_names_its_fix(options, message):
    with pytest.raises(ConfigurationError, match=message):
        CodeAgent(**{"tools": [], "model": ScriptedModel([]), **options})


def test_a_value_that_has_no_text_does_not_end_the_run(driver, capsys):
    def huge(seed: object) -> int:
        """A number with more digits than Python will print."""
        return 10**5000

    blocks = ["huge(n)", "add([n], 1)", "final_answer(n)"]
    agent = code_agent(blocks, [huge, add], approver=lambda request: "cannot be shown" in str(request))
    agent.tools["huge"].requires_approval, agent.logger.level = True, 1
    assert driver.run(agent, additional_args={"n": 10**5000}) == 10**5000
    assert "int that cannot be shown" in actions(agent)[0].observations
    assert "a must be" in str(actions(agent)[1].error)
    assert "Answer: <int that cannot be shown" in capsys.readouterr().err

    agent = json_agent([tool_call("huge", seed=1), answer("done")], [huge])
    assert driver.run(agent) == "done"
    assert "int that cannot be shown" in seen(agent)
