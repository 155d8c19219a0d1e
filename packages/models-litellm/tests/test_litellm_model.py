import asyncio
import os
import subprocess
import sys
from typing import Any
from unittest.mock import ANY

import pytest

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule.errors import ConfigurationError, ModelError, TransientModelError
from ferrule.models import REMOVE_PARAMETER, ChatMessage, MessageRole, agglomerate_stream_deltas, load_model
from ferrule_conformance.anthropic_server import AnthropicServer
from ferrule_conformance.chat_server import Call, ChatServer, Fault, Reply
from ferrule_conformance.responses_server import ResponsesServer
from ferrule_models_litellm import LiteLLMModel, LiteLLMRouterModel
from ferrule_providers import Prompt

pytestmark = pytest.mark.needs("LiteLLM, which is slow to import")

HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
CLAUDE = "anthropic/claude-sonnet-4-6"
MARKER = {"type": "ephemeral"}


@tool
def clock() -> str:
    """Tell the time."""
    return "noon"


@pytest.fixture(autouse=True)
def _no_keys(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")):
            monkeypatch.delenv(name)


@pytest.fixture
def chat():
    with ChatServer(default="Hi") as server:
        yield server


@pytest.fixture
def anthropic():
    with AnthropicServer(default="Hi from Claude") as server:
        yield server


@pytest.fixture
def as_vendor(monkeypatch):
    """A model with no address of its own, whose requests reach a stand-in at the last moment."""

    def build(model_id, server, **options):
        model = LiteLLMModel(model_id, api_key="k", **options)
        completion = model.client.completion
        monkeypatch.setattr(model.client, "completion", lambda **sent: completion(**sent, api_base=server.url))
        return model

    return build


def deployment(group, model, server):
    return {"model_name": group, "litellm_params": {"model": model, "api_base": server.url, "api_key": "router-key"}}


def test_claude_gets_cache_markers_unless_they_are_removed(anthropic):
    load_model(f"litellm:{CLAUDE}", api_base=anthropic.url)(HELLO)
    LiteLLMModel(CLAUDE, anthropic.url, cache_control_injection_points=REMOVE_PARAMETER)(HELLO)
    marked, plain = anthropic.requests
    assert marked.body["system"][-1]["cache_control"] == MARKER
    assert marked.body["messages"][-1]["content"][-1]["cache_control"] == MARKER
    assert b"cache_control" not in plain.raw


def test_other_models_get_no_markers(chat):
    LiteLLMModel("openai/m", chat.url)(HELLO)
    assert chat.requests[0].body == {"model": "m", "messages": HELLO}


def test_refused_markers_are_left_out(anthropic):
    anthropic.queue(Fault(400, "system.0.cache_control: Extra inputs are not permitted"))
    LiteLLMModel(CLAUDE, anthropic.url)(HELLO)
    assert [b"cache_control" in request.raw for request in anthropic.requests] == [True, False]


@pytest.mark.parametrize("stream", [False, True])
def test_signed_thinking_goes_back_and_the_cache_marker_follows_the_result(anthropic, stream):
    anthropic.queue(
        Reply(calls=[Call("clock", {})], reasoning="The clock will know."),
        Reply(calls=[Call("final_answer", {"answer": "noon"}, "call_2")]),
    )
    model = LiteLLMModel(CLAUDE, anthropic.url, thinking={"type": "enabled", "budget_tokens": 1024})
    assert ToolCallingAgent([clock], model, stream_outputs=stream, verbosity_level=-1).run("When?") == "noon"
    _, call, result = anthropic.requests[-1].body["messages"]
    assert call["content"][0] == {"type": "thinking", "thinking": "The clock will know.", "signature": ANY}
    assert len(anthropic.requests) == 3  # so the stand-in took the signature
    assert result["content"][-1]["cache_control"] == MARKER


def test_cost_comes_from_the_price_table_streamed_or_not(chat, as_vendor):
    chat.default = Reply("Hi", input_tokens=1000, cached_tokens=400, output_tokens=10)
    model = as_vendor("openai/gpt-4o-mini", chat)
    price = model.client.model_cost["gpt-4o-mini"]
    cost = 600 * price["input_cost_per_token"] + 400 * price["cache_read_input_token_cost"]
    cost += 10 * price["output_cost_per_token"]
    replies = [model(HELLO), agglomerate_stream_deltas(list(model.generate_stream(HELLO)))]
    assert [reply.token_usage.cost for reply in replies] == pytest.approx([cost, cost])


@pytest.mark.parametrize("name", ["openai/m", "openai/gpt-4o-mini"])
@pytest.mark.parametrize("routed", [False, True])
def test_a_server_of_ones_own_has_no_cost(chat, name, routed):
    model = LiteLLMRouterModel("g", [deployment("g", name, chat)]) if routed else LiteLLMModel(name, chat.url)
    assert model.reports_cost is False
    replies = [model(HELLO), agglomerate_stream_deltas(list(model.generate_stream(HELLO)))]
    assert [reply.token_usage.cost for reply in replies] == [None, None]


def test_a_parameter_that_litellm_itself_refuses_is_left_out(chat):
    chat.queue("Hi END more")
    assert LiteLLMModel("openai/gpt-5", chat.url)(HELLO, ["END"]).content == "Hi "
    assert ["stop" in request.body for request in chat.requests] == [False]


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: LiteLLMModel(), "needs a model_id"),
        (lambda: LiteLLMModel("no-such-model"), "PROVIDER/MODEL"),
        (lambda: LiteLLMModel(CLAUDE), "ANTHROPIC_API_KEY"),
        (lambda: LiteLLMModel("gpt-4o"), "OPENAI_API_KEY"),
        (lambda: LiteLLMRouterModel("group", [{"model": CLAUDE}]), "litellm_params"),
    ],
)
def test_a_missing_setting_is_named_before_any_request(monkeypatch, build, advice):
    monkeypatch.setattr(LiteLLMModel, "post", lambda *_: pytest.fail("a request was made"))
    with pytest.raises(ConfigurationError, match=advice):
        build()(HELLO)


