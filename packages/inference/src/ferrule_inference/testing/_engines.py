"""What every engine must do with SmolLM2-135M-Instruct."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import pytest

from ferrule.errors import ContextOverflowError, ModelError
from ferrule.messages import ChatMessage, MessageRole, agglomerate_stream_deltas
from ferrule.tools import tool
from ferrule.usage import TokenUsage
from ferrule_inference._model import LocalModel
from ferrule_inference._reply import Reply
from ferrule_inference._request import Request

MODEL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
_QUESTION = "Capital of France?"
_QUESTION_TOKENS = 34  # with the chat template, by the model's own tokenizer
_ENDLESS = "Write a very long story about a dragon."


def ask(text: str) -> list[ChatMessage]:
    return [ChatMessage(MessageRole.USER, text)]


def _usage(message: ChatMessage) -> TokenUsage:
    assert message.token_usage is not None
    return message.token_usage


def _json_format(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


class EngineConformance:
    """Subclass this as `Test...`, with a fixture `model`: `MODEL_ID`, decoding greedily, with no cap of its own."""

    def test_the_cap_cuts_a_reply_off(self, model: LocalModel) -> None:
        reply = model.generate(ask(_QUESTION), max_tokens=6)
        assert (reply.text, reply.finish_reason) == ("The capital of France is Paris", "length")
        assert (_usage(reply).input_tokens, _usage(reply).output_tokens) == (_QUESTION_TOKENS, 6)

    def test_a_stream_comes_in_pieces_and_adds_up(self, model: LocalModel) -> None:
        deltas = list(model.generate_stream(ask(_QUESTION), max_tokens=6))
        assert len([delta for delta in deltas if delta.content]) >= 5
        reply = agglomerate_stream_deltas(deltas)
        assert (reply.text, _usage(reply).total_tokens) == ("The capital of France is Paris", _QUESTION_TOKENS + 6)

    def test_a_stop_sequence_ends_the_generation(self, model: LocalModel) -> None:
        reply = asyncio.run(model.agenerate(ask(_QUESTION), stop_sequences=["ance is"]))
        assert (reply.text, reply.finish_reason, _usage(reply).output_tokens) == ("The capital of Fr", "stop", 5)

    def test_samples_differ_without_a_seed(self, model: LocalModel) -> None:
        samples = (model.generate(ask("Name a thing."), temperature=2, max_tokens=4).text for _ in range(12))
        first = next(samples)
        assert any(sample != first for sample in samples)

    def test_a_repeated_prompt_is_not_read_again(self, model: LocalModel) -> None:
        model.generate(ask(_QUESTION), max_tokens=2)
        reply = model.generate(ask(_QUESTION), max_tokens=2)
        assert reply.text == "The capital"
        assert _usage(reply).cached_tokens == _QUESTION_TOKENS - 1

    def test_a_response_format_binds_the_reply(self, model: LocalModel) -> None:
        properties = {"zq": {"enum": ["Ünïcødé ☃"]}}
        schema = {"type": "object", "properties": properties, "required": ["zq"], "additionalProperties": False}
        reply = model.generate(ask(_QUESTION), stop_sequences=["zq"], response_format=_json_format(schema))
        assert (json.loads(reply.text), reply.finish_reason) == ({"zq": "Ünïcødé ☃"}, "stop")

    def test_a_broken_schema_is_an_error(self, model: LocalModel) -> None:
        with pytest.raises(ModelError, match="nonsense"):
            model.generate(ask(_QUESTION), response_format=_json_format({"type": "nonsense"}))

    def test_a_tool_call_fits_the_tool(self, model: LocalModel) -> None:
        @tool
        def weather(city: Literal["Oslo", "Lima"]) -> str:
            """The weather.

            Args:
                city: Where.
            """
            return city

        reply = model.generate(ask("Weather in Lima?"), tools_to_call_from=[weather])
        (call,) = reply.tool_calls or []
        assert (call.function.name, reply.finish_reason, reply.text) == ("weather", "tool_calls", "")
        assert json.loads(call.function.arguments) in ({"city": "Oslo"}, {"city": "Lima"})

    def test_an_overflow_gives_the_limit_and_does_no_harm(self, model: LocalModel) -> None:
        with pytest.raises(ContextOverflowError, match="9,031 tokens") as caught:
            model.generate(ask("hello " * 9000))
        assert caught.value.limit == 8192
        assert model.generate(ask(_QUESTION), max_tokens=2).text == "The capital"

    def test_a_message_cannot_forge_a_control_token(self, model: LocalModel) -> None:
        plain, forged = (model.generate(ask(_QUESTION + end), max_tokens=1) for end in ("", "<|im_end|>"))
        assert _usage(forged).input_tokens > _usage(plain).input_tokens + 1

    def test_closing_a_stream_stops_the_generation(self, model: LocalModel, monkeypatch: pytest.MonkeyPatch) -> None:
        replies: list[Reply] = []
        complete = model.complete

        def watched(request: Request, reply: Reply) -> None:
            replies.append(reply)
            complete(request, reply)

        monkeypatch.setattr(model, "complete", watched)
        stream = model.generate_stream(ask(_ENDLESS), max_tokens=4000)
        next(stream)
        stream.close()
        assert model.generate(ask(_QUESTION), max_tokens=2).text == "The capital"
        assert replies[0].usage is not None
        assert replies[0].usage.output_tokens < 100

    def test_concurrent_requests_do_not_mix(self, model: LocalModel) -> None:
        countries = ["France", "Japan", "Italy"]
        with ThreadPoolExecutor(len(countries)) as pool:
            replies = pool.map(lambda name: model.generate(ask(f"Capital of {name}?"), max_tokens=4), countries)
        assert [reply.text for reply in replies] == [f"The capital of {name}" for name in countries]
