"""The adapter, with scripted tokens. See vllm_standin for how much of vLLM is real."""

import json
import sys

import pytest
from vllm_standin import CACHED_TOKENS, Recital, install

from ferrule.errors import ConfigurationError, ContextOverflowError, MissingPluginError, ModelError
from ferrule.models import MODEL_REGISTRY, load_model
from ferrule.tools import tool
from ferrule.usage import TokenUsage
from ferrule_inference.testing import MODEL_ID, ask
from ferrule_models_vllm import VLLMModel

CONTEXT = 4096
END = 2


@pytest.fixture
def recital(monkeypatch):
    recital = Recital()
    install(recital, monkeypatch)
    return recital


@pytest.fixture
def model(recital):
    with load_model(f"vllm:{MODEL_ID}", model_kwargs={"max_model_len": CONTEXT}) as model:
        yield model


@pytest.fixture
def say(model, recital):
    def say(text):
        recital.tokens = [*model.tokenizer.encode(text, add_special_tokens=False), END]

    return say


def test_it_is_registered_by_class_name():
    assert MODEL_REGISTRY["VLLMModel"] is VLLMModel


def test_a_missing_vllm_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(MissingPluginError, match='the extra "vllm" with `'):
        VLLMModel(MODEL_ID)


def test_text_and_usage(model, recital, say):
    say("Grüß dich, 世界!")
    reply = model.generate(ask("Hi"), temperature=0.5)
    ((prompt, sampling),) = recital.requests
    assert (reply.text, reply.finish_reason, recital.aborted) == ("Grüß dich, 世界!", "stop", [])
    assert reply.token_usage == TokenUsage(len(prompt), len(recital.tokens), cached_tokens=CACHED_TOKENS)
    assert (sampling.temperature, sampling.output_kind.name) == (0.5, "DELTA")
    assert sampling.max_tokens == CONTEXT - len(prompt)


def test_the_cap_cuts_a_reply_off(model, say):
    say("one two three four")
    reply = model.generate(ask("Hi"), max_tokens=2)
    assert (reply.finish_reason, reply.token_usage.output_tokens) == ("length", 2)


def test_a_stop_sequence_aborts_the_request(model, recital, say):
    say("one two three four")
    reply = model.generate(ask("Hi"), [" two"])
    assert (reply.text, reply.finish_reason, len(recital.aborted)) == ("one", "stop", 1)


def test_closing_a_stream_aborts_the_request(model, recital, say):
    say("word " * 5000)
    stream = model.generate_stream(ask("Hi"))
    next(stream)
    stream.close()
    assert model.generate(ask("Hi"), max_tokens=1).token_usage.output_tokens == 1
    assert len(recital.aborted) == 1


def test_a_tool_call_is_constrained(model, recital, say):
    @tool
    def ring() -> str:
        """Ring the bell."""
        return "Ding"

    say('{"name": "ring", "arguments": {}}')
    (call,) = model.generate(ask("Hi"), tools_to_call_from=[ring]).tool_calls
    assert (call.function.name, call.function.arguments) == ("ring", "{}")
    (choice,) = recital.requests[0][1].structured_outputs.json["anyOf"]
    assert choice["properties"]["name"] == {"const": "ring"}


@pytest.mark.parametrize("ending", ["error", "abort"])
def test_a_reply_that_vllm_gave_up_is_not_a_whole_one(model, recital, say, ending):
    say("delete(")
    recital.ending = ending
    with pytest.raises(ModelError, match=ending):
        model.generate(ask("Hi"))


def test_an_overflow_gives_the_limit(model):
    with pytest.raises(ContextOverflowError) as caught:
        model.generate(ask("hello " * CONTEXT))
    assert caught.value.limit == CONTEXT


def test_an_unknown_parameter_is_named(model):
    with pytest.raises(ConfigurationError, match="temprature"):
        model.generate(ask("Hi"), temprature=1)


def test_cleanup_stops_the_engine_once(model, recital):
    model.cleanup()
    model.cleanup()
    assert recital.shutdowns == 1
    with pytest.raises(ModelError, match="create a new VLLMModel"):
        model.generate(ask("Hi"))


def test_each_copy_has_a_seed_of_its_own_unless_one_is_given(model):
    def seed_of(saved):
        with VLLMModel.from_dict(saved) as copy:
            return copy.model.llm_engine.model_config.seed

    assert seed_of(model.to_dict()) != model.model.llm_engine.model_config.seed
    assert seed_of({"model_id": MODEL_ID, "model_kwargs": {"max_model_len": CONTEXT, "seed": 7}}) == 7


def test_to_dict_rebuilds_it(model):
    with VLLMModel.from_dict(json.loads(json.dumps(model.to_dict()))) as rebuilt:
        assert rebuilt.model.llm_engine.model_config.max_model_len == CONTEXT
