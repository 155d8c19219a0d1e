"""Which API a model speaks, and that programs written for Chat Completions keep working."""

import openai
import pytest

from ferrule import CodeAgent, ToolCallingAgent, load_agent, tool
from ferrule.errors import ConfigurationError, ModelError
from ferrule.models import CODEAGENT_RESPONSE_FORMAT, REMOVE_PARAMETER
from ferrule_conformance.chat_server import Call, Fault, Reply
from ferrule_models_openai import AzureOpenAIModel, OpenAIModel

HELLO = [{"role": "user", "content": "Hello"}]
AZURE = "https://shop.openai.azure.com"
NO_TOOLS_IN_CHAT = Fault(
    400,
    "Function tools with reasoning_effort are not supported for gpt-6.2-sol in /v1/chat/completions. To use function "
    "tools, use /v1/responses or set reasoning_effort to 'none'.",
)
CHAT_ONLY = [
    {"seed": 0},
    {"n": 2},
    {"logprobs": True},
    {"frequency_penalty": 0.5},
    {"logit_bias": {"1": 2}},
    {"stop": ["END"]},
    {"max_tokens": 1},
    {"web_search_options": {}},
]

pytestmark = pytest.mark.usefixtures("no_settings")


@tool
def clock() -> str:
    """Tell the time."""
    return "noon"


def sdk(**options):
    return openai.OpenAI(api_key="k", **options)


def with_client(model, client):
    model.client = client
    return model


@pytest.mark.parametrize(
    ("build", "api", "action_format"),
    [
        (lambda: OpenAIModel("m", api_key="k"), "responses", "native"),
        (lambda: OpenAIModel("m", "https://eu.api.openai.com/v1", "k"), "responses", "native"),
        (lambda: OpenAIModel("m", f"{AZURE}/openai/v1/", "k"), "responses", "native"),
        (lambda: OpenAIModel("m", client=sdk()), "responses", "native"),
        (lambda: OpenAIModel("m", api_key="k", seed=None, n=1, stop=REMOVE_PARAMETER), "responses", "native"),
        (lambda: OpenAIModel("m", api_key="k", api="chat"), "chat", "text"),
        (lambda: OpenAIModel("m", "https://api.openai.com.gateway.test/v1", "k"), "chat", "text"),
        (lambda: OpenAIModel("m", client=sdk(base_url="http://127.0.0.1/v1")), "chat", "text"),
        (lambda: with_client(OpenAIModel("m", api_key="k"), sdk(base_url="http://127.0.0.1/v1")), "chat", "text"),
        (lambda: OpenAIModel("m", client=object()), "chat", "text"),
        (lambda: OpenAIModel("m", "http://127.0.0.1/v1", api="responses"), "responses", "text"),
        (lambda: AzureOpenAIModel("m", AZURE, "k"), "responses", "native"),
        (lambda: AzureOpenAIModel("m", AZURE, "k", "2024-10-21"), "chat", "text"),
        (lambda: AzureOpenAIModel("m", AZURE, "k", client_kwargs={"azure_deployment": "other"}), "chat", "text"),
        (lambda: AzureOpenAIModel("m", "https://gateway.test", "k"), "chat", "text"),
    ],
)
def test_the_default_follows_the_endpoint(build, api, action_format):
    model = build()
    assert (model.api, model.action_format) == (api, action_format)


def test_an_address_in_the_variable_counts(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1/v1")
    assert (OpenAIModel("m").api, OpenAIModel("m", client=sdk()).api) == ("chat", "chat")


def test_an_unknown_api_is_named():
    with pytest.raises(ConfigurationError, match='"responses" or "chat", not \'response\''):
        OpenAIModel("m", api_key="k", api="response")


def test_azure_has_one_version_for_both_apis(vendor):
    model = vendor.model("prod", AzureOpenAIModel, azure_endpoint=AZURE)
    model(HELLO), model(HELLO, seed=1)
    assert [
        (server.requests[0].path, server.requests[0].body["model"]) for server in (vendor.responses, vendor.chat)
    ] == [
        ("/openai/responses?api-version=2025-04-01-preview", "prod"),
        ("/openai/deployments/prod/chat/completions?api-version=2025-04-01-preview", "prod"),
    ]


@pytest.mark.parametrize("in_constructor", [True, False])
def test_chat_options_become_their_counterparts(vendor, in_constructor):
    choice = {"type": "function", "function": {"name": "clock"}}
    options = {
        "max_tokens": 100,
        "reasoning_effort": "low",
        "reasoning": {"summary": "auto"},
        "verbosity": "low",
        "response_format": {"type": "json_object"},
        "tools": [{"type": "function", "function": {"name": "clock", "parameters": {}, "strict": True}}],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [choice]}},
        "stream_options": {"include_usage": True},
        "store": None,
        "presence_penalty": 0,
        "top_p": openai.omit,
        "include": ["message.output_text.logprobs"],
    }
    list(vendor.model(**options if in_constructor else {}).generate_stream(HELLO, **{} if in_constructor else options))
    assert vendor.responses.requests[0].body == {
        "model": "gpt-6.2-sol",
        "input": [{"type": "message", "role": "user", "content": "Hello"}],
        "max_output_tokens": 100,
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"verbosity": "low", "format": {"type": "json_object"}},
        "tools": [{"type": "function", "name": "clock", "parameters": {}, "strict": True}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "clock"}]},
        "include": ["reasoning.encrypted_content", "message.output_text.logprobs"],
        "store": False,
        "stream": True,
    }


