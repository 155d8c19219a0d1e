"""Code as a native tool call, and plain text as an answer."""

from dataclasses import dataclass

import pytest
from core_helpers import Recorder, actions, add, json_agent, plugin

from ferrule import Budget, ChatMessage, CodeAgent, ConfigurationError, Notice, RunPaused, Verdict
from ferrule.errors import TransientModelError
from ferrule.messages import ChatMessageToolCall, ChatMessageToolCallFunction
from ferrule.models import Model
from ferrule.testing import ScriptedModel, code, tool_call


class VendorModel(ScriptedModel):
    action_format, api = "native", "new"

    def with_api(self, api):
        twin = ScriptedModel(lambda messages: self.generate(messages, api=api or "old"))
        twin.api = api or "old"
        return twin


def python(source):
    return tool_call("python_interpreter", code=source)


def native_agent(replies, **options):
    return CodeAgent([add], VendorModel(replies), verbosity_level=-1, **options)


@pytest.mark.parametrize("stream", [False, True])
def test_a_block_is_a_call_and_plain_text_is_the_answer(driver, stream):
    text = "It is 3:\n```python\nadd(1, 2)\n```"
    agent = native_agent([python("print(add(1, 2))"), text], stream_outputs=stream)
    assert driver.run(agent) == text
    request = agent.model.requests[1]
    assert [each.name for each in request.tools_to_call_from] == ["python_interpreter"]
    assert (request.options, request.stop_sequences) == ({"tool_choice": "auto"}, None)
    said, result = request.messages[-2:]
    assert said.tool_calls[0].function.arguments == {"code": "print(add(1, 2))"}
    assert (result.tool_call_id, result.text) == (said.tool_calls[0].id, "Observation:\n3")
    assert actions(agent)[0].code_action == actions(agent)[0].tool_calls[0].arguments == "print(add(1, 2))"


def test_reasoning_is_carried_from_step_to_step(driver):
    reply = ChatMessage("assistant", "", [python("1")], reasoning="hm", provider_data={"signature": "s"})
    agent = native_agent([reply, "done"])
    driver.run(agent)
    said = agent.model.requests[1].messages[-2]
    assert (said.reasoning, said.provider_data) == ("hm", {"signature": "s"})


def test_the_calls_of_one_reply_run_in_order_and_each_has_a_result(driver):
    agent = native_agent([[python("a = 1"), python("print(a + 1)")], python("final_answer(a)")])
    assert driver.run(agent) == 1
    said, *results = agent.model.requests[1].messages[-3:]
    assert [result.tool_call_id for result in results] == [call.id for call in said.tool_calls]
    assert results[0].text == "Observation:\n2"


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (tool_call("add", a=1, b=2), "you called add"),
        (tool_call("python_interpreter", source="1"), 'its "code"'),
        (ChatMessageToolCall(ChatMessageToolCallFunction('{"code": "print(', "python_interpreter"), "a"), "JSON"),
        (ChatMessage("assistant", "The answer is", finish_reason="length"), "cut off"),
        (ChatMessage("assistant", "Let me check.", finish_reason="tool_calls"), "had none"),
        ("", "empty"),
    ],
)
def test_a_bad_reply_is_an_error_that_the_model_sees(driver, reply, complaint):
    agent = native_agent([reply, "done"])
    assert driver.run(agent) == "done"
    said, told = agent.model.requests[1].messages[-2:]
    assert complaint in told.text
    assert told.tool_call_id == (said.tool_calls[0].id if said.tool_calls else None)


def test_a_call_that_is_written_as_text_runs(driver):
    assert driver.run(native_agent(['{"name": "python_interpreter", "arguments": {"code": "final_answer(5)"}}'])) == 5


@dataclass
class Person:
    name: str


@pytest.mark.parametrize(
    ("text", "kind", "expected"), [("42", int, 42), ("42", str, "42"), ('{"name": "A"}', Person, Person("A"))]
)
def test_a_plain_answer_takes_the_output_type(driver, text, kind, expected):
    assert driver.run(native_agent([text]), output_type=kind) == expected
    free = ChatMessage("assistant", text, tool_choice="auto")
    assert driver.run(json_agent([free]), output_type=kind) == expected


