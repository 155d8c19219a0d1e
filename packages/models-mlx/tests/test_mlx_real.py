"""SmolLM2-135M-Instruct, run by MLX."""

import json

import pytest

from ferrule.errors import ConfigurationError, ModelError
from ferrule.models import MODEL_REGISTRY, load_model
from ferrule_inference.testing import MODEL_ID, EngineConformance, ask

pytestmark = pytest.mark.needs("MLX and a real model")


@pytest.fixture(scope="module")
def model():
    import mlx.core as mx

    model = load_model(f"mlx:{MODEL_ID}")
    model.model.set_dtype(mx.float32)  # the CPU build reads a prompt far faster than in bfloat16
    mx.eval(model.model.parameters())
    return model


class TestMLX(EngineConformance):
    pass


def test_it_is_registered_by_class_name(model):
    assert MODEL_REGISTRY["MLXModel"] is type(model)


def test_a_seed_makes_sampling_repeatable(model):
    texts = [model.generate(ask("Name a thing."), temperature=2, seed=seed, max_tokens=4).text for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_options_reach_the_logits_processors(model):
    (token,) = model.tokenizer.encode(" banana")
    assert model.generate(ask("Hi"), logit_bias={token: 100.0}, max_tokens=2).text.split() == ["banana", "banana"]


def test_an_unknown_parameter_is_named(model):
    with pytest.raises(ModelError, match="temprature"):
        model.generate(ask("Hi"), temprature=1)


def test_to_dict_rebuilds_it(model):
    saved = json.loads(json.dumps(model.to_dict()))
    assert saved == {"model_id": MODEL_ID, "trust_remote_code": False}
    rebuilt = type(model).from_dict({**saved, "max_tokens": 2, "load_kwargs": {"lazy": True}})
    assert rebuilt.generate(ask("Capital of France?"), max_tokens=9).text == "The capital"


def test_a_wrong_path_is_one_sentence():
    with pytest.raises(ConfigurationError, match="neither a path"):
        load_model("mlx:/no/such/folder")