def test_the_constructor_outranks_a_call_under_another_name(vendor):
    vendor.model(max_tokens=100)(HELLO, max_output_tokens=200)
    vendor.model(text={"format": {"type": "text"}})(HELLO, response_format=CODEAGENT_RESPONSE_FORMAT)
    first, second = (request.body for request in vendor.responses.requests)
    assert (first["max_output_tokens"], second["text"]) == (100, {"format": {"type": "text"}})


@pytest.mark.parametrize("options", CHAT_ONLY, ids=lambda options: next(iter(options)))
def test_an_option_without_a_counterpart_goes_to_chat(vendor, options):
    fixed, free = vendor.model(**options), vendor.model()
    assert fixed(HELLO).raw.choices[0].message.content == "Hi"
    free(HELLO, **options), free(HELLO, extra_body=options), free(HELLO)
    assert (fixed.action_format, vendor.apis) == ("text", ["chat", "chat", "chat", "responses"])
    assert all(options.items() <= request.body.items() for request in vendor.chat.requests)


def test_audio_in_chats_form_goes_to_chat(vendor):
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    vendor.model()([{"role": "user", "content": [audio]}])
    assert vendor.chat.requests[0].body["messages"][0]["content"] == [audio]


def test_a_subclass_that_prepares_requests_keeps_chat_and_text(vendor):
    class Tagged(OpenAIModel):
        def build_request(self, prompt):
            request = super().build_request(prompt)
            return {**request, "user": request["messages"][0]["role"]}

    class Renamed(OpenAIModel):
        key_advice = "ask the administrator"

    vendor.chat.queue("<code>final_answer(42)</code>")
    with CodeAgent([], vendor.model(kind=Tagged), verbosity_level=-1) as agent:
        assert agent.run("Six sevens?") == 42
    assert vendor.chat.requests[0].body["user"] == "system"
    assert vendor.model(kind=Renamed).api == "responses"


@pytest.mark.parametrize("options", [{"api": "chat"}, {"seed": 1, "reasoning_effort": "low"}])
def test_tools_that_chat_refuses_name_the_fix(vendor, options):
    vendor.chat.default = NO_TOOLS_IN_CHAT
    with pytest.raises(ModelError, match=r'takes tools only through the Responses API: .* api="responses"'):
        ToolCallingAgent([clock], vendor.model(**options), verbosity_level=-1).run("What time is it?")


def test_a_calls_chat_option_yields_to_tools_that_chat_refuses(vendor, caplog):
    vendor.chat.queue(NO_TOOLS_IN_CHAT)
    model = vendor.model()
    assert [model(HELLO, tools_to_call_from=tools, seed=1).text for tools in ([clock], [clock], None)] == ["Hi"] * 3
    assert vendor.apis == ["chat", "responses", "responses", "responses", "chat"]
    assert caplog.messages == ["gpt-6.2-sol does not take seed, so it is no longer sent."]
    assert vendor.responses.refusals.pop() == "Unknown parameter: 'seed'."
    del vendor.responses.requests[0]


def test_a_model_that_only_chat_serves_moves_there_unless_told_not_to(vendor):
    vendor.responses.default = Fault(400, "The requested model 'm' is not supported with the Responses API.")
    model = vendor.model("m")
    assert [model(HELLO).text, model(HELLO).text] == ["Hi", "Hi"]
    vendor.chat.default = NO_TOOLS_IN_CHAT
    with pytest.raises(ModelError):
        model(HELLO, tools_to_call_from=[clock])
    with pytest.raises(ModelError, match="not supported with the Responses API"):
        vendor.model("m", api="responses")(HELLO)
    assert vendor.apis == ["responses", "chat", "chat", "chat", "responses"]


def test_with_api_leaves_the_model_as_it_was(vendor):
    model = vendor.model()
    for each in model.with_api(None), model, model.with_api("chat").with_api("responses"):
        each(HELLO)
    assert vendor.apis == ["chat", "responses", "responses"]


def test_a_stored_run_keeps_its_api(vendor, tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    vendor.chat.default = Reply(calls=[Call("final_answer", {"answer": "noon"})])
    ToolCallingAgent([], vendor.model(api="chat"), store=store, verbosity_level=-1).run("Time?", run_id="r")
    ToolCallingAgent([], vendor.model(), store=store, verbosity_level=-1).run("And now?", run_id="r", reset=False)
    assert vendor.apis == ["chat", "chat"]


@pytest.mark.needs("the extra hub")
def test_only_a_chosen_api_is_saved(responses, tmp_path):
    assert "api" not in OpenAIModel("m", api_key="k").to_dict()
    (tmp_path / "agent.yaml").write_text(f"model: {{name: 'openai:m', api: responses, api_base: '{responses.url}'}}")
    agent = load_agent(tmp_path / "agent.yaml")
    assert CodeAgent.from_dict(agent.to_dict()).model(HELLO).text == "Hi"
    assert responses.requests[0].path == "/v1/responses"
