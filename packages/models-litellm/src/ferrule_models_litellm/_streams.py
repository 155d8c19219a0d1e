"""LiteLLM's streams, with the ending and the cost that the server really sent."""

from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import aclosing
from typing import Any

from ferrule_models_litellm._sdk import details_of
from ferrule_providers import StreamBody

_NO_REASON = "Stream ended before a finish_reason"


def chunks(stream: Any) -> Iterator[Any]:
    body = _watched(stream)
    try:
        yield from map(_with_stated_cost, stream)
    except Exception as error:
        yield from _ending(error, stream, body)
    else:
        yield from _ending(None, stream, body)
    finally:
        if hasattr(stream, "close"):  # a client of the user's may give any iterable
            stream.close()


async def async_chunks(opening: Awaitable[Any]) -> AsyncIterator[Any]:
    return _async_chunks(await opening)


async def _async_chunks(stream: Any) -> AsyncIterator[Any]:
    body = _watched(stream)
    async with aclosing(stream):
        try:
            async for chunk in stream:
                yield _with_stated_cost(chunk)
        except Exception as error:
            for chunk in _ending(error, stream, body):
                yield chunk
        else:
            for chunk in _ending(None, stream, body):
                yield chunk


def _watched(stream: Any) -> StreamBody:
    """A router has begun to read its stream, so there a missing finish reason stays an error."""
    import openai
    from litellm.llms.openai.chat.gpt_transformation import OpenAIChatCompletionStreamingHandler

    body, source = StreamBody(), getattr(stream, "completion_stream", None)
    if isinstance(source, OpenAIChatCompletionStreamingHandler):
        body.watch(source.http_response)
    elif isinstance(source, openai.Stream | openai.AsyncStream):
        body.watch(source.response)
    return body


def _with_stated_cost(chunk: Any) -> Any:
    """LiteLLM adds a price by the model's name, wherever the model runs. Only the server's own is kept."""
    if getattr(chunk, "usage", None) and "upstream_usage_cost" in (details := details_of(chunk)):
        chunk.usage.cost = details["upstream_usage_cost"]
    return chunk


def _ending(error: Exception | None, stream: Any, body: StreamBody) -> list[Any]:
    """LiteLLM calls unknown reasons "stop". It fails a stream without one, even after the end marker."""
    withheld = body.withheld_chunks()
    if error is None:
        evidence = getattr(stream, "finish_evidence", None)
        reason = evidence and next(iter(evidence.by_choice.values()), evidence.unindexed)
        if not withheld and (body.is_cut or reason == "null"):
            return [{"error": "the reply broke off before its end"}]
        return [{"choices": [{"native_finish_reason": reason}]}, *withheld]
    if _NO_REASON not in str(error) or not withheld:
        raise error
    counts = (chunk.usage.model_dump() for chunk in stream.chunks if getattr(chunk, "usage", None))
    return [*({"usage": each} for each in counts), *withheld]
