import asyncio
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ferrule.errors import ConfigurationError, ModelAccessError, TransientModelError
from ferrule.models import ChatMessage, ChatMessageStreamDelta, MessageRole
from ferrule_providers import Adapter, ApiModel, checked_url, find_key
from ferrule_providers._rate_limit import RateLimiter

HELLO = [{"role": "user", "content": "Hello"}]


class HTTPError(Exception):
    def __init__(self, status, message="Failed", **headers):
        super().__init__(message)
        self.response = SimpleNamespace(status_code=status, text=message, headers=headers)


class OwnModel(ApiModel):
    """Written the way that a subclass for smolagents is."""

    def __init__(self, *outcomes, **options):
        self.outcomes = list(outcomes)
        super().__init__("own", **options)

    def create_client(self):
        return SimpleNamespace(chat=self.answer)

    def answer(self, **request):
        self.request = request
        if isinstance(outcome := self.outcomes.pop(0), Exception):
            raise outcome
        return outcome

    def generate(self, messages, stop_sequences=None, response_format=None, tools_to_call_from=None, **kwargs):
        self._apply_rate_limit()
        request = self._prepare_completion_kwargs(messages, stop_sequences, **kwargs)
        return ChatMessage(MessageRole.ASSISTANT, self.retryer(self.client.chat, **request))


class Greeter(Adapter):
    def build_request(self, prompt):
        return {}

    def stream(self, payload):
        yield ChatMessageStreamDelta("Hi", finish_reason="stop")


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds and waits.append(seconds))
    return waits


def test_a_subclass_with_its_own_generate_offers_nothing_else():
    model = OwnModel("Hi", temperature=0.5)
    assert (model(HELLO).content, model.request["temperature"]) == ("Hi", 0.5)
    assert not any(hasattr(model, name) for name in ("generate_stream", "agenerate", "agenerate_stream"))


def test_waits_back_off_and_honour_retry_after(waits):
    assert OwnModel(HTTPError(500), HTTPError(429, **{"Retry-After": "9"}), HTTPError(503), "Hi")(HELLO).content == "Hi"
    assert 0.25 <= waits[0] <= 0.5
    assert waits[1] == 9
    assert 1 <= waits[2] <= 2


def test_a_wait_of_an_hour_is_left_to_the_user(waits):
    with pytest.raises(TransientModelError, match="wait 3,600 s") as caught:
        OwnModel(HTTPError(429, **{"Retry-After": "3600"}))(HELLO)
    assert (caught.value.retry_after, waits) == (3600, [])


def test_the_sdks_error_stays_as_the_cause():
    error = HTTPError(401)
    with pytest.raises(ModelAccessError) as caught:
        OwnModel(error)(HELLO)
    assert caught.value.__cause__ is error


@pytest.mark.parametrize(
    ("secret", "options", "call"),
    [
        ("in-the-environment", {}, {}),
        ("in-a-header", {"extra_headers": {"Authorization": "Bearer in-a-header"}}, {}),
        ("in-an-address", {"proxy": "https://me:in-an-address@host"}, {}),
        ("in-one-call", {}, {"api_key": "in-one-call"}),
        ("sk-proj-ab****************wxyz", {}, {}),
    ],
)
def test_no_key_is_left_anywhere_in_an_error(monkeypatch, secret, options, call):
    monkeypatch.setenv("VENDOR_API_KEY", "in-the-environment")
    with pytest.raises(ModelAccessError, match=r"Wrong key \[hidden\]") as caught:
        OwnModel(HTTPError(401, f"Wrong key {secret}"), **options)(HELLO, **call)
    assert secret not in "".join(traceback.format_exception(caught.value))
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)


def test_saved_settings_keep_options_and_drop_keys_and_live_objects():
    schema = {"properties": {"password": {"type": "string"}}}
    model = OwnModel(
        retry=False,
        tool_name_key="tool",
        response_format=schema,
        extra_headers={"X-Api-Key": "k", "X-Team": "blue"},
        proxy="https://me:pw@host/v1?key=k&v=2",
        session=object(),
    )
    assert model.to_dict() == {
        "model_id": "own",
        "retry": False,
        "tool_name_key": "tool",
        "response_format": schema,
        "extra_headers": {"X-Team": "blue"},
        "proxy": "https://host/v1?v=2",
    }


def test_threads_share_one_rate_limit():
    limiter = RateLimiter(120, clock=lambda: 0.0)
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: limiter.reserve(), range(200))) == [turn / 2 for turn in range(200)]


def test_every_way_to_call_waits_for_its_turn(waits, monkeypatch):
    async def sleep(seconds):
        waits.append(seconds)

    async def call_both_ways():
        await model.agenerate(HELLO)
        return [delta async for delta in model.agenerate_stream(HELLO)]

    monkeypatch.setattr(asyncio, "sleep", sleep)
    model = Greeter("m", requests_per_minute=30)
    model.rate_limiter = RateLimiter(model.rate_limiter.per_minute, clock=lambda: 0.0)
    model.generate(HELLO)
    model.generate(HELLO)
    list(model.generate_stream(HELLO))
    asyncio.run(call_both_ways())
    assert waits == [2, 4, 6, 8]


def test_async_calls_do_not_go_round_a_subclass():
    class Shouting:
        def generate(self, messages, **options):
            return ChatMessage(MessageRole.ASSISTANT, super().generate(messages, **options).text.upper())

    class Shouter(Shouting, Greeter):
        def generate_stream(self, messages, **options):
            return iter([ChatMessageStreamDelta("HEY")])

    async def both():
        model = Shouter("m")
        return (await model.agenerate(HELLO)).text, [delta.content async for delta in model.agenerate_stream(HELLO)]

    assert asyncio.run(both()) == ("HI", ["HEY"])


def test_a_joined_stream_must_have_ended():
    class Broken(Greeter):
        def stream(self, payload):
            yield ChatMessageStreamDelta("Half a rep")

    model = Broken("m", retry=False)
    with pytest.raises(TransientModelError, match="broke off"):
        model.generate(HELLO)
    with pytest.raises(TransientModelError, match="broke off"):
        asyncio.run(model.agenerate(HELLO))


def test_cancelling_stops_a_blocking_engine_without_waiting_for_it():
    started, released, closed = threading.Event(), threading.Event(), threading.Event()

    class Slow(Greeter):
        def stream(self, payload):
            try:
                started.set()
                while released.wait():
                    yield ChatMessageStreamDelta("more")
            finally:
                closed.set()

    async def cancel():
        task = asyncio.create_task(Slow("m").agenerate(HELLO))
        await asyncio.to_thread(started.wait)
        task.cancel()

    asyncio.run(cancel())
    released.set()
    assert closed.wait(60)


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: Greeter(" "), "needs a model_id"),
        (lambda: Greeter("m", requests_per_minute=0), "above 0"),
        (lambda: Greeter("m", requests_per_minute="60"), "above 0"),
        (lambda: find_key("two\nlines"), "copy the key again"),
        (lambda: find_key("“quoted”"), "copy the key again"),
        (lambda: find_key(123), "must be a string"),
        (lambda: checked_url("localhost:11434"), "write it like"),
        (lambda: checked_url("http://host:port"), "write it like"),
    ],
)
def test_bad_settings_name_the_fix(build, advice):
    with pytest.raises(ConfigurationError, match=advice):
        build()


def test_a_pasted_key_is_trimmed(monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", " key\r\n")
    assert find_key(None, "UNSET_API_KEY", "VENDOR_API_KEY") == "key"
