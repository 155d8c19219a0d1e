"""SmolLM2-135M-Instruct and SmolVLM-256M-Instruct, run by Transformers."""

import json
import socket

import pytest
from PIL import Image

from ferrule.errors import ConfigurationError, ModelError
from ferrule.messages import ChatMessage, MessageRole
from ferrule.models import MODEL_REGISTRY, load_model
from ferrule_inference.testing import MODEL_ID, EngineConformance, ask

pytestmark = pytest.mark.needs("torch and a real model")


def about(colour):
    return [ChatMessage.of(MessageRole.USER, "What color is this <image>?", [Image.new("RGB", (64, 64), colour)])]


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """Threads that wait for each other crawl when other tests share the cores."""
    import torch

    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def model():
    import torch

    return load_model(f"transformers:{MODEL_ID}", device_map="cpu", torch_dtype=torch.float32)


@pytest.fixture(scope="module")
def vision():
    model = load_model(
        "transformers:HuggingFaceTB/SmolVLM-256M-Instruct",
        torch_dtype="float32",
        max_new_tokens=8,
        flatten_messages_as_text=None,  # as a config file may say, and it must not hide the images
    )
    model.processor.image_processor.do_image_splitting = False  # 1 tile instead of 17
    return model


class TestTransformers(EngineConformance):
    pass


def test_it_is_registered_by_class_name(model):
    assert MODEL_REGISTRY["TransformersModel"] is type(model)


def test_a_seed_makes_sampling_repeatable(model):
    texts = [model.generate(ask("Name a thing."), temperature=2, seed=seed, max_tokens=4).text for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert model.generate(ask("Capital of France?"), temperature=0, max_new_tokens=2).text == "The capital"


def test_an_end_token_at_the_cap_is_no_cut(model):
    (end,) = model.tokenizer.encode(" capital")
    assert model.generate(ask("Capital of France?"), max_tokens=2, eos_token_id=end).finish_reason == "stop"


def test_an_unknown_parameter_is_named(model):
    with pytest.raises(ModelError, match="temprature"):
        model.generate(ask("Hi"), temprature=1)


def test_beam_search_is_refused(model):
    with pytest.raises(ConfigurationError, match="num_beams"):
        model.generate(ask("Hi"), num_beams=2)


def test_to_dict_rebuilds_it(model):
    saved = json.loads(json.dumps(model.to_dict()))
    assert saved == {"model_id": MODEL_ID, "device_map": "cpu", "torch_dtype": "float32", "trust_remote_code": False}
    rebuilt = type(model).from_dict({**saved, "max_new_tokens": 2})
    assert rebuilt.generate(ask("Capital of France?"), max_tokens=9).text == "The capital"


def test_a_model_without_a_chat_template_is_refused(model):
    from ferrule_inference import ChatTemplate

    with pytest.raises(ConfigurationError, match="no chat template"):
        ChatTemplate("base", type(model.tokenizer)(), None)


def test_a_template_that_refuses_a_role_names_the_fix(model):
    from ferrule_inference import ChatTemplate, Request

    strict = "{{ raise_exception('No system role') if messages[0].role == 'system' else 'ok' }}"
    template = ChatTemplate("strict", model.tokenizer, {"chat_template": strict})
    with pytest.raises(ModelError, match=r"No system role.*custom_role_conversions"):
        template.render(Request([{"role": "system", "content": "Hi"}]))


@pytest.mark.parametrize("model_id", ["/no/such/folder", "."])
def test_a_wrong_path_is_one_sentence(model_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigurationError, match=r"neither a path|cannot be loaded") as caught:
        load_model(f"transformers:{model_id}")
    assert "\n" not in str(caught.value)


def test_without_a_network_a_cached_model_starts_and_another_fails_at_once(model, monkeypatch, caplog):
    from huggingface_hub import constants

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        assert type(model)(MODEL_ID).generate(ask("Capital of France?"), max_tokens=2).text == "The capital"
        with pytest.raises(ModelError, match="Hub cannot be reached"):
            type(model)("owner/uncached")
    assert "Retrying" not in caplog.text


def test_a_text_model_is_told_of_an_image(model):
    assert model.generate(about("red"), max_tokens=1).token_usage.input_tokens < 60


@pytest.mark.parametrize("colour", ["red", "blue"])
def test_a_vision_model_sees_the_image(vision, colour):
    reply = vision.generate(about(colour))
    assert colour in reply.text.lower()
    assert reply.token_usage.input_tokens > vision.processor.image_seq_len


def test_a_vision_model_reads_plain_text(vision):
    assert "Paris" in vision.generate(ask("What is the capital of France?")).text


@pytest.mark.parametrize("image", [b"not an image", "http://127.0.0.1:9/cat.png"])
def test_an_unreadable_image_is_refused(vision, image):
    with pytest.raises(ConfigurationError, match="An image cannot be read"):
        vision.generate([ChatMessage.of(MessageRole.USER, "What?", [image])])
