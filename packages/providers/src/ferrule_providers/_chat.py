"""An adapter for any SDK that speaks chat completions."""

from collections.abc import AsyncGenerator, Generator, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from ferrule.messages import ChatMessage, ChatMessageStreamDelta
from ferrule.models import get_tool_json_schema
from ferrule.tools import Tool
from ferrule_providers._adapter import Adapter, Prompt
from ferrule_providers._asynchronous import LoopClients, close, overrides_without_twin
from ferrule_providers._chat_fallbacks import CHAT_FALLBACKS
from ferrule_providers._chat_replies import ChatStreamReader, read_chat_completion
from ferrule_providers._chat_requests import chat_messages
from ferrule_providers._fallbacks import Fallback
from ferrule_providers._schemas import with_explicit_types
from ferrule_providers._stream_body import StreamBody

_MOST_STOP_SEQUENCES = 4


class ChatCompletionsModel(Adapter):
    """Implement `create_client`, and `create_async_client` if the SDK has one; `post` unless it is like OpenAI's.

    Async calls use the sync client, on a thread, if that client came from the user or from a subclass.
    """

    fallbacks: Sequence[Fallback] = CHAT_FALLBACKS
    _states_stops = False

    def __init__(
        self, model_id: str, custom_role_conversions: Mapping[str, str] | None = None, client: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(model_id, custom_role_conversions, client, **kwargs)
        has_twin = client is None and not overrides_without_twin(type(self), "create_client", "create_async_client")
        self._twinned_client = self.client if has_twin else None
        self._async_clients = LoopClients()

    def create_async_client(self) -> Any:
        """The twin of `create_client`, called once for each event loop. None if there is none."""
        return None

    def post(self, client: Any, payload: dict[str, Any]) -> Any:
        """Call the SDK. With the async client, the result is awaited."""
        return client.chat.completions.create(**payload)

    def cost_of(self, reply: Any) -> float | None:
        """The price of the SDK's reply, or of its chunk with the usage, if the provider has not stated one."""
        return None

    def default_parameters(self, prompt: Prompt) -> dict[str, Any]:
        """More parameters for each request, which the user's keywords outrank."""
        return {}

    def build_request(self, prompt: Prompt) -> dict[str, Any]:
        stop = [stop for stop in prompt.stop_sequences or () if stop] if self.supports_stop_parameter else []
        ours = {
            "model": self.model_id,
            "messages": chat_messages(self.turns(prompt), all_reasoning=bool(prompt.tools)),
            "tools": [_function(tool) for tool in prompt.tools or ()],
            "tool_choice": "required" if prompt.tools else None,
            "response_format": prompt.response_format,
            "stop": stop[:_MOST_STOP_SEQUENCES],
            "stream_options": {"include_usage": True},
        }
        defaults = {name: value for name, value in ours.items() if value} | self.default_parameters(prompt)
        payload = self.merge_parameters(defaults, prompt.options)
        # Providers refuse these on their own, as in an agent's planning step when the constructor has set them.
        needless = [] if payload.get("tools") else ["tool_choice", "parallel_tool_calls"]
        needless += [] if prompt.stream else ["stream", "stream_options"]
        payload = {name: value for name, value in payload.items() if name not in needless}
        return {**payload, "stream": True} if prompt.stream else payload

    def calls_are_optional(self, payload: dict[str, Any]) -> bool:
        return bool(payload.get("tools")) and payload.get("tool_choice") in (None, "auto")

    def read_reply(self, reply: Any, payload: dict[str, Any]) -> ChatMessage:
        """Read what `post` gave for a request that is not streamed."""
        return read_chat_completion(reply, self.cost_of, self.price)

    def stream_reader(self, payload: dict[str, Any]) -> Any:
        """An object with the methods `read` and `last` of a `ChatStreamReader`, for one stream."""
        return ChatStreamReader(self.cost_of, self.price)

    def complete(self, payload: dict[str, Any]) -> ChatMessage:
        return self.read_reply(self.post(self.client, payload), payload)

    def stream(self, payload: dict[str, Any]) -> Generator[ChatMessageStreamDelta, None, None]:
        reader, chunks = self.stream_reader(payload), self.post(self.client, payload)
        body = _watched(chunks)
        try:
            yield from map(reader.read, chunks)
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
        yield from self._last_pieces(reader, body)

    async def acomplete(self, payload: dict[str, Any]) -> ChatMessage:
        if (client := await self._async_client()) is None:
            return await super().acomplete(payload)
        return self.read_reply(await self.post(client, payload), payload)

    async def astream(self, payload: dict[str, Any]) -> AsyncGenerator[ChatMessageStreamDelta, None]:
        if (client := await self._async_client()) is None:
            async with aclosing(super().astream(payload)) as deltas:
                async for delta in deltas:
                    yield delta
            return
        reader, chunks = self.stream_reader(payload), await self.post(client, payload)
        body = _watched(chunks)
        try:
            async for chunk in chunks:
                yield reader.read(chunk)
        finally:
            await close(chunks)
        for delta in self._last_pieces(reader, body):
            yield delta

    def _last_pieces(self, reader: Any, body: StreamBody) -> Iterator[ChatMessageStreamDelta]:
        if not isinstance(reader, ChatStreamReader):
            yield reader.last()
            return
        yield from map(reader.read, body.withheld_chunks())
        last = reader.last()
        # A gateway may add the end marker to a reply that broke off behind it. Then the reason is unusually missing.
        if reader.ended_without_reason and self._states_stops:
            self._states_stops, last.finish_reason = False, None
        elif last.finish_reason == "stop" and not reader.ended_without_reason:
            self._states_stops = True
        yield last

    async def _async_client(self) -> Any:
        if self.client is not self._twinned_client:  # it has no twin, or the user has replaced it
            return None
        return await self._async_clients.get(self.create_async_client)


def _function(tool: Tool) -> dict[str, Any]:
    schema = get_tool_json_schema(tool)
    schema["function"]["parameters"] = with_explicit_types(tool.parameters)
    return schema


def _watched(chunks: Any) -> StreamBody:
    body = StreamBody()
    body.watch(getattr(chunks, "response", None))
    return body
