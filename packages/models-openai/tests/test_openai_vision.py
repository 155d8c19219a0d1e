"""A model without vision, behind servers that refuse an image in their own words."""

import asyncio

import pytest

from ferrule import CodeAgent
from ferrule.errors import ModelError
from ferrule.models import ChatMessage, MessageRole
from ferrule.testing import code
from ferrule_conformance.chat_server import ChatServer, Fault
from ferrule_models_openai import OpenAIModel

PLOT = [ChatMessage.of(MessageRole.USER, "Plot"), ChatMessage.of(MessageRole.TOOL_RESPONSE, "Observation:", [b"plot"])]
PHOTO = [ChatMessage.of(MessageRole.USER, "What is this?", [b"photo"])]
REFUSALS = {
    "openai": Fault(400, "Invalid content type. image_url is only supported by certain models."),
    "vllm": Fault(400, "m is not a multimodal model"),
    "openrouter": Fault(404, "No endpoints found that support image input"),
    "llama.cpp": Fault(500, "image input is not supported - hint: you may need to provide the mmproj"),
    "ollama": Fault(400, "this model does not support image input"),
    "deepseek": Fault(400, "unknown variant `image_url`, expected `text`"),
    "lm studio": Fault(400, "Model does not support images"),
    "text parts": Fault(400, "messages[3].content must be a string"),
}


@pytest.fixture
def server():
    with ChatServer(default="Hi") as server:
        yield server


def sent(server):
    kinds = {b"image_url": "image", b"which this model cannot see": "note"}
    return ["+".join(kind for mark, kind in kinds.items() if mark in request.raw) for request in server.requests]


@pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)
def test_a_refused_plot_becomes_a_note_from_then_on(server, refusal):
    server.queue(refusal)
    model = OpenAIModel("m", server.url, retry=False)
    assert (model(PLOT).content, asyncio.run(model.agenerate(PLOT)).content) == ("Hi", "Hi")
    assert sent(server) == ["image", "note", "note"]


@pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)
def test_the_users_own_image_is_never_left_out(server, refusal):
    server.queue(refusal, "Hi", refusal)
    model = OpenAIModel("m", server.url)
    model(PLOT)
    with pytest.raises(ModelError, match=r"cannot see images.*use a model with vision"):
        model([*PHOTO, *PLOT])
    assert sent(server) == ["image", "note", "image+note"]


@pytest.mark.parametrize("words", ["At most 1 image(s) may be provided", "It does not support image format tiff", "No"])
def test_another_refusal_does_not_blind_the_model_for_good(server, words, caplog):
    server.queue(Fault(400, words))
    model = OpenAIModel("m", server.url)
    model(PLOT), model(PLOT)
    assert sent(server) == ["image", "note", "image"]
    assert "refused the images" in caplog.text


def test_a_refusal_of_something_else_keeps_the_plot(server):
    server.queue(Fault(400, "Unsupported parameter: 'stop'"), Fault(400, "Bad"), Fault(400, "Bad"))
    model = OpenAIModel("m", server.url)
    with pytest.raises(ModelError, match="Bad"):
        model(PLOT, stop_sequences=["x"])
    assert (sent(server), model.sees_images) == (["image", "image", "note"], True)


@pytest.mark.needs("matplotlib, which is slow to import")
def test_a_run_goes_on_after_it_shows_a_plot(server):
    plot = code("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
    server.queue(plot, REFUSALS["vllm"], code("final_answer('drawn')"))
    with CodeAgent([], OpenAIModel("m", server.url), executor_kwargs={"timeout_seconds": 200}) as agent:
        assert agent.run("Plot") == "drawn"
    assert sent(server) == ["", "image", "note"]