def test_the_router_falls_back_to_another_provider(chat, anthropic):
    chat.default = Fault(503)
    deployments = [deployment("main", "openai/m", chat), deployment("spare", CLAUDE, anthropic)]
    model = LiteLLMRouterModel("main", deployments, {"fallbacks": [{"main": ["spare"]}]}, retry=False)
    assert model(HELLO).content == "Hi from Claude"
    assert [b"cache_control" in request.raw for request in chat.requests + anthropic.requests] == [False, True]
    assert "router-key" not in str(model.to_dict())


def test_a_router_whose_deployments_all_rest_says_how_long(chat):
    chat.default = Fault(429)
    deployments = [deployment("main", "openai/a", chat), deployment("main", "openai/b", chat)]
    model = LiteLLMRouterModel("main", deployments, {"cooldown_time": 60}, retry=False)
    for _ in range(3):
        with pytest.raises(TransientModelError) as caught:
            model(HELLO)
    assert len(chat.requests) == 2
    assert 0 < caught.value.retry_after <= 60


def test_the_sdk_is_imported_late_fetches_nothing_and_stays_quiet(anthropic, tmp_path):
    anthropic.queue(Fault(500, headers={"Retry-After": "0"}))
    (tmp_path / ".env").write_text("LOADED=1\n")
    code = f"""
import asyncio, logging, os, sys
from ferrule import LiteLLMModel
assert "litellm" not in sys.modules

def only_loopback(event, args):
    if event == "socket.getaddrinfo" and args[0] not in ("127.0.0.1", b"127.0.0.1"):
        print("looked up", args[0])
        raise OSError

sys.addaudithook(only_loopback)
model = LiteLLMModel({CLAUDE!r}, {anthropic.url!r})
list(model.generate_stream({HELLO!r}))
asyncio.run(model.agenerate({HELLO!r}))
print(logging.root.handlers, logging.root.level, os.getenv("LOADED"))
"""
    command, environment = [sys.executable, "-c", code], {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("[] 30 None\n", "")


PLOT = [*HELLO, ChatMessage.of(MessageRole.TOOL_RESPONSE, "Observation:", [b"plot"])]


@pytest.mark.parametrize("route", ["deepseek", "docker_model_runner", "heroku", "publicai", "sambanova"])
def test_an_image_that_litellm_would_drop_is_not_lost_in_silence(chat, route):
    model = LiteLLMModel(f"{route}/m", api_base=chat.url, api_key="k")
    assert model(PLOT).content == "Hi"
    assert b"which this model cannot see" in chat.requests[0].raw
    with pytest.raises(ModelError, match="cannot see images"):
        model([ChatMessage.of(MessageRole.USER, "What is this?", [b"photo"])])
    assert len(chat.requests) == 1


@pytest.mark.parametrize("route", ["openai", "hosted_vllm", "groq"])
def test_a_plot_that_the_server_refuses_becomes_a_note(chat, route):
    chat.queue(Fault(400, "m is not a multimodal model"))
    assert LiteLLMModel(f"{route}/m", api_base=chat.url, api_key="k")(PLOT).content == "Hi"
    assert [(b"image_url" in each.raw, b"cannot see" in each.raw) for each in chat.requests] == [
        (True, False),
        (False, True),
    ]


def test_a_router_knows_that_a_deployment_would_drop_an_image(chat):
    deployment = {"model": "sambanova/m", "api_base": chat.url, "api_key": "k"}
    LiteLLMRouterModel("group", [{"model_name": "group", "litellm_params": deployment}])(PLOT)
    assert b"which this model cannot see" in chat.requests[0].raw


def test_a_cost_that_the_server_states_is_kept(chat, monkeypatch):
    counts = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "cost": 0.25}
    monkeypatch.setattr("ferrule_conformance.chat_server._usage", lambda _: counts)
    model = LiteLLMModel("openai/gpt-4o-mini", chat.url)
    replies = [model(HELLO), agglomerate_stream_deltas(list(model.generate_stream(HELLO)))]
    assert [reply.token_usage.cost for reply in replies] == [0.25, 0.25]


