import json
import logging
import os
import subprocess
import sys
import traceback

import anthropic
import pytest
from PIL import Image

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule.errors import ConfigurationError, ModelAccessError, ModelError, ModelRefusal, TransientModelError
from ferrule.models import REMOVE_PARAMETER, ChatMessage, MessageRole, agglomerate_stream_deltas, load_model
from ferrule_conformance.anthropic_server import AnthropicServer, Call, Fault, Reply
from ferrule_models_anthropic import AnthropicModel

SONNET = "claude-sonnet-5-5"
HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
MARKER = {"cache_control": {"type": "ephemeral"}}
QUIET = {"verbosity_level": -1}


@tool
def clock() -> str:
    """Tell the time."""
    return "noon"


@pytest.fixture(autouse=True)
def _no_anthropic_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("ANTHROPIC_"):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME"):  # where the SDK looks for a profile
        monkeypatch.setenv(name, str(tmp_path))


@pytest.fixture
def server():
    with AnthropicServer(default="Hi") as server:
        yield server


@pytest.fixture
def build(server):
    return lambda name=SONNET, **options: load_model(f"anthropic:{name}", api_base=server.url, **options)


def text(words, **more):
    return {"type": "text", "text": words, **more}


def answered(reply):
    results = [ChatMessage.of(MessageRole.TOOL_RESPONSE, "noon", tool_call_id=call.id) for call in reply.tool_calls]
    return [ChatMessage.from_dict(json.loads(reply.model_dump_json())), *results]


