"""Reasoning goes back with its reply, and never where the vendor would refuse it."""

import random
from dataclasses import replace

import pytest

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule.models import ChatMessage, MessageRole
from ferrule_conformance.responses_server import Call, Fault, Reply, Request, ResponsesServer
from ferrule_models_openai import OpenAIModel

TASK = ChatMessage.of(MessageRole.USER, "How is the weather?")


@tool
def weather(city: str) -> str:
    """Tell the weather.

    Args:
        city: Where.
    """
    return f"Sunny in {city}"


def thinks(name, call_id, text="", **arguments):
    return Reply(text, [Call(name, arguments, call_id)], reasoning=f"About {call_id}.")


def carried(request):
    """The calls whose reasoning a request holds."""
    summaries = (item["summary"][0]["text"] for item in request.body["input"] if item["type"] == "reasoning")
    return "".join(summary.removeprefix("About ").removesuffix(".") for summary in summaries)


def answered(reply):
    results = (
        ChatMessage.of(MessageRole.TOOL_RESPONSE, "Sunny", tool_call_id=call.id) for call in reply.tool_calls or ()
    )
    return [reply, *results]


def ask(model, *history):
    return model([TASK, *history], tools_to_call_from=[weather])


@pytest.mark.parametrize("stream", [False, True])
def test_a_code_agent_carries_its_reasoning_by_default(vendor, stream):
    vendor.responses.queue(
        thinks("python_interpreter", "a", "First the product.", code="x = 6 * 7"),
        thinks("python_interpreter", "b", code="print(x)"),
        Reply("It is 42.", reasoning="About c."),
    )
    with CodeAgent([], vendor.model(), stream_outputs=stream, verbosity_level=-1) as agent:
        assert agent.run("Six sevens?") == "It is 42."
    requests = vendor.responses.requests
    assert list(map(carried, requests)) == ["", "a", "ab"]
    assert "42" in requests[-1].body["input"][-1]["output"]
    assert [item["phase"] for item in requests[-1].body["input"] if item.get("role") == "assistant"] == ["commentary"]


def test_a_fork_of_a_stored_run_has_the_reasoning_of_its_own_steps(vendor, tmp_path):
    vendor.responses.queue(thinks("weather", "a", city="Oslo"), thinks("weather", "b", city="Rome"))
    vendor.responses.default = thinks("final_answer", "z", answer="Sunny")

    def agent():
        return ToolCallingAgent([weather], vendor.model(), store=f"sqlite:///{tmp_path}/runs.db", verbosity_level=-1)

    agent().run("How is the weather?", run_id="r")
    assert agent().resume(agent().fork("r", step=1)) == "Sunny"
    assert list(map(carried, vendor.responses.requests)) == ["", "a", "ab", "a"]


def test_compaction_and_planning_send_nothing_that_is_refused(vendor):
    steps = [thinks("weather", name, city=name * 3000) for name in "abc"]
    steps += [Fault(400, "Your input exceeds the context window of this model.", "context_length_exceeded")]
    steps += [thinks("weather", "d", city="Oslo"), thinks("final_answer", "z", answer="Sunny")]
    vendor.responses.default = lambda request: (
        steps.pop(0) if "tools" in request.body else Reply("Go on.", reasoning="-")
    )
    agent = ToolCallingAgent([weather], vendor.model(), planning_interval=2, verbosity_level=-1)
    assert agent.run("How is the weather?") == "Sunny"
    before, *_, last = [request for request in vendor.responses.requests if "tools" in request.body][3:]
    assert len(last.raw) < len(before.raw)
    assert carried(last).endswith("d")


def test_an_edited_reply_goes_as_edited(vendor):
    vendor.responses.queue(thinks("weather", "a", "if x:\n  y", city="Oslo"))
    model = vendor.model()
    reply = ask(model)
    call = reply.tool_calls[0]
    moved = replace(call, function=replace(call.function, arguments={"city": "Rome"}))
    for version in reply, replace(reply, content="if x:\ny"), replace(reply, tool_calls=[moved]):
        ask(model, *answered(version))
    _, _, reworded, redirected = vendor.responses.requests
    assert list(map(carried, vendor.responses.requests)) == ["", "a", "", ""]
    assert reworded.body["input"][1]["content"] == "if x:\ny"
    assert redirected.body["input"][2]["arguments"] == '{"city": "Rome"}'


