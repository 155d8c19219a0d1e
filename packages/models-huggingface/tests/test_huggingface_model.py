import os
import subprocess
import sys

import pytest

from ferrule.errors import ConfigurationError, TransientModelError
from ferrule.models import load_model
from ferrule_conformance.chat_server import ChatServer, Fault
from ferrule_models_huggingface import InferenceClientModel

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def server(monkeypatch, tmp_path):
    """The stand-in, which also takes the place of Hugging Face's router. The user is not logged in."""
    from huggingface_hub import constants
    from huggingface_hub.utils import _http

    def to_stand_in(request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=int(server.url.split(":")[2][:-3]))

    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setitem(_http.get_session().event_hooks, "request", [to_stand_in])
    with ChatServer(default="Hi") as server:
        yield server


def test_the_router_is_told_the_provider_and_who_pays(server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_token")
    assert load_model("huggingface:org/m", provider="together", bill_to="team", top_k=5)(HELLO).content == "Hi"
    (request,) = server.requests
    assert (request.body["model"], request.body["top_k"]) == ("org/m:together", 5)
    assert [request.headers[name] for name in ("host", "authorization", "x-hf-bill-to")] == [
        "router.huggingface.co",
        "Bearer hf_token",
        "team",
    ]


def test_a_missing_token_names_its_variable(server):
    with pytest.raises(ConfigurationError, match="HF_TOKEN"):
        InferenceClientModel()(HELLO)
    assert not server.requests


def test_an_endpoint_needs_no_token(server):
    for model in (InferenceClientModel(server.url), load_model("InferenceClientModel:m", api_base=server.url)):
        assert model(HELLO).content == "Hi"
    assert not any("authorization" in request.headers for request in server.requests)


def test_two_tokens_are_refused():
    with pytest.raises(ConfigurationError, match="only one"):
        InferenceClientModel(token="a", api_key="b")


def test_an_error_inside_a_stream_is_transient(server):
    server.queue(Fault(200, body=b'data: {"error": {"message": "Overloaded"}}\n\n'))
    with pytest.raises(TransientModelError, match="HTTP 500: Overloaded"):
        list(InferenceClientModel(server.url, retry=False).generate_stream(HELLO))


def test_the_sdk_is_imported_late_and_fetches_nothing(server, tmp_path):
    code = f"""
import sys
from ferrule import InferenceClientModel
assert "huggingface_hub" not in sys.modules
sys.addaudithook(lambda event, args: event == "socket.connect" and print("connect"))
InferenceClientModel({server.url!r})({HELLO!r})
"""
    environment = {"PATH": os.environ["PATH"], "HF_HOME": str(tmp_path), "HF_ENDPOINT": server.url}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr, len(server.requests)) == ("connect\n", "", 1)


def test_a_plot_that_the_model_refuses_becomes_a_note(server):
    server.queue(Fault(400, "m is not a multimodal model"))
    model = InferenceClientModel("m", base_url=server.url, token="hf_key")
    plot = {"role": "tool-response", "content": [{"type": "image", "image": b"plot"}]}
    assert [model([*HELLO, plot]).content for _ in range(2)] == ["Hi", "Hi"]
    assert [b"cannot see" in request.raw for request in server.requests] == [False, True, True]


@pytest.mark.parametrize(
    ("options", "priced"),
    [
        ({"provider": "together"}, True),
        ({"provider": "novita", "model_id": "moonshotai/Kimi-K2.5"}, True),
        ({}, False),
        ({"provider": "together", "base_url": "http://localhost:8080"}, False),
    ],
)
def test_the_price_is_known_where_the_provider_is(options, priced):
    assert InferenceClientModel(token="t", **options).reports_cost is priced