@pytest.mark.parametrize(
    ("model_id", "address", "action_format", "reports_cost"),
    [
        ("openai/gpt-6.2-sol", None, "native", True),
        ("gpt-6.2-sol", "https://api.openai.com/v1", "native", True),
        ("openai/responses/gpt-6.2-sol", None, "native", True),
        ("anthropic/claude-sonnet-5-5", None, "native", True),
        ("gemini/gemini-3.8-flash", None, "native", True),
        ("bedrock/us.anthropic.claude-sonnet-5-5", None, "native", True),
        ("azure/gpt-6.2-sol", "https://mine.openai.azure.com", "native", True),
        ("azure/my-deployment", "https://mine.openai.azure.com", "text", None),
        ("openrouter/some/model", None, "text", True),
        ("openai/deepseek-chat", "https://api.deepseek.com", "text", True),
        ("openai/gpt-6.2-sol", "http://localhost:4000", "text", False),
        ("anthropic/claude-sonnet-5-5", "https://gateway.example.com", "text", False),
        ("openai/never-heard-of-it", None, "text", False),
        ("no-such-model", None, "text", False),
        ("ollama_chat/qwen3", None, "text", False),
    ],
)
def test_the_route_decides_the_action_format_and_the_cost(model_id, address, action_format, reports_cost):
    model = LiteLLMModel(model_id, address)
    assert (model.action_format, model.reports_cost) == (action_format, reports_cost)


