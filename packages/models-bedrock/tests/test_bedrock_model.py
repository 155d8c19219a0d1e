import json
import os
import random
import subprocess
import sys

import boto3
import pytest
from bedrock_standin import SIGNATURE, BedrockServer
from botocore.exceptions import EventStreamError
from PIL import Image

from ferrule import ToolCallingAgent, tool
from ferrule.errors import ConfigurationError, ModelAccessError, ModelError, TransientModelError
from ferrule.models import ChatMessage, MessageRole, agglomerate_stream_deltas, load_model
from ferrule_conformance.model_server import Call, Fault, Reply
from ferrule_models_bedrock import AmazonBedrockModel

HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
CACHE_POINT = {"cachePoint": {"type": "default"}}
CLAUDE = "us.anthropic.claude-sonnet-5-5"


@tool
def clock() -> str:
    """Tell the time."""
    return "noon"


@pytest.fixture(autouse=True)
def _no_aws_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("AWS_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)


@pytest.fixture
def server():
    with BedrockServer(default="Hi") as server:
        yield server


@pytest.fixture
def build(server):
    return lambda **options: load_model("bedrock:vendor.m:0", api_base=server.url, api_key="bedrock-key", **options)


def streamed(model, *arguments, **options):
    return agglomerate_stream_deltas(list(model.generate_stream(*arguments, **options)))


def test_a_request_in_converses_own_terms(server, build):
    guardrail = {"guardrailIdentifier": "g", "guardrailVersion": "1"}
    model = build(inferenceConfig={"maxTokens": 9}, top_p=0.5, guardrailConfig=guardrail)
    model(HELLO, ["END", "\n"], tools_to_call_from=[clock], max_tokens=100)
    (request,) = server.requests
    assert (request.path, request.headers["authorization"]) == ("/model/vendor.m%3A0/converse", "Bearer bedrock-key")
    spec = {"name": "clock", "description": "Tell the time.", "inputSchema": {"json": clock.parameters}}
    assert request.body == {
        "system": [{"text": "Be brief."}, CACHE_POINT],
        "messages": [{"role": "user", "content": [{"text": "Hello"}, CACHE_POINT]}],
        "inferenceConfig": {"maxTokens": 9, "topP": 0.5, "stopSequences": ["END"]},
        "toolConfig": {"tools": [{"toolSpec": spec}], "toolChoice": {"any": {}}},
        "guardrailConfig": guardrail,
    }


def test_ordinary_credentials_sign_the_request_and_are_not_saved(server):
    credentials = {"aws_access_key_id": "an-id", "aws_secret_access_key": "a-secret", "endpoint_url": server.url}
    model = AmazonBedrockModel("m", client_kwargs=credentials, prompt_caching=False)
    model(HELLO)
    assert server.requests[0].headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=an-id/")
    assert b"cachePoint" not in server.requests[0].raw
    saved = {"region_name": "eu-west-1", "endpoint_url": server.url}
    assert model.to_dict() == {"model_id": "m", "client_kwargs": saved, "prompt_caching": False}


def test_missing_credentials_and_a_missing_region_are_named(server, monkeypatch):
    with pytest.raises(ConfigurationError, match="AWS_BEARER_TOKEN_BEDROCK"):
        AmazonBedrockModel("m", api_base=server.url)(HELLO)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(ConfigurationError, match="AWS_DEFAULT_REGION"):
        AmazonBedrockModel("m")


def test_the_region_may_come_from_aws_region(server, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_REGION", "ap-south-1")
    assert AmazonBedrockModel("m", api_base=server.url, api_key="key").client.meta.region_name == "ap-south-1"


@pytest.mark.parametrize("ask", [AmazonBedrockModel.generate, streamed])
def test_reasoning_calls_and_results_go_back_as_blocks(server, build, ask):
    redacted = {"reasoningContent": {"redactedContent": "c2VhbGVk"}}
    calls = [Call("clock", {}, "a"), Call("clock", {}, "b")]
    server.queue(Reply("Asking.", calls, reasoning="The clock will know.", extra={"blocks": [redacted]}))
    model = build(prompt_caching=False)
    reply = ChatMessage.from_dict(json.loads(ask(model, HELLO, tools_to_call_from=[clock]).model_dump_json()))
    results = [ChatMessage.of(MessageRole.TOOL_RESPONSE, "noon", [b"png"], tool_call_id=name) for name in "ab"]
    model([*HELLO, reply, *results, {"role": "user", "content": "Well?"}], tools_to_call_from=[clock])
    _, assistant, user = server.requests[1].body["messages"]
    assert assistant["content"] == [
        {"reasoningContent": {"reasoningText": {"text": "The clock will know.", "signature": SIGNATURE}}},
        redacted,
        {"text": "Asking."},
        *({"toolUse": {"toolUseId": name, "name": "clock", "input": {}}} for name in "ab"),
    ]
    content = [{"text": "noon"}, {"image": {"format": "png", "source": {"bytes": "cG5n"}}}]
    assert user["content"] == [*({"toolResult": {"toolUseId": n, "content": content}} for n in "ab"), {"text": "Well?"}]


@pytest.mark.parametrize(
    ("refusal", "gone"),
    [
        (Fault(403, "You invoked an unsupported model or your request did not allow prompt caching."), b"cachePoint"),
        (Fault(400, "Malformed input request: extraneous key [cachePoint] is not permitted."), b"cachePoint"),
        (Fault(400, "This model doesn't support the toolConfig.toolChoice.any field."), b"toolChoice"),
        (Fault(400, "This model doesn't support system messages."), b'"system"'),
    ],
)
def test_what_a_model_refuses_is_learned(server, build, refusal, gone):
    server.queue(refusal)
    model = build()
    assert [model(HELLO, tools_to_call_from=[clock]).content for _ in range(2)] == ["Hi", "Hi"]
    assert [gone in request.raw for request in server.requests] == [True, False, False]
    assert b"Be brief." in server.requests[-1].raw


def test_a_model_that_cannot_stream_its_calls_answers_whole(server, build):
    server.queue(Fault(400, "This model doesn't support tool use in streaming mode."), Reply(calls=[Call("clock", {})]))
    model = build()
    assert streamed(model, HELLO, tools_to_call_from=[clock]).tool_calls[0].function.name == "clock"
    assert [request.path.rpartition("/")[2] for request in server.requests] == ["converse-stream", "converse"]


def test_denied_access_is_not_mistaken_for_a_refused_parameter(server, build):
    server.queue(Fault(403, "You don't have access to the model."))
    with pytest.raises(ModelAccessError, match="may invoke this model"):
        build()(HELLO)


@pytest.mark.parametrize(
    ("exception", "kind"),
    [
        ("throttlingException", TransientModelError),
        ("modelStreamErrorException", TransientModelError),
        ("validationException", ModelError),
    ],
)
def test_errors_inside_a_stream(server, build, exception, kind):
    server.queue(Reply("Hi", extra={"exception": exception}))
    with pytest.raises(ModelError, match="It broke") as caught:
        streamed(build(retry=False), HELLO)
    assert type(caught.value).__bases__ == (kind, EventStreamError)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"messages": [ChatMessage.of(MessageRole.USER, "See", ["http://127.0.0.1/a.png"])]}, "not a link"),
        ({"response_format": {"type": "json_object"}}, "needs a schema"),
        ({"tools_to_call_from": [clock], "tool_choice": "sometimes"}, "no tool_choice"),
        ({"top_k": 5}, "top_k.*additionalModelRequestFields"),
    ],
)
def test_what_converse_cannot_express_is_refused(server, build, options, advice):
    with pytest.raises(ConfigurationError, match=advice):
        build().generate(**{"messages": HELLO, **options})
    assert not server.requests


