import pytest


@pytest.fixture
def no_settings(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_VERSION"):
        monkeypatch.delenv(name, raising=False)
    for name in ("API_KEY", "ENDPOINT", "AD_TOKEN"):
        monkeypatch.delenv(f"AZURE_OPENAI_{name}", raising=False)


@pytest.fixture
def responses():
    """A test that expects a request to be refused must take it out of `requests`, and clear `refusals`."""
    from openai_vendor import request_schema

    from ferrule_conformance.responses_server import ResponsesServer

    with ResponsesServer(default="Hi") as server:
        yield server
    assert server.refusals == []
    for request in server.requests:
        request_schema().validate(request.body)


@pytest.fixture
def vendor(responses, no_settings):
    from openai_vendor import Vendor

    from ferrule_conformance.chat_server import ChatServer

    with ChatServer(default="Hi") as chat, Vendor(responses, chat) as transport:
        yield transport