def test_plain_text_is_no_answer_where_a_call_was_forced_or_attempted(driver):
    attempt = ChatMessage("assistant", '{"name": "add", "arguments": {"a": 1,', tool_choice="auto")
    agent = json_agent(["It is 4.", attempt, tool_call("final_answer", answer=3)])
    assert driver.run(agent) == 3


def test_the_model_is_told_of_a_reviewer_s_edit(driver):
    agent = native_agent(
        [python("print(1)"), "done"], review_code=True, approver=lambda _: Verdict.allow({"code": "7"})
    )
    driver.run(agent)
    assert "in its place:\n7" in agent.model.requests[1].messages[-1].text


class OwnPrompt(CodeAgent):
    def initialize_system_prompt(self):
        return "Write code."


def test_agents_that_expect_text_keep_it():
    model = VendorModel([])
    edited = CodeAgent([], model)
    edited.prompt_templates["system_prompt"] += "More."
    agents = [
        edited,
        OwnPrompt([], model),
        CodeAgent([], ScriptedModel([])),
        CodeAgent([], model, action_format="text"),
        CodeAgent([], model, code_block_tags="markdown"),
        CodeAgent([], model, use_structured_outputs_internally=True),
        CodeAgent([], model, prompt_templates={"system_prompt": "Mine."}),
    ]
    assert {agent.action_format for agent in agents} == {"text"}
    assert CodeAgent([], model, instructions="Be brief.").action_format == "native"
    with pytest.raises(ConfigurationError, match='"native" or "text"'):
        CodeAgent([], model, action_format="json")


def test_a_stored_run_keeps_its_format_and_its_api(tmp_path):
    options = {"store": f"sqlite:///{tmp_path}/runs.db", "review_code": True, "verbosity_level": -1}
    with CodeAgent([], first := ScriptedModel([code("a = 4")]), **options) as agent:
        first.api = "older"
        with pytest.raises(RunPaused):
            agent.run("task", run_id="r")
    with CodeAgent([], VendorModel([code("final_answer(a)")]), approver=lambda _: True, **options) as agent:
        assert agent.resume("r") == 4
    assert agent.model.requests[0].options == {"api": "older"}
    assert agent.model.requests[0].messages[0] == first.requests[0].messages[0]


def test_a_native_run_resumes(tmp_path):
    options = {"store": f"sqlite:///{tmp_path}/runs.db", "review_code": True}
    with native_agent([python("a = 4"), python("print(a)")], **options) as agent:
        for go in (lambda: agent.run("task", run_id="r"), lambda: agent.resume("r", True)):
            with pytest.raises(RunPaused):
                go()
    with native_agent(["Four."], **options) as later:
        assert later.resume("r", True) == "Four."
    assert later.model.requests[0].messages[:4] == agent.model.requests[1].messages
    assert later.model.requests[0].messages[-1].text == "Observation:\n4"


def test_a_cost_budget_that_cannot_be_enforced_says_so_before_the_first_request(driver):
    def reply(_):
        assert "cannot be enforced" in events.of(Notice)[0].message
        return "done"

    agent = native_agent([reply], plugins=[events := Recorder()], budget=Budget(cost=1))
    agent.model.reports_cost = False
    assert (driver.run(agent), len(events.of(Notice))) == ("done", 1)


def test_rate_limits_are_waited_out_for_over_a_minute():
    error = TransientModelError("slow down", rate_limited=True)
    assert sum(Model.retry_policy.wait_after(error, attempt) or 0 for attempt in range(1, 20)) > 60


def test_a_model_s_plugins_serve_its_agent_and_no_sub_agent(driver):
    helper = CodeAgent([], ScriptedModel([code("final_answer(1)")]), name="helper", description="d", verbosity_level=-1)
    agent = native_agent([python("helper('go')"), "done"], managed_agents=[helper])
    agent.model.plugins = [plugin(provide_instructions=lambda: "A hint.")]
    driver.run(agent)
    assert ["A hint." in each.model.requests[0].messages[0].text for each in (agent, helper)] == [True, False]