def test_the_sdk_is_not_imported_with_the_class():
    code = "import sys; from ferrule import AmazonBedrockModel; sys.exit('botocore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_plot_that_the_model_refuses_becomes_a_note(server, build):
    server.queue(Fault(400, "This model doesn't support the image content block that you provided."))
    model, plot = build(), ChatMessage.of(MessageRole.TOOL_RESPONSE, "Observation:", [b"plot"])
    assert [streamed(model, [*HELLO, plot]).text for _ in range(2)] == ["Hi", "Hi"]
    assert [b"cannot see" in request.raw for request in server.requests] == [False, True, True]


@pytest.fixture
def named(server):
    return lambda model_id, **options: AmazonBedrockModel(model_id, api_base=server.url, api_key="key", **options)


def step(call_id="a", name="clock", **fields):
    call = {"id": call_id, "function": {"name": name, "arguments": {}}}
    result = ChatMessage.of(MessageRole.TOOL_RESPONSE, "noon", tool_call_id=call_id)
    return [ChatMessage(MessageRole.ASSISTANT, None, [call], **fields), result]


@pytest.mark.parametrize(
    ("model_id", "options", "limits"),
    [
        (CLAUDE, {}, [32_000]),
        (CLAUDE, {"max_tokens": 500}, [500]),
        (CLAUDE, {"inferenceConfig": {"maxTokens": 500}}, [500]),
        (CLAUDE, {"additionalModelRequestFields": {"thinking": {"budget_tokens": 40_000}}}, [44_096]),
        ("anthropic.claude-3-haiku-20240307-v1:0", {}, [32_000, None]),
        ("us.amazon.nova-pro-v1:0", {}, [None]),
    ],
)
def test_claude_has_room_to_think(server, named, model_id, options, limits):
    assert named(model_id, **options)(HELLO).text == "Hi"
    assert [request.body.get("inferenceConfig", {}).get("maxTokens") for request in server.requests] == limits