def test_a_request_in_the_apis_own_terms(server, build):
    thinking = {"type": "adaptive", "display": "summarized"}
    model = build(thinking=thinking, reasoning_effort="low", parallel_tool_calls=False, metadata={"user_id": "u"})
    assert model(HELLO, ["END", "\n"], tools_to_call_from=[clock]).tool_choice == "auto"
    (request,) = server.requests
    assert request.path == "/v1/messages"
    assert request.body == {
        "model": SONNET,
        "max_tokens": 64_000,
        "system": [text("Be brief.", **MARKER)],
        "messages": [{"role": "user", "content": [text("Hello", **MARKER)]}],
        "tools": [{"name": "clock", "description": "Tell the time.", "input_schema": clock.parameters}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "stop_sequences": ["END"],
        "thinking": thinking,
        "output_config": {"effort": "low"},
        "metadata": {"user_id": "u"},
        "stream": True,
    }


def test_a_call_is_forced_until_the_model_refuses_that(server, build):
    assert build("claude-sonnet-4-6")(HELLO, tools_to_call_from=[clock]).tool_choice is None
    agent = ToolCallingAgent([clock], build(), **QUIET)
    server.queue(Reply(calls=[Call("clock", {})]), "It is noon.")
    assert agent.run("When?") == "It is noon."
    assert [request.body["tool_choice"]["type"] for request in server.requests] == ["any", "any", "auto", "auto"]


def test_an_older_model_gets_a_limit_that_it_takes_but_the_users_own_is_kept(server, build):
    model = build("claude-3-5-haiku")
    assert [model(HELLO).text for _ in range(2)] == ["Hi", "Hi"]
    assert [request.body["max_tokens"] for request in server.requests] == [64_000, 32_000, 8192, 8192]
    with pytest.raises(ModelError, match="200000 > 128000"):
        build(max_tokens=200_000)(HELLO)
    assert build(max_tokens=REMOVE_PARAMETER)(HELLO).text == "Hi"


def test_a_refused_temperature_is_given_up_with_a_warning(build, caplog):
    with caplog.at_level(logging.WARNING):
        assert build(temperature=0.2)(HELLO).text == "Hi"
    assert "does not take temperature" in caplog.text


def test_cache_markers_follow_the_last_two_user_messages(server, build):
    turns = [{"role": ("user", "assistant")[number % 2], "content": str(number)} for number in range(5)]
    hour = {"type": "ephemeral", "ttl": "1h"}
    build(cache_control=hour)(turns)
    build(prompt_caching=False)(turns)
    build()([{"role": "user", "content": [text("A book.", **MARKER), text("A question.")]}])
    marked, plain, own = server.requests
    markers = [message["content"][0].get("cache_control") for message in marked.body["messages"]]
    assert markers == [None, None, hour, None, hour]
    assert [request.raw.count(b"cache_control") for request in (marked, plain, own)] == [2, 0, 1]


def test_a_gateway_may_refuse_cache_markers(server, build):
    server.queue(Fault(400, "system.0.cache_control: Extra inputs are not permitted"))
    assert build()(HELLO).text == "Hi"
    assert [b"cache_control" in request.raw for request in server.requests] == [True, False]


def test_hidden_redacted_and_interleaved_thinking_goes_back_as_it_came(server, build):
    calls = [{"type": "tool_use", "id": name, "name": "clock", "input": {}} for name in "ab"]
    hidden, note = {"type": "thinking", "thinking": ""}, {"type": "thinking", "thinking": "Once more."}
    content = [hidden, {"type": "redacted_thinking"}, text("Asking."), calls[0], note, calls[1]]
    server.queue(Reply(extra={"content": content}))
    model = build(tool_choice="auto")
    reply = model(HELLO, tools_to_call_from=[clock])
    assert (reply.text, reply.reasoning, reply.tool_calls[0].function.arguments) == ("Asking.", "Once more.", "{}")
    for said in ("Asking.", "Edited."):
        reply.content = said
        model([*HELLO, *answered(reply)], tools_to_call_from=[clock])
    _, intact, edited = server.requests
    assert [block["type"] for block in intact.body["messages"][1]["content"]] == [block["type"] for block in content]
    assert edited.body["messages"][1]["content"] == [text("Edited."), *calls]


def test_a_turn_that_lost_its_budgeted_thinking_goes_on_without(server, build):
    server.queue(Reply(calls=[Call("clock", {})], reasoning="The clock will know."))
    model = build("claude-haiku-4-5", thinking={"type": "enabled", "budget_tokens": 2000})
    steps = answered(model(HELLO, tools_to_call_from=[clock]))
    assert model([{"role": "user", "content": "Another task."}, *steps], tools_to_call_from=[clock]).text == "Hi"
    model(HELLO)
    assert ["thinking" in request.body for request in server.requests] == [True, True, False, True]


def test_a_history_from_another_model_is_accepted(server, build):
    call = {"id": "functions.clock:0", "function": {"name": "clock", "arguments": {}}}
    foreign = {"reasoning_content": "Hm.", "bedrock_reasoning": [{"reasoningText": {"text": "Hm.", "signature": "s"}}]}
    step = answered(ChatMessage(MessageRole.ASSISTANT, None, [call], provider_data=foreign))
    assert build(tool_choice="auto")([*HELLO, *step, *step], tools_to_call_from=[clock]).text == "Hi"
    (request,) = server.requests
    assert b"Hm." not in request.raw
    assert request.raw.count(b'"tool_result"') == 2


def test_a_tools_image_is_in_its_result_and_fits(server, build):
    @tool
    def camera() -> Image.Image:
        """Take a photo."""
        return Image.new("RGB", (9000, 90), "red")

    camera.shown_images = 1
    server.queue(Reply(calls=[Call("camera", {})]), "Red.")
    assert ToolCallingAgent([camera], build(tool_choice="auto"), **QUIET).run("Which colour?") == "Red."
    _, request = server.requests
    (result,) = request.body["messages"][-1]["content"]
    assert result["content"][-1]["source"]["media_type"] == "image/png"


def test_links_and_the_apis_own_blocks_are_passed_on(server, build):
    document = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
    link = "http://127.0.0.1/a.png"
    build(prompt_caching=False)([{"role": "user", "content": [document, {"type": "image", "image": link}]}])
    image = {"type": "image", "source": {"type": "url", "url": link}}
    assert server.requests[0].body["messages"][0]["content"] == [document, image]


def test_a_schema_is_put_in_the_form_that_claude_takes(server, build):
    schema = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}}
    build()(HELLO, response_format={"type": "json_schema", "json_schema": {"name": "person", "schema": schema}})
    (request,) = server.requests
    assert "minimum" in request.body["output_config"]["format"]["schema"]["properties"]["age"]["description"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"response_format": {"type": "json_object"}}, "needs a schema"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}}, "give each part a type"),
        ({"tools_to_call_from": [clock], "tool_choice": "sometimes"}, "no tool_choice"),
    ],
)
def test_what_the_api_cannot_express_is_refused(server, build, options, advice):
    with pytest.raises(ConfigurationError, match=advice):
        build().generate(HELLO, **options)
    assert not server.requests


def test_a_refusal_names_its_grounds_and_runs_no_call(server, build):
    details = {"type": "refusal", "category": "cyber", "explanation": "It could do harm."}
    server.queue(Reply(calls=[Call("clock", {})], finish_reason="refusal", extra={"stop": {"stop_details": details}}))
    agent = ToolCallingAgent([clock], build(), **QUIET)
    with pytest.raises(ModelRefusal, match="cyber: It could do harm"):
        agent.run("When?")
    assert not any(getattr(step, "observations", None) for step in agent.memory.steps)