def test_another_model_account_or_route_gets_no_reasoning(vendor):
    vendor.responses.queue(thinks("weather", "a", city="Oslo"))
    history = answered(ask(vendor.model()))
    others = [{"model_id": "gpt-6-luna"}, {"organization": "other"}, {"api_base": "https://eu.api.openai.com/v1"}]
    for options in {}, *others, {"api": "chat"}:
        ask(vendor.model(**options), *history)
    assert list(map(carried, vendor.responses.requests)) == ["", "a", "", "", ""]
    assert b"rs_" not in vendor.chat.requests[0].raw


def test_reasoning_that_another_key_cannot_read_is_left_out_for_that_request_only(vendor):
    model = vendor.model()
    vendor.responses.queue(thinks("weather", "a", "Looking.", city="Oslo"))
    history = answered(ask(model))
    with ResponsesServer(thinks("weather", "b", city="Rome"), "Sunny") as vendor.responses:
        ask(model, *answered(ask(model, *history)))
    assert list(map(carried, vendor.responses.requests)) == ["a", "", "b"]
    assert vendor.responses.refusals == ["The encrypted content could not be verified."]


def test_reasoning_without_its_content_is_not_referred_to(responses):
    model = OpenAIModel("m", responses.url, api="responses")
    responses.queue(Fault(400, "Encrypted content is not supported with this model."), thinks("weather", "a", city="x"))
    ask(model, *answered(ask(model)))
    assert [item.get("id") for item in responses.requests[-1].body["input"]] == [None] * 3


def test_no_rearranged_history_is_refused(responses):
    model, chance = OpenAIModel("m", responses.url, api="responses"), random.Random(19)
    twins = [Call("weather", {"city": "Oslo"}, "call_2"), Call("functions.weather!", "{broken", "x" * 80)]
    script = [thinks("weather", "a", "Looking.", city="Oslo"), thinks("weather", "", city="Rome")]
    script += [Reply(calls=twins, reasoning="About b."), Reply("Sunny", reasoning="About c."), Reply(reasoning="-")]
    responses.queue(*script)
    replies = [ask(model) for _ in script]
    edits = [
        lambda messages: messages,
        lambda messages: [*messages, TASK],
        lambda messages: messages[:1],
        lambda messages: messages[1:],
        lambda messages: [replace(messages[0], content="Edited."), *messages[1:]],
        lambda messages: [replace(messages[0], tool_calls=None)],
    ]
    for _ in range(30):
        parts = (
            chance.choices(edits, [4, 4, 1, 1, 1, 1])[0](answered(reply)) for reply in chance.choices(replies, k=4)
        )
        ask(model, *(message for part in parts for message in part))
    assert responses.refusals == []
    assert {"a", "c"} <= set("".join(map(carried, responses.requests)))


@pytest.mark.parametrize(
    ("break_rule", "refusal"),
    [
        (lambda thought, call, result: [thought], "required following item"),
        (lambda thought, call, result: [thought, {**call, "id": "fc_other"}, result], "required following item"),
        (lambda thought, call, result: [call, result], "required 'reasoning' item"),
        (lambda thought, call, result: [{**thought, "encrypted_content": None}, call, result], "not persisted"),
        (lambda thought, call, result: [thought, thought, call, result], "Duplicate item"),
        (lambda thought, call, result: [thought, call], "No tool output found"),
        (lambda thought, call, result: [result], "No tool call found"),
        (lambda thought, call, result: [thought, call, result, call, result], "Duplicate 'call_id'"),
        (lambda thought, call, result: [{**call, "call_id": "x" * 65}], "1 to 64"),
        (lambda thought, call, result: [{**call, "name": "a.b"}], "pattern"),
        (lambda thought, call, result: [{"role": "assistant", "content": [{"type": "input_text"}]}], "input_text"),
    ],
)
def test_the_stand_in_enforces_its_rules(break_rule, refusal):
    with ResponsesServer(thinks("weather", "a", city="Oslo"), "Sunny") as server:
        model = OpenAIModel("m", server.url, api="responses")
        ask(model, *answered(ask(model)))
    items = server.requests[-1].body["input"][1:]
    assert refusal in server.check(Request("/", {}, b"", {"input": break_rule(*items)})).message