@pytest.mark.parametrize("ask", [AmazonBedrockModel.generate, streamed])
def test_a_reply_says_whether_a_call_was_forced(build, named, ask):
    models = [build(), build(tool_choice="auto"), named(CLAUDE)]
    assert [ask(model, HELLO, tools_to_call_from=[clock]).tool_choice for model in models] == [None, "auto", "auto"]
    assert ask(models[1], HELLO).tool_choice is None


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("reason", ["malformed_tool_use", "malformed_model_output"])
def test_a_malformed_reply_is_no_answer(server, build, reason, stream):
    server.queue(Reply("I shall ask the", extra={"stop": reason}), "It is noon.")
    agent = ToolCallingAgent([clock], build(tool_choice="auto"), stream_outputs=stream, verbosity_level=-1)
    assert agent.run("When?") == "It is noon."


@pytest.mark.parametrize("ask", [AmazonBedrockModel.generate, streamed])
def test_interleaved_thinking_keeps_its_place(server, named, ask):
    thought = {"reasoningContent": {"reasoningText": {"text": ""}}}
    call = {"toolUse": {"toolUseId": "a", "name": "clock", "input": {}}}
    content = [{"reasoningContent": {"redactedContent": ""}}, {"text": "Asking."}, thought, call]
    server.queue(Reply(extra={"content": content}))
    model = named(CLAUDE, tool_choice="auto")
    reply = ChatMessage.from_dict(json.loads(ask(model, HELLO, tools_to_call_from=[clock]).model_dump_json()))
    model([*HELLO, reply, step()[1]], tools_to_call_from=[clock])
    _, request = server.requests
    assert list(map(list, request.body["messages"][1]["content"])) == list(map(list, content))


def test_of_the_reasoning_in_an_old_run_only_the_unsigned_goes_back(server, build):
    signed = [{"reasoningText": {"text": "Signed.", "signature": SIGNATURE}}, {"redacted": "c2VhbGVk"}]
    unsigned = {"reasoningText": {"text": "Unsigned."}}
    first, second = (step(provider_data={"bedrock_reasoning": blocks}) for blocks in (signed, [unsigned]))
    build()([*HELLO, *first, *second], tools_to_call_from=[clock])
    blocks = [block for message in server.requests[0].body["messages"] for block in message["content"]]
    assert [block for block in blocks if "reasoningContent" in block] == [{"reasoningContent": unsigned}]