def test_an_address_in_the_environment_is_not_the_vendors(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:4000")
    assert LiteLLMModel("openai/gpt-6.2-sol").action_format == "text"


def test_a_router_is_native_only_if_every_deployment_is(chat):
    hosted = {"model_name": "main", "litellm_params": {"model": CLAUDE, "api_key": "k"}}
    assert LiteLLMRouterModel("main", [hosted]).action_format == "native"
    assert LiteLLMRouterModel("main", [hosted, deployment("spare", "openai/m", chat)]).action_format == "text"


@pytest.mark.parametrize("stream", [False, True])
def test_openai_gets_its_reasoning_back_and_stores_nothing(stream):
    code = Call("python_interpreter", {"code": "print(clock())"})
    with ResponsesServer(Reply(calls=[code], reasoning="The clock will know."), "At noon.") as server:
        model = LiteLLMModel("openai/responses/gpt-6.2-sol", server.url)
        options = {"action_format": "native", "executor_type": "inprocess", "verbosity_level": -1}
        assert CodeAgent([clock], model, stream_outputs=stream, **options).run("When?") == "At noon."
    second = server.requests[1].body
    (reasoning,) = (item for item in second["input"] if item["type"] == "reasoning")
    assert (second["store"], bool(reasoning["encrypted_content"])) == (False, True)


def test_openai_itself_is_asked_to_store_nothing():
    payload = LiteLLMModel("gpt-6.2-sol", api_key="k").build_request(Prompt(HELLO, tools=[clock]))
    assert (payload["store"], payload["include"]) == (False, ["reasoning.encrypted_content"])
    hosted = [
        {"model_name": name, "litellm_params": {"model": name, "api_key": "k"}} for name in ("gpt-6.2-sol", CLAUDE)
    ]
    router = LiteLLMRouterModel("gpt-6.2-sol", hosted)
    assert "include" not in router.build_request(Prompt(HELLO, tools=[clock]))  # which Claude would refuse
    assert [each["litellm_params"].get("store") for each in router.client.model_list] == [False, None]


def test_a_proxy_that_takes_tools_only_in_responses_gets_them_there():
    class Proxy(ResponsesServer):
        def check(self, request):
            return ChatServer.check(self, request) if "messages" in request.body else super().check(request)

        vendor = "openai"

    with Proxy(default=Reply(calls=[Call("final_answer", {"answer": "noon"})])) as server:
        agent = ToolCallingAgent([], LiteLLMModel("openai/gpt-6.2-sol", server.url), verbosity_level=-1)
        assert [agent.run("When?"), agent.run("When?")] == ["noon", "noon"]
    assert [request.path for request in server.requests] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]


@pytest.mark.parametrize("drop_params", [False, True])
def test_text_is_the_answer_of_a_claude_that_cannot_be_forced_to_call(anthropic, drop_params):
    model = LiteLLMModel("anthropic/claude-sonnet-5-5", anthropic.url, drop_params=drop_params)
    assert ToolCallingAgent([clock], model, verbosity_level=-1).run("Hi") == "Hi from Claude"
    assert len(anthropic.requests) == 1


def test_gemini_is_not_told_that_any_value_is_an_object(chat):
    @tool
    def keep(value: Any, row: list, pair: tuple[int, str]) -> None:
        """Keep them."""

    chat.default = Fault(400)
    with pytest.raises(ModelError):
        LiteLLMModel("gemini/gemini-3.8-flash", chat.url, "k")(HELLO, tools_to_call_from=[keep])
    sent = chat.requests[0].body["tools"][0]["function_declarations"][0]["parameters"]["properties"]
    schemas = sent["value"], sent["row"]["items"], sent["pair"]["items"]
    value, row, pair = ({option["type"] for option in schema["anyOf"]} for schema in schemas)
    assert value == row == {"string", "number", "boolean", "object", "array"}
    assert pair == {"integer", "string"}


@pytest.mark.parametrize("route", ["openai", "hosted_vllm", "router"])
@pytest.mark.parametrize(
    "ending",
    [
        '{"object": "error", "message": "Lost"}\n\ndata: [DONE]',
        *(
            f'{{"choices": [{{"index": 0, "delta": {{}}, "finish_reason": "{reason}"}}]}}'
            for reason in ("network_error", "null")
        ),
    ],
)
def test_a_failure_that_litellm_calls_a_stop_is_a_failure(chat, route, ending):
    regular = chat.events
    chat.events = lambda reply, request: [*list(regular(reply, request))[:2], f"data: {ending}\n\n".encode()]
    if route == "router":
        model = LiteLLMRouterModel("g", [deployment("g", "openai/m", chat)], retry=False)
    else:
        model = LiteLLMModel(f"{route}/m", chat.url, retry=False)

    async def read():
        return [delta async for delta in model.agenerate_stream(HELLO)]

    for call in (lambda: list(model.generate_stream(HELLO)), lambda: asyncio.run(read())):
        with pytest.raises(TransientModelError):
            call()
