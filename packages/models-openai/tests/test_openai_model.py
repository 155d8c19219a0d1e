import asyncio
import json
import subprocess
import sys

import pytest

from ferrule import tool
from ferrule.errors import ConfigurationError, ModelError, TransientModelError
from ferrule.models import ChatMessage, MessageRole, RetryPolicy, agglomerate_stream_deltas, load_model
from ferrule_conformance.chat_server import Call, ChatServer, Fault, Reply
from ferrule_models_openai import AzureOpenAIModel, OpenAIModel

HELLO = [{"role": "user", "content": "Hello"}]

pytestmark = pytest.mark.usefixtures("no_settings")


@tool
def clock() -> str:
    """Tell the time."""
    return "noon"


@pytest.fixture
def server():
    with ChatServer(default="Hi") as server:
        yield server


def bodies(server, name):
    return [request.body.get(name) for request in server.requests]


@pytest.mark.parametrize("name", ["openai", "OpenAIModel", "OpenAIServerModel"])
def test_a_local_server_needs_no_key(server, name):
    model = load_model(f"{name}:qwen3:8b", api_base=server.url)
    assert model(HELLO).content == "Hi"
    assert server.requests[0].body == {"model": "qwen3:8b", "messages": HELLO}


def test_the_key_and_the_address_come_from_variables(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from-variable\n")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    OpenAIModel("m", organization="org", project="proj")(HELLO)
    headers = server.requests[0].headers
    assert [headers[name] for name in ("authorization", "openai-organization", "openai-project")] == [
        "Bearer from-variable",
        "org",
        "proj",
    ]


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: OpenAIModel("m"), "OPENAI_API_KEY"),
        (lambda: OpenAIModel("m", api_key="k", client_kwargs={"colour": 1}), "colour"),
        (lambda: AzureOpenAIModel("m", api_key="k"), "AZURE_OPENAI_ENDPOINT"),
        (lambda: AzureOpenAIModel("m", "http://127.0.0.1"), "AZURE_OPENAI_API_KEY"),
    ],
)
def test_a_missing_setting_is_named(build, advice):
    with pytest.raises(ConfigurationError, match=advice):
        build()


def test_azure_addresses_its_deployment(server):
    load_model("azure:prod", api_base=server.url.removesuffix("/v1"), api_key="k", api_version="2025-01-01")(HELLO)
    (request,) = server.requests
    assert request.path == "/openai/deployments/prod/chat/completions?api-version=2025-01-01"
    assert request.headers["api-key"] == "k"


def test_azure_signs_in_with_a_token_provider(server):
    model = AzureOpenAIModel("prod", server.url, client_kwargs={"azure_ad_token_provider": lambda: "entra"})
    model(HELLO)
    asyncio.run(model.agenerate(HELLO))
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer entra"] * 2


def test_a_servers_own_parameters_are_sent(server):
    OpenAIModel("m", server.url, top_k=5, extra_body={"min_p": 0.1})(HELLO)
    assert (bodies(server, "top_k"), bodies(server, "min_p")) == ([5], [0.1])


def test_tool_choice_is_required_until_it_is_refused(server):
    server.queue(Fault(400, "tool_choice 'required' is incompatible with thinking."))
    model = OpenAIModel("m", server.url, parallel_tool_calls=False)
    for tools in ([clock], [clock], None):
        model(HELLO, tools_to_call_from=tools)
    assert bodies(server, "tool_choice") == ["required", None, None, None]
    assert bodies(server, "parallel_tool_calls") == [False, False, False, None]