def test_names_and_ids_that_claude_would_refuse_are_rewritten(server, named):
    history = [*HELLO, *step("functions.clock:0", "the clock"), *step("functions.clock:0")]
    assert named(CLAUDE, tool_choice="auto")(history, tools_to_call_from=[clock]).text == "Hi"
    assert len(server.requests) == 1


def test_a_model_that_wants_results_alone_gets_a_turn_between(server, named):
    history = [*HELLO, *step(), {"role": "user", "content": "And now?"}]
    assert named("mistral.mistral-large-3-675b-instruct")(history, tools_to_call_from=[clock]).text == "Hi"
    assert [len(request.body["messages"]) for request in server.requests] == [3, 5]


def test_a_photo_is_made_to_fit(server, build):
    noise = Image.frombytes("RGB", (8100, 200), random.Random(0).randbytes(8100 * 200 * 3))
    assert build()([ChatMessage.of(MessageRole.USER, "See.", [noise])]).text == "Hi"
    assert "image" in server.requests[0].body["messages"][0]["content"][1]


def test_throttling_is_a_rate_limit_and_no_overflow(server, build):
    server.queue(Fault(429, "Too many tokens, please wait before trying again."))
    with pytest.raises(TransientModelError) as caught:
        build(retry=False)(HELLO)
    assert caught.value.rate_limited


@pytest.mark.parametrize("ask", [AmazonBedrockModel.generate, streamed])
def test_cache_writes_are_counted_and_priced(server, build, ask):
    written = {"cacheWriteInputTokens": 500, "cacheDetails": [{"ttl": "1h", "inputTokens": 200}]}
    server.queue(Reply("Hi", input_tokens=1100, cached_tokens=1000, output_tokens=50, extra={"usage": written}))
    prices = {"input": 1, "output": 10, "cached_input": 0.1, "cache_write": 2, "cache_write_1h": 4}
    usage = ask(build(prices=prices), HELLO).token_usage
    assert (usage.input_tokens, usage.cost) == (1600, pytest.approx((100 + 100 + 600 + 800 + 500) / 1e6))


@pytest.mark.parametrize(
    ("model_id", "action_format", "priced"),
    [
        (CLAUDE, "native", True),
        (f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/{CLAUDE}", "native", True),
        ("us.amazon.nova-pro-v1:0", "native", True),
        ("arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123", "text", False),
    ],
)
def test_native_code_and_prices_are_for_known_models_at_aws(named, model_id, action_format, priced):
    at_aws, elsewhere = AmazonBedrockModel(model_id, api_key="key"), named(model_id)
    assert (at_aws.action_format, at_aws.reports_cost) == (action_format, priced)
    assert (elsewhere.action_format, elsewhere.reports_cost) == ("text", False)


@pytest.mark.parametrize("ask", [AmazonBedrockModel.generate, streamed])
def test_a_subclass_edits_the_converse_request_in_prepare_completion_kwargs(server, ask):
    class Own(AmazonBedrockModel):
        def _prepare_completion_kwargs(self, messages, **kwargs):
            request = super()._prepare_completion_kwargs(messages, **kwargs)
            request["inferenceConfig"]["maxTokens"] += 1
            return request

    options = {"api_base": server.url, "api_key": "bedrock-key", "max_tokens": 8}
    for kind in (AmazonBedrockModel, Own):
        assert ask(kind("vendor.m:0", **options), HELLO, ["END"], tools_to_call_from=[clock]).content == "Hi"
    plain, own = server.requests
    assert (own.path, own.body) == (plain.path, plain.body | {"inferenceConfig": own.body["inferenceConfig"]})
    assert own.body["inferenceConfig"] == {"maxTokens": 9, "stopSequences": ["END"]}
