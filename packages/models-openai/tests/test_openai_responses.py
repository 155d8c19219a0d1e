"""Requests and replies of the Responses API. The fixture `responses` checks each request against rules and schema."""

import json

import pytest
from openai_vendor import request_schema

from ferrule import tool
from ferrule.errors import ContextOverflowError, ModelAccessError, ModelError, TransientModelError
from ferrule.models import CODEAGENT_RESPONSE_FORMAT, ChatMessage, MessageRole, agglomerate_stream_deltas
from ferrule_conformance.responses_server import Call, Fault, Reply
from ferrule_models_openai import AzureOpenAIModel, OpenAIModel

HELLO = [{"role": "user", "content": "Hello"}]
PICTURE = "https://pictures.test/a.png"
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "clock", "arguments": '{"zone": "UTC"}'}


@tool
def clock(zone: str = "UTC") -> str:
    """Tell the time.

    Args:
        zone: Where.
    """
    return "noon"


@pytest.fixture
def model(responses):
    return OpenAIModel("m", responses.url, "k", api="responses", retry=False)


@pytest.fixture(params=["whole", "streamed"])
def ask(request, model):
    if request.param == "whole":
        return lambda **options: model.generate(HELLO, **options)
    return lambda **options: streamed(model, **options)


def streamed(model, **options):
    return agglomerate_stream_deltas(list(model.generate_stream(HELLO, **options)))


def message(text, phase="final_answer"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": phase,
        "role": "assistant",
        "status": "completed",
        "phase": phase,
        "content": content,
    }


def events(*items):
    return Fault(200, body="".join(f"data: {json.dumps(item)}\n\n" for item in items).encode())


def test_the_schema_check_can_fail():
    assert request_schema().is_valid({"model": "m", "input": [CALL]})
    for wrong in {"seed": 1}, {"input": [{**CALL, "index": 0}]}, {"input": [{"type": "reasoning", "summary": []}]}:
        assert not request_schema().is_valid({"model": "m", **wrong})


def test_nothing_is_stored_and_optional_arguments_stay_optional(responses, model):
    model(HELLO, ["END"], CODEAGENT_RESPONSE_FORMAT, [clock])
    function = {"name": "clock", "description": "Tell the time.", "parameters": clock.parameters}
    assert responses.requests[0].body == {
        "model": "m",
        "input": [{"type": "message", "role": "user", "content": "Hello"}],
        "tools": [{"type": "function", **function, "strict": False}],
        "tool_choice": "required",
        "text": {"format": {"type": "json_schema", **CODEAGENT_RESPONSE_FORMAT["json_schema"]}},
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }


def test_images_and_files_go_with_the_task_and_inside_results(responses, model):
    file = {"type": "file", "file": {"file_id": "file-1"}}
    task = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE, "detail": "low"}}, file]}
    said = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "clock", "arguments": {}}}]}
    result = ChatMessage.of(MessageRole.TOOL_RESPONSE, "A dial", [PICTURE], tool_call_id="c")
    model([task, said, result], tools_to_call_from=[clock])
    first, _, last = responses.requests[0].body["input"]
    image = {"type": "input_image", "image_url": PICTURE}
    assert first["content"] == [{**image, "detail": "low"}, {"type": "input_file", "file_id": "file-1"}]
    assert last["output"] == [{"type": "input_text", "text": "A dial"}, {**image, "detail": "auto"}]


def test_a_reply_says_whether_a_call_was_optional(responses, ask):
    asked = [{}, {"tools_to_call_from": [clock]}, {"tools_to_call_from": [clock], "tool_choice": "auto"}]
    assert [ask(**options).tool_choice for options in asked] == [None, None, "auto"]
    responses.queue(Fault(400, "Unsupported value: 'tool_choice' does not support 'required'."))
    assert ask(tools_to_call_from=[clock]).tool_choice == "auto"


def test_commentary_is_text_unless_it_would_spoil_json(responses, ask):
    responses.default = Reply(extra={"output": [message("Thinking.", "commentary"), message("{}")]})
    assert ask().text == "Thinking.\n\n{}"
    reply = ask(response_format=CODEAGENT_RESPONSE_FORMAT)
    assert (reply.text, reply.reasoning) == ("{}", "Thinking.")


def test_commentary_without_its_call_is_no_answer(responses, ask):
    responses.default = Reply(extra={"output": [message("I shall look.", "commentary")]})
    reply = ask(tools_to_call_from=[clock], tool_choice="auto")
    assert (reply.finish_reason, reply.tool_choice, ask().finish_reason) == ("tool_calls", None, "stop")


def test_a_call_that_will_get_no_result_does_not_go_back(responses, ask):
    custom = {"type": "custom_tool_call", "call_id": "c", "name": "shell", "input": "ls"}
    responses.queue(Reply(extra={"output": [message("Listing."), custom]}))
    assert ask().provider_data is None