@pytest.mark.parametrize("reason", ["model_context_window_exceeded", "pause_turn"])
def test_an_unfinished_reply_counts_as_cut_off(server, build, reason):
    server.queue(Reply("So far", extra={"stop": {"stop_reason": reason}}))
    assert build()(HELLO).finish_reason == "length"


def test_a_reply_that_broke_its_schema_is_discarded(server, build):
    server.queue(Reply("{", extra={"stop": {"stop_reason": "schema_enforcement_failed"}}))
    assert build()(HELLO).text == "Hi"


@pytest.mark.parametrize(
    ("status", "kind", "rate_limited"),
    [(529, TransientModelError, False), (429, TransientModelError, True), (400, ModelError, False)],
)
def test_errors_inside_a_stream(server, build, status, kind, rate_limited):
    server.queue(Reply("Hi", extra={"error": Fault(status, "It broke.")}))
    with pytest.raises(ModelError, match=f"{status}: It broke") as caught:
        agglomerate_stream_deltas(list(build(retry=False).generate_stream(HELLO)))
    assert (type(caught.value).__name__, getattr(caught.value, "rate_limited", False)) == (kind.__name__, rate_limited)
    assert isinstance(caught.value, kind)


def test_a_spending_cap_is_named(server, build):
    server.queue(Fault(400, "You have reached your specified workspace API usage limits."))
    with pytest.raises(ModelAccessError, match="quota"):
        build()(HELLO)


def test_cache_writes_are_counted_and_priced(server, build):
    written = {"cache_creation_input_tokens": 500, "cache_creation": {"ephemeral_1h_input_tokens": 200}}
    server.default = Reply("Hi", input_tokens=1100, cached_tokens=1000, output_tokens=50, extra={"usage": written})
    prices = {"input": 1, "output": 10, "cached_input": 0.1, "cache_write": 2, "cache_write_1h": 4}
    usage = build(prices=prices)(HELLO).token_usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (1600, 1000, 50)
    assert usage.cost == pytest.approx((100 * 1 + 1000 * 0.1 + 300 * 2 + 200 * 4 + 50 * 10) / 1e6)


def test_the_price_table_knows_fast_mode(server, build):
    server.queue("Hi", Reply("Hi", extra={"usage": {"speed": "fast"}}))
    model = build("claude-opus-5-5")
    model.price_provider = lambda: "anthropic"
    standard, fast = (model(HELLO).token_usage.cost for _ in range(2))
    assert fast > standard > 0


def test_native_code_and_prices_are_for_the_vendors_endpoint(build):
    class Logged(AnthropicModel):
        def generate(self, *arguments, **options):
            return super().generate(*arguments, **options)

    models = [AnthropicModel(SONNET, api_key="key"), build(), Logged(SONNET, api_key="key")]
    assert [model.action_format for model in models] == ["native", "text", "text"]
    assert [model.reports_cost for model in models] == [True, False, True]


def test_code_as_text_runs_in_the_sandbox(server, build):
    server.queue(Reply("<code>print(6 * 7)</code>", reasoning="Hm."), "<code>final_answer('done')</code>")
    assert CodeAgent([], build(), **QUIET).run("Multiply.") == "done"
    assert len(server.requests) == 2
    assert "42" in server.requests[1].body["messages"][-1]["content"][0]["text"]


def test_keys_are_found_and_a_missing_one_is_named(server, monkeypatch):
    with pytest.raises(ConfigurationError, match="ANTHROPIC_API_KEY"):
        AnthropicModel(SONNET)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", " from-the-environment\n")
    AnthropicModel(SONNET)(HELLO)
    assert "from-the-environment" in str(server.requests[0].headers)


def test_a_token_is_neither_shown_nor_saved(server, build, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another-credential")
    token = "token-of-the-gateway"
    server.queue(Fault(401, f"{token} has expired."))
    model = build(client_kwargs={"auth_token": token, "timeout": 30})
    with pytest.raises(ModelAccessError, match="has expired") as caught:
        model(HELLO)
    assert server.requests[0].headers["authorization"] == f"Bearer {token}"
    assert token not in "".join(traceback.format_exception(caught.value))
    assert model.to_dict() == {"model_id": SONNET, "api_base": server.url, "client_kwargs": {"timeout": 30}}


def test_a_clouds_client_can_be_given(server):
    client = anthropic.AnthropicFoundry(api_key="key", base_url=server.url, max_retries=0)
    assert AnthropicModel(SONNET, client=client)(HELLO).text == "Hi"


def test_bad_client_options_are_named(build):
    with pytest.raises(ConfigurationError, match=r"timeuot.*client_kwargs"):
        build(client_kwargs={"timeuot": 5})


def test_the_sdk_is_not_imported_with_the_class():
    code = "import sys; from ferrule_models_anthropic import AnthropicModel; sys.exit('anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