def test_several_refusals_are_learned_in_one_call_even_without_retries(server, caplog):
    server.queue(
        Fault(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        Fault(400, "Unsupported value: 'temperature' does not support 0.2 with this model."),
        Fault(422, "stream_options: Extra inputs are not permitted"),
    )
    model = OpenAIModel("m", server.url, max_tokens=9, temperature=0.2, retry=False)
    for _ in range(2):
        assert agglomerate_stream_deltas(list(model.generate_stream(HELLO))).text == "Hi"
    learned = {"model": "m", "messages": HELLO, "max_completion_tokens": 9, "stream": True}
    assert [request.body for request in server.requests[3:]] == [learned, learned]
    assert [record.getMessage() for record in caplog.records] == [
        "m does not take temperature, so it is no longer sent."
    ]


def test_a_value_out_of_range_is_the_users_to_fix(server):
    server.queue(Fault(400, "temperature must be at most 2."))
    with pytest.raises(ModelError, match="at most 2"):
        OpenAIModel("m", server.url, temperature=7)(HELLO)


def test_a_change_that_did_not_help_is_forgotten(server):
    server.queue(*[Fault(400, "Cannot stop to read this image.")] * 2)
    model = OpenAIModel("m", server.url)
    with pytest.raises(ModelError, match="this image"):
        model(HELLO, ["END"])
    model(HELLO, ["END"])
    assert bodies(server, "stop") == [["END"], None, ["END"]]


def test_stop_sequences_past_the_fourth_are_cut_on_our_side(server):
    server.queue("one E two")
    assert OpenAIModel("m", server.url)(HELLO, list("ABCDE")).content == "one "
    assert bodies(server, "stop") == [list("ABCD")]


def test_stop_is_withheld_from_a_server_that_stops_inside_the_thinking(server):
    server.queue("<think>I shall write <code>1")
    model = OpenAIModel("m", server.url)
    assert [model(HELLO, ["</code>"]).content for _ in range(2)] == ["", "Hi"]
    assert bodies(server, "stop") == [["</code>"], None]


def test_reasoning_goes_back_with_calls_until_it_is_refused(server):
    server.queue(Reply(calls=[Call("clock", {})], reasoning="Ask."), Fault(400, "reasoning_content is unsupported"))
    model = OpenAIModel("m", server.url)
    reply = model(HELLO, tools_to_call_from=[clock])
    result = ChatMessage.of(MessageRole.TOOL_RESPONSE, "noon", tool_call_id="call_1")
    model([*HELLO, reply, result], tools_to_call_from=[clock])
    assert [messages[1].get("reasoning_content") for messages in bodies(server, "messages")[1:]] == ["Ask.", None]


def test_a_stream_starts_again_only_if_none_of_it_was_seen(server):
    server.queue(Reply("", trouble="drop"), Reply("A reply of some length", trouble="drop"))
    model = OpenAIModel("m", server.url)
    model.retry_policy = RetryPolicy(first_wait=0.001)
    with pytest.raises(TransientModelError, match="broke off"):
        list(model.generate_stream(HELLO))
    assert len(server.requests) == 2


def test_a_time_out_is_transient(server):
    server.queue(Reply("Hi", trouble="stall"))
    with pytest.raises(TransientModelError, match="in time"):
        OpenAIModel("m", server.url, timeout=(60, 0.05), retry=False)(HELLO)


@pytest.mark.parametrize(
    ("body", "kind", "advice"),
    [
        (b"<html>Sign in</html>", "text/html", "address"),
        (b"{}", "application/json", "address"),
        (json.dumps({"error": {"message": "Upstream is down", "code": 502}}).encode(), "application/json", "Upstream"),
    ],
)
def test_a_status_of_200_without_a_reply_is_an_error(server, body, kind, advice):
    server.queue(Fault(200, body=body, headers={"Content-Type": kind}))
    with pytest.raises(TransientModelError, match=advice):
        OpenAIModel("m", server.url, retry=False)(HELLO)


def test_an_error_inside_a_stream_is_transient(server):
    server.queue(Fault(200, body=b'data: {"error": {"message": "Overloaded"}}\n\n'))
    with pytest.raises(TransientModelError, match="Overloaded"):
        list(OpenAIModel("m", server.url, retry=False).generate_stream(HELLO))


def test_each_loop_has_one_async_client_which_ends_with_it(server):
    clients = []

    class Watched(OpenAIModel):
        def create_async_client(self):
            clients.append(super().create_async_client())
            return clients[-1]

    async def twice():
        await asyncio.gather(model.agenerate(HELLO), model.agenerate(HELLO))

    model = Watched("m", server.url)
    asyncio.run(twice())
    asyncio.run(twice())
    assert [client.is_closed() for client in clients] == [True, True]
    assert all(request.headers["user-agent"].startswith("AsyncOpenAI") for request in server.requests)


def test_async_calls_use_the_users_own_client(server):
    import openai

    def client():
        return openai.OpenAI(base_url=server.url, api_key="own")

    class Own(OpenAIModel):
        def create_client(self):
            return openai.OpenAI(**self.client_kwargs)

    replaced = OpenAIModel("m", server.url)
    replaced.client = client()
    for model in (OpenAIModel("m", client=client()), Own("m", server.url, "own"), replaced):
        asyncio.run(model.agenerate(HELLO))
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer own"] * 3
    assert all(request.headers["user-agent"].startswith("OpenAI") for request in server.requests)


def test_the_sdk_is_not_imported_with_the_class():
    code = "import sys; from ferrule import OpenAIModel; sys.exit('openai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_base_url_is_taken_for_api_base(server):
    assert OpenAIModel("m", base_url=server.url).to_dict() == {"model_id": "m", "api_base": server.url}


def test_base_url_beside_api_base_is_no_parameter_of_the_request(server):
    OpenAIModel("m", server.url, base_url=server.url)(HELLO)
    assert server.requests[0].body == {"model": "m", "messages": HELLO}