def test_a_filtered_or_cut_off_reply_says_so_and_keeps_no_reasoning(responses, ask):
    responses.queue(
        Reply("Step one", reasoning="Hm.", finish_reason="filtered"),
        Reply(reasoning="Hm.", finish_reason="length"),
        Reply(calls=[Call("clock", '{"zo')], reasoning="Hm.", finish_reason="length"),
    )
    replies = [ask(tools_to_call_from=[clock]) for _ in range(3)]
    assert [(reply.finish_reason, reply.provider_data) for reply in replies] == [
        ("refusal", None),
        ("length", None),
        ("length", None),
    ]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("server_error", TransientModelError),
        ("rate_limit_exceeded", TransientModelError),
        ("insufficient_quota", ModelAccessError),
        ("context_length_exceeded", ContextOverflowError),
        ("invalid_image_url", ModelError),
    ],
)
def test_a_failure_after_the_status_200_is_known_by_its_code(responses, model, code, kind):
    error = {"code": code, "message": "It broke."}
    failed = Reply("Half", extra={"status": "failed", "error": error})
    responses.queue(failed, failed, events({"type": "error", **error}), events({"type": "error", "error": error}))
    for call in lambda: model(HELLO), *[lambda: streamed(model)] * 3:
        with pytest.raises(ModelError, match="It broke") as caught:
            call()
        assert (isinstance(caught.value, kind), type(caught.value).__name__) == (True, kind.__name__)


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (Fault(200, body=b"<html>Sign in</html>", headers={"Content-Type": "text/html"}), "address"),
        (Fault(200, body=b"{}"), "address"),
        (Reply(extra={"status": "queued"}), "background"),
    ],
)
def test_a_status_of_200_without_a_reply_is_an_error(responses, model, answer, advice):
    responses.queue(answer)
    with pytest.raises(ModelError, match=advice):
        model(HELLO)


def test_a_stream_may_tell_each_thing_only_once(responses, model):
    output = [message("Looking."), CALL]
    done = [{"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(output)]
    text = {"type": "response.output_text.delta", "output_index": 0, "delta": "Look"}
    arguments = {"type": "response.function_call_arguments.delta", "output_index": 1, "delta": '{"zo'}
    whole, bare = ({"type": "response.completed", "response": {"output": items}} for items in (output, []))
    for stream in [whole], [*done, bare], [text, arguments, whole], [text, done[0], whole], [text, *done, whole]:
        responses.queue(events(*stream))
        reply = streamed(model)
        calls = [(call.id, call.function.name, call.function.arguments) for call in reply.tool_calls]
        assert (reply.text, calls) == ("Looking.", [("c", "clock", CALL["arguments"])])
    responses.queue(events({**text, "delta": "Leap"}, whole))
    with pytest.raises(TransientModelError, match="differs"):
        streamed(model)


def test_refused_parameters_are_left_out(responses, caplog):
    responses.queue(
        Fault(400, "Encrypted content is not supported with this model."),
        Fault(400, "Unsupported parameter: 'reasoning.effort' is not supported with this model."),
        Fault(400, "Unsupported parameter: 'temperature' is not supported with this model."),
    )
    model = OpenAIModel("m", responses.url, api="responses", reasoning_effort="low", temperature=0, retry=False)
    model(HELLO), model(HELLO)
    assert [(request.body.keys(), request.body["reasoning"]) for request in responses.requests[3:]] == [
        ({"model", "input", "store", "reasoning"}, {})
    ] * 2
    assert len(caplog.records) == 2


def test_reasoning_and_cache_writes_are_paid_for(responses):
    cache = {"cached_tokens": 500, "cache_write_tokens": 400}
    usage = {"input_tokens": 1000, "input_tokens_details": cache, "output_tokens": 10, "total_tokens": 1100}
    responses.queue(Reply("Hi", extra={"usage": usage}))
    prices = {"input": 2, "cached_input": 1, "cache_write": 3, "output": 10}
    spent = OpenAIModel("m", responses.url, api="responses", prices=prices)(HELLO).token_usage
    assert (spent.input_tokens, spent.cached_tokens, spent.output_tokens) == (1000, 500, 100)
    assert spent.cost == pytest.approx((100 * 2 + 500 * 1 + 400 * 3 + 100 * 10) / 1e6)


def test_a_deployment_is_priced_by_the_model_that_answers(vendor):
    vendor.responses.default = Reply("Hi", extra={"model": "gpt-4.1"})
    azure = vendor.model("prod", AzureOpenAIModel, azure_endpoint="https://shop.openai.azure.com")
    assert [model.reports_cost for model in (vendor.model(), azure, vendor.model("unlisted"))] == [True, None, False]
    assert azure(HELLO).token_usage.cost > 0
