"""Subclasses written for smolagents."""

import asyncio
import functools
import pickle

import openai
import pytest

from ferrule import ChatMessage, CodeAgent, ModelError, OpenAIModel
from ferrule_conformance.chat_server import ChatServer
from ferrule_conformance.model_server import Fault
from ferrule_providers import Adapter

HELLO = [ChatMessage("user", "Hello.")]


class Tagged(OpenAIModel):
    def _prepare_completion_kwargs(self, **kwargs):
        request = super()._prepare_completion_kwargs(**kwargs)
        del request["stop"]
        return request | {"user": "tenant-7"}


def test_an_override_of_how_requests_are_prepared_is_honoured_streamed_or_not():
    with ChatServer("One.", "Two.") as server:
        model = Tagged("m", api_base=server.url, api_key="k", temperature=0)
        assert model.generate(HELLO, stop_sequences=["x"]).text == "One."
        assert "".join(each.content or "" for each in model.generate_stream(HELLO, stop_sequences=["x"])) == "Two."
    assert [(each.body["user"], each.body["temperature"], "stop" in each.body) for each in server.requests] == [
        ("tenant-7", 0, False)
    ] * 2


def test_an_error_is_caught_as_the_sdk_s_and_as_ferrule_s_and_holds_no_key():
    with (
        ChatServer(Fault(401, "Incorrect API key: sk-very-secret-key")) as server,
        pytest.raises(openai.AuthenticationError) as caught,
    ):
        OpenAIModel("m", api_base=server.url, api_key="sk-very-secret-key").generate(HELLO)
    error = caught.value
    assert (isinstance(error, ModelError), error.status_code) == (True, 401)
    assert "very-secret" not in f"{error} {error!r} {vars(error)}"
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize("owner", [Adapter, OpenAIModel, None])
def test_a_patch_of_generate_counts_wherever_it_is_and_an_async_run_calls_it(monkeypatch, owner):
    with ChatServer(default="<code>final_answer(0)</code>") as server:
        model = OpenAIModel("m", api_base=server.url, api_key="k")
        assert not model.customized
        reply = ChatMessage("assistant", "<code>final_answer(1)</code>")
        monkeypatch.setattr(owner or model, "generate", functools.wraps(Adapter.generate)(lambda *_, **__: reply))
        assert (model.customized, asyncio.run(CodeAgent([], model, verbosity_level=-1).arun("task"))) == (True, 1)
