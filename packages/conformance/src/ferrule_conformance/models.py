"""The suite that every model adapter must pass, against a stand-in for its provider."""

import asyncio
import io
import json
import traceback
from base64 import b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from random import Random
from typing import Any

import pytest

from ferrule.errors import ContextOverflowError, ModelAccessError, ModelError, ModelRefusal, TransientModelError
from ferrule.messages import ChatMessage, MessageRole, agglomerate_stream_deltas, parse_json_if_needed
from ferrule.models import CODEAGENT_RESPONSE_FORMAT, REMOVE_PARAMETER, RetryPolicy, caller_retries
from ferrule_conformance.agent_runs import AgentRuns, weather
from ferrule_conformance.chat_server import ChatServer
from ferrule_conformance.model_server import Call, Fault, ModelServer, Reply, Request

__all__ = ["ModelConformance"]

Ask = Callable[..., ChatMessage]

KEY = "conformance-key-5f2c9a71"
HELLO = [ChatMessage.of(MessageRole.SYSTEM, "Be brief."), ChatMessage.of(MessageRole.USER, "Say hello.")]
PATIENCE = 60


class ModelConformance(AgentRuns):
    """Subclass this in a test module, implement `make_model`, and set the flags to what the adapter can do.

    For a wire format other than chat completions, also return your own `ModelServer` from `make_server`. Tests look
    for values anywhere in a request's JSON, so they hold for any layout.
    """

    streaming = True
    asynchronous = True
    native_tool_calls = True
    images = True
    response_format = True
    reasoning = True
    cached_tokens = True
    stop_parameter: str | None = "stop"
    """What the provider calls stop sequences. None if they are never sent."""
    cancels_while_waiting = True
    """False for a blocking SDK, which can leave a request only when a piece of a stream arrives."""
    end_marker = False
    """Whether a stream with no finish reason is whole if it ends with `[DONE]`."""
    prices = False
    """Whether the constructor takes `prices`."""
    fits_images = False
    """Whether large images are scaled down."""

    def make_server(self) -> ModelServer:
        return ChatServer()

    def make_model(self, url: str, api_key: str, **options: Any) -> Any:
        """A model that reaches `url` with this key. `options` are further keywords for its constructor."""
        raise NotImplementedError

    @pytest.fixture
    def server(self) -> Iterator[ModelServer]:
        with self.make_server() as server:
            yield server

    @pytest.fixture
    def build(self, server: ModelServer) -> Callable[..., Any]:
        def build(**options: Any) -> Any:
            model = self.make_model(server.url, KEY, **options)
            model.retry_policy = RetryPolicy(attempts=min(model.retry_policy.attempts, 3), first_wait=0.001)
            return model

        return build

    @pytest.fixture
    def model(self, build: Callable[..., Any]) -> Any:
        return build()

    @pytest.fixture(params=["generate", "generate_stream", "agenerate", "agenerate_stream"])
    def ask(self, request: pytest.FixtureRequest, model: Any) -> Ask:
        """Calls the model in each of the four ways, and returns the whole reply."""
        if request.param.endswith("stream"):
            self.require("streaming")
        if request.param.startswith("a"):
            self.require("asynchronous")
        return lambda messages=HELLO, **options: _whole(getattr(model, request.param)(messages, **options))

    # Replies

    def test_text_and_exact_usage(self, server: ModelServer, ask: Ask) -> None:
        server.queue(Reply("Grüß dich, 世界!\n", input_tokens=123, output_tokens=45))
        reply = ask()
        assert (reply.role, reply.text, reply.finish_reason) == (MessageRole.ASSISTANT, "Grüß dich, 世界!\n", "stop")
        assert reply.token_usage
        assert (reply.token_usage.input_tokens, reply.token_usage.output_tokens) == (123, 45)
        (request,) = server.requests
        assert {"Be brief.", "Say hello."} <= set(_strings(request.body))

    def test_cached_tokens_are_part_of_the_input(self, server: ModelServer, ask: Ask) -> None:
        self.require("cached_tokens")
        server.queue(Reply("Hello", input_tokens=100, cached_tokens=80))
        usage = ask().token_usage
        assert usage
        assert (usage.input_tokens, usage.cached_tokens) == (100, 80)

    def test_the_users_prices_give_the_cost(self, server: ModelServer, build: Callable[..., Any]) -> None:
        self.require("prices")
        cached = 400 if self.cached_tokens else 0
        server.default = Reply("Hello", input_tokens=1000, cached_tokens=cached, output_tokens=50)
        model = build(prices={"input": 2, "cached_input": 0.5, "output": 10})
        replies = [model.generate(HELLO), *([_whole(model.generate_stream(HELLO))] if self.streaming else [])]
        cost = pytest.approx(((1000 - cached) * 2 + cached * 0.5 + 50 * 10) / 1e6)
        assert all(reply.token_usage and reply.token_usage.cost == cost for reply in replies)
        assert (model.reports_cost, model.to_dict()["prices"]["output"]) == (True, 10)

    def test_parallel_native_calls(self, server: ModelServer, ask: Ask) -> None:
        self.require("native_tool_calls")
        calls = [Call("weather", {"city": "Oslo"}, "call_a"), Call("weather", {"city": "São Paulo"}, "call_b")]
        server.queue(Reply("Looking.", calls))
        reply = ask(tools_to_call_from=[weather])
        read = [Call(c.function.name, parse_json_if_needed(c.function.arguments), c.id) for c in reply.tool_calls or ()]
        assert (reply.text, read, reply.finish_reason) == ("Looking.", calls, "tool_calls")
        assert "Tell the weather." in _strings(server.requests[0].body)

    def test_reasoning_is_kept_apart(self, server: ModelServer, ask: Ask) -> None:
        self.require("reasoning")
        server.queue(Reply("Hello", reasoning="They want <code>no()</code>."))
        reply = ask(stop_sequences=["</code>"])
        assert (reply.text, reply.reasoning) == ("Hello", "They want <code>no()</code>.")

    def test_cut_off_refused_and_empty_replies_are_told_apart(self, server: ModelServer, ask: Ask) -> None:
        server.queue(Reply("<code>x =", finish_reason="length"), Reply("No.", finish_reason="refusal"), Reply(""))
        replies = [(reply.text, reply.finish_reason) for reply in (ask(), ask(), ask())]
        assert replies == [("<code>x =", "length"), ("No.", "refusal"), ("", "stop")]

    def test_text_past_a_stop_sequence_is_cut(self, server: ModelServer, ask: Ask) -> None:
        server.queue(Reply("x < 1</code>Observation: made up", piece_size=3, finish_reason="length", output_tokens=9))
        reply = ask(stop_sequences=["Observation:", "</code>"])
        assert (reply.text, reply.finish_reason) == ("x < 1", "stop")
        assert reply.token_usage
        assert reply.token_usage.output_tokens == 9

    # Requests

    def test_plain_dicts_and_undecodable_text_are_sent(self, server: ModelServer, model: Any) -> None:
        server.queue("Hello")
        assert model([{"role": "user", "content": "Read caf\udce9.csv"}]).text == "Hello"
        assert any(text.startswith("Read caf") for text in _strings(server.requests[0].body))

    def test_images_are_sent_and_messages_left_unchanged(self, server: ModelServer, model: Any) -> None:
        self.require("images")
        image = pytest.importorskip("PIL.Image").new("RGB", (2, 2), "red")
        image.save(png := io.BytesIO(), format="PNG")
        server.queue("Red")
        messages = [ChatMessage.of(MessageRole.USER, "Which colour?", [image])]
        model.generate(messages)
        assert any(text.endswith(b64encode(png.getvalue()).decode()) for text in _strings(server.requests[0].body))
        assert messages == [ChatMessage.of(MessageRole.USER, "Which colour?", [image])]

    def test_a_large_photo_is_sent_small(self, server: ModelServer, model: Any) -> None:
        self.require("images", "fits_images")
        photo = pytest.importorskip("PIL.Image").frombytes("RGB", (8100, 200), Random(0).randbytes(8100 * 200 * 3))
        server.queue("Noise")
        assert model.generate([ChatMessage.of(MessageRole.USER, "What is this?", [photo])]).text == "Noise"
        assert 10_000 < len(server.requests[0].raw) < 5_000_000

    def test_response_format_is_sent(self, server: ModelServer, model: Any) -> None:
        self.require("response_format")
        server.queue('{"thought": "t", "code": "1"}')
        reply = model.generate(HELLO, response_format=CODEAGENT_RESPONSE_FORMAT)
        assert json.loads(reply.text) == {"thought": "t", "code": "1"}
        assert b"What to do next, and why." in server.requests[0].raw

    def test_calls_go_back_natively_only_beside_tools(self, server: ModelServer, model: Any) -> None:
        self.require("native_tool_calls")
        call = {"id": "call_a", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
        history = [
            *HELLO,
            ChatMessage.from_dict({"role": "assistant", "tool_calls": [call]}),
            ChatMessage.of(MessageRole.TOOL_RESPONSE, "Sleet", tool_call_id="call_a"),
        ]
        server.queue("Cold", "Cold")
        model.generate(history, tools_to_call_from=[weather])
        model.generate(history)
        assert [_strings(request.body).count("call_a") for request in server.requests] == [2, 0]
        assert all(b"Oslo" in request.raw and b"Sleet" in request.raw for request in server.requests)

    def test_constructor_outranks_call_outranks_adapter(self, server: ModelServer, build: Callable[..., Any]) -> None:
        server.default = "Hello"
        build().generate(HELLO, temperature=0.5)
        build(temperature=0.25).generate(HELLO, temperature=0.5)
        build(temperature=REMOVE_PARAMETER).generate(HELLO, temperature=0.5)
        assert [_values(request.body, "temperature") for request in server.requests] == [[0.5], [0.25], []]

    def test_roles_are_converted(self, server: ModelServer, build: Callable[..., Any]) -> None:
        server.queue("Hello")
        build(custom_role_conversions={"system": "user"}).generate(HELLO)
        body = server.requests[0].body
        assert _values(body, "role") == ["user"]
        assert not _values(body, "system")
        assert b"Be brief." in server.requests[0].raw

    def test_flattened_messages_hold_only_text(self, server: ModelServer, build: Callable[..., Any]) -> None:
        server.queue("Hello")
        build(flatten_messages_as_text=True).generate([ChatMessage.of(MessageRole.USER, "Look.", [b"pixels"])])
        assert b"Look." in server.requests[0].raw
        assert b64encode(b"pixels") not in server.requests[0].raw

    # Faults

    def test_passing_faults_are_retried_in_one_layer(self, server: ModelServer, ask: Ask) -> None:
        server.queue(Fault(429, headers={"Retry-After": "0"}), Fault(500), "Hello", Fault(503), Fault(503), Fault(503))
        assert (ask().text, len(server.requests)) == ("Hello", 3)
        with pytest.raises(TransientModelError, match="Something went wrong"):
            ask()
        assert len(server.requests) == 6

    def test_one_attempt_when_the_caller_retries(self, server: ModelServer, ask: Ask) -> None:
        server.default = Fault(429, "Slow down.", headers={"Retry-After": "7"})
        token = caller_retries.set(True)
        try:
            with pytest.raises(TransientModelError) as caught:
                ask()
        finally:
            caller_retries.reset(token)
        assert (caught.value.retry_after, len(server.requests)) == (7, 1)

    def test_retry_can_be_switched_off(self, server: ModelServer, build: Callable[..., Any]) -> None:
        server.default = Fault(500)
        with pytest.raises(TransientModelError):
            build(retry=False).generate(HELLO)
        assert len(server.requests) == 1

    @pytest.mark.parametrize("trouble", ["drop", "end"])
    def test_half_a_reply_is_never_taken_for_a_whole_one(
        self, server: ModelServer, model: Any, ask: Ask, trouble: str
    ) -> None:
        model.retry_policy = RetryPolicy(attempts=1)
        server.queue(Reply("<code>delete(files[:10], keep_backups=True, confirm=True)</code>", trouble=trouble))
        with pytest.raises(TransientModelError):
            ask()

    @pytest.mark.parametrize("method", ["generate_stream", "agenerate_stream"])
    def test_the_end_marker_does_for_a_finish_reason(self, server: ModelServer, model: Any, method: str) -> None:
        self.require("streaming", *(["asynchronous"] if method.startswith("a") else []))
        self.require("end_marker")
        server.queue(Reply("Hello there", finish_reason=""))
        reply = _whole(getattr(model, method)(HELLO))
        assert (reply.text, reply.finish_reason, len(server.requests)) == ("Hello there", "stop", 1)
        assert reply.token_usage
        assert reply.token_usage.output_tokens == 7

    def test_a_rejected_key_fails_at_once_and_stays_hidden(self, server: ModelServer, ask: Ask) -> None:
        server.default = Fault(401, f"The key {KEY} is not valid.")
        with pytest.raises(ModelAccessError, match="is not valid") as caught:
            ask()
        assert len(server.requests) == 1
        assert KEY not in "".join(traceback.format_exception(caught.value))
        assert "\n" not in str(caught.value)

    def test_a_spent_quota_fails_at_once(self, server: ModelServer, model: Any) -> None:
        server.default = Fault(429, "You exceeded your current quota.", "insufficient_quota")
        with pytest.raises(ModelAccessError, match="quota"):
            model.generate(HELLO)
        assert len(server.requests) == 1

    def test_an_overflow_carries_its_limit(self, server: ModelServer, ask: Ask) -> None:
        server.default = Fault(400, "prompt is too long: 9001 tokens > 8192 maximum")
        with pytest.raises(ContextOverflowError) as caught:
            ask()
        assert (caught.value.limit, len(server.requests)) == (8192, 1)

    def test_a_bad_request_is_not_repeated(self, server: ModelServer, model: Any) -> None:
        server.default = Fault(400, "Unreadable\x1b[2J\nimage.")
        with pytest.raises(ModelError, match="Unreadable") as caught:
            model.generate(HELLO, stop_sequences=["END"])
        # The error may be the SDK's too, but none of the kinds that Ferrule treats in a way of their own.
        special = ContextOverflowError, ModelAccessError, ModelRefusal, TransientModelError
        assert (isinstance(caught.value, special), len(server.requests)) == (False, 1)
        assert str(caught.value).isprintable()

    def test_an_unreachable_server_is_named(self) -> None:
        with self.make_server() as server:
            model = self.make_model(server.url, KEY, retry=False)
        with pytest.raises(TransientModelError, match="cannot be reached"):
            model.generate(HELLO)

    def test_a_rejected_stop_parameter_is_learned(self, server: ModelServer, ask: Ask) -> None:
        self.require("stop_parameter")
        name = str(self.stop_parameter)
        refusal = Fault(400, f"This model does not support the parameter '{name}'.")
        server.default = lambda request: refusal if _values(request.body, name) else "Hello END more"
        assert [ask(stop_sequences=["END"]).text for _ in range(2)] == ["Hello ", "Hello "]
        assert [_values(request.body, name) for request in server.requests] == [[["END"]], [], []]

    # Lifetime

    def test_closing_a_stream_closes_the_request(self, server: ModelServer, model: Any) -> None:
        self.require("streaming")
        server.queue(Reply("word " * 400, trouble="stall"))
        stream = model.generate_stream(HELLO)
        next(delta for delta in stream if delta.content)
        stream.close()
        assert server.requests[0].abandoned.wait(PATIENCE)

    @pytest.mark.parametrize("method", ["agenerate", "agenerate_stream"])
    def test_cancelling_closes_the_request(self, server: ModelServer, model: Any, method: str) -> None:
        self.require("asynchronous", "streaming" if method.endswith("stream") else "cancels_while_waiting")
        server.queue(Reply("word " * 400, trouble="stall" if self.cancels_while_waiting else "trickle"))

        async def cancel() -> bool:
            task = asyncio.create_task(_awhole(getattr(model, method)(HELLO)))
            await asyncio.to_thread(server.wait_for_requests, 1)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return await asyncio.to_thread(server.requests[0].abandoned.wait, PATIENCE)

        assert asyncio.run(cancel())

    def test_one_model_serves_many_threads_and_loops(self, server: ModelServer, ask: Ask) -> None:
        def echo(request: Request) -> str:
            return next(text for text in _strings(request.body) if text.startswith("Echo"))

        server.default = echo
        texts = [f"Echo {number}" for number in range(6)]
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda text: ask([{"role": "user", "content": text}]).text, texts)) == texts

    def test_saved_settings_rebuild_the_model_without_its_key(
        self, server: ModelServer, build: Callable[..., Any]
    ) -> None:
        model = build(temperature=0.25, seed=REMOVE_PARAMETER, requests_per_minute=6000)
        saved = json.dumps(model.to_dict())
        assert KEY not in saved + repr(model)
        assert server.url.removesuffix(server.base_path) in saved
        rebuilt = type(model).from_dict({**json.loads(saved), "api_key": KEY})
        server.queue("Hello")
        assert rebuilt.generate(HELLO, seed=1).text == "Hello"
        assert [_values(server.requests[0].body, name) for name in ("temperature", "seed")] == [[0.25], []]
        assert rebuilt.to_dict() == model.to_dict()


def _whole(result: Any) -> ChatMessage:
    if isinstance(result, ChatMessage):
        return result
    return agglomerate_stream_deltas(list(result)) if isinstance(result, Iterator) else asyncio.run(_awhole(result))


async def _awhole(result: Any) -> ChatMessage:
    if hasattr(result, "__aiter__"):
        async with aclosing(result):
            return agglomerate_stream_deltas([delta async for delta in result])
    message: ChatMessage = await result
    return message


def _entries(value: Any) -> Iterator[tuple[object, Any]]:
    """Every key or index in nested JSON, with its value."""
    if not isinstance(value, dict | list):
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield key, item
        yield from _entries(item)


def _values(body: Any, name: str) -> list[Any]:
    return [item for key, item in _entries(body) if key == name]


def _strings(body: Any) -> list[str]:
    return [item for _, item in _entries(body) if isinstance(item, str)]
