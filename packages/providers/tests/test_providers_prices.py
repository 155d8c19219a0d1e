"""What follows from where a model is served: its cost and its action format."""

import subprocess
import sys

import pytest

from ferrule.errors import ConfigurationError
from ferrule.models import TokenUsage
from ferrule_providers import ChatCompletionsModel, has_host

OPENAI = "https://api.openai.com/v1"
MILLION = {"prompt_tokens": 1_000_000, "completion_tokens": 0}


class Served(ChatCompletionsModel):
    def __init__(self, model_id="gpt-4o-mini", endpoint=OPENAI, **options):
        super().__init__(model_id, client=object(), **options)
        self.endpoint = endpoint

    @property
    def at_vendor(self):
        return has_host(self.endpoint, "api.openai.com")

    def post(self, client, payload):
        return {"choices": [{"message": {"content": "ok"}}], **payload["reply"]}


def usage_of(model, usage, /, **reply):
    return model([{"role": "user", "content": "Go"}], reply={"usage": usage, **reply}).token_usage


def test_a_hosted_model_has_the_tables_price():
    counts = {**MILLION, "completion_tokens": 100_000, "prompt_tokens_details": {"cached_tokens": 400_000}}
    assert usage_of(Served(), counts).cost == pytest.approx(0.6 * 0.15 + 0.4 * 0.075 + 0.1 * 0.6)
    assert Served().reports_cost is True


@pytest.mark.parametrize(
    "model",
    [
        Served(endpoint="http://localhost:8000/v1"),
        Served(endpoint="https://llm.example.com/v1"),
        Served("moonshotai/Kimi-K3", "https://me--vllm.modal.run/v1"),
        Served("never-heard-of-it"),
    ],
)
def test_no_other_has(model):
    assert (usage_of(model, MILLION).cost, model.reports_cost) == (None, False)


def test_the_reply_names_the_model_behind_a_deployment():
    model = Served("gpt-4o", "https://mine.openai.azure.com")
    assert usage_of(model, MILLION, model="gpt-4o-mini-2024-07-18").cost == pytest.approx(0.15)


def test_the_users_prices_outrank_a_stated_cost_which_outranks_the_table():
    models = Served(), Served(prices={"input": 3, "output": 0})
    assert [usage_of(model, MILLION | {"cost": 2.0}).cost for model in models] == [2, 3]


@pytest.mark.parametrize(("more", "cost"), [({}, 2.0), ({"cached_input": 0.2, "cache_write": 2.5}, 1.2)])
def test_the_cache_has_prices_of_its_own_or_those_of_the_input(more, cost):
    counts = MILLION | {"prompt_tokens_details": {"cached_tokens": 500_000, "cache_write_tokens": 200_000}}
    assert usage_of(Served(prices={"input": 2, "output": 8, **more}), counts).cost == pytest.approx(cost)


def test_writes_for_an_hour_cost_more():
    model = Served(prices={"input": 2, "output": 8, "cache_write": 2.5, "cache_write_1h": 4})
    cost = model.price(TokenUsage(1_000_000, 0), cache_write_tokens=600_000, cache_write_1h_tokens=100_000)
    assert cost == pytest.approx(0.4 * 2 + 0.5 * 2.5 + 0.1 * 4)


@pytest.mark.parametrize(
    ("more", "read", "written"),
    [
        ({"total_tokens": 2025, "completion_tokens_details": {"reasoning_tokens": 2000}}, 10, 2015),
        ({"total_tokens": 2025}, 10, 2015),
        ({"total_tokens": 25, "completion_tokens_details": {"reasoning_tokens": 5}}, 10, 15),
        ({"total_tokens": 2025, "cache_read_input_tokens": 2000}, 2010, 15),
        ({"total_tokens": 0}, 10, 15),
    ],
)
def test_tokens_that_only_the_total_has_are_counted(more, read, written):
    usage = usage_of(Served(prices={"input": 0, "output": 1e6}), {"prompt_tokens": 10, "completion_tokens": 15, **more})
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (read, written, written)


@pytest.mark.parametrize(
    "prices",
    [
        2,
        {"input": 2},
        {"input": 2, "output": 8, "cached": 1},
        *({"input": 2, "output": bad} for bad in (-1, "$8", float("nan"))),
    ],
)
def test_bad_prices_name_the_fix(prices):
    with pytest.raises(ConfigurationError, match="US dollars"):
        Served(prices=prices)


def test_the_table_is_loaded_only_for_a_provider_and_fetches_nothing():
    code = """
import sys
from ferrule_providers import ChatCompletionsModel
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print(event))
model = ChatCompletionsModel("gpt-4o-mini", client=object())
for model.endpoint in ("http://localhost:8000", "https://api.openai.com/v1"):
    print(model.reports_cost, "genai_prices" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "False False\nTrue True\n"


class Named(Served):
    key_advice = "ask the team"


class Prepared(Named):
    def _prepare_completion_kwargs(self, *args, **kwargs):
        return {}


@pytest.mark.parametrize(
    ("model", "action_format"),
    [
        (Served(), "native"),
        (Named(), "native"),
        (Prepared(), "text"),
        (Served(endpoint="https://api.openai.com.example.com"), "text"),
        (Served(flatten_messages_as_text=True), "text"),
        (Served(custom_role_conversions={"tool-response": "user"}), "text"),
        (Served(tool_choice="none"), "text"),
    ],
)
def test_code_is_native_only_at_the_vendor_with_the_adapters_own_requests(model, action_format):
    assert model.action_format == action_format


def test_the_action_format_can_be_set():
    model = Served(endpoint="http://localhost:8000")
    model.action_format = "native"
    assert model.action_format == "native"
