"""An adapter for an SDK that has a sync and an async client."""

from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from contextlib import aclosing
from typing import Any

from ferrule.messages import ChatMessage, ChatMessageStreamDelta
from ferrule.utils import overrides_without_twin
from ferrule_providers._adapter import Adapter
from ferrule_providers._asynchronous import LoopClients, close
from ferrule_providers._chat_replies import ChatStreamReader
from ferrule_providers._stream_body import StreamBody


class SdkAdapter(Adapter):
    """Implement `create_client`, `build_request`, `post`, `read_reply` and `stream_reader`.

    Async calls use the sync client, on a thread, if there is no `create_async_client`, or if that client came from the
    user or from a subclass.
    """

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
        raise NotImplementedError(f"{type(self).__name__} must implement post.")

    def read_reply(self, reply: Any, payload: dict[str, Any]) -> ChatMessage:
        """Read what `post` gave for a request that is not streamed."""
        raise NotImplementedError(f"{type(self).__name__} must implement read_reply.")

    def stream_reader(self, payload: dict[str, Any]) -> Any:
        """An object for one stream, whose `read(chunk)` and `last()` each give a `ChatMessageStreamDelta`."""
        raise NotImplementedError(f"{type(self).__name__} must implement stream_reader.")

    def last_pieces(self, reader: Any, body: StreamBody) -> Iterator[ChatMessageStreamDelta]:
        """What follows the SDK's last chunk."""
        yield reader.last()

    def complete(self, payload: dict[str, Any]) -> ChatMessage:
        return self.read_reply(self.post(self.client, payload), payload)

    def stream(self, payload: dict[str, Any]) -> Generator[ChatMessageStreamDelta, None, None]:
        reader, chunks = self.stream_reader(payload), self.post(self.client, payload)
        body = _watched(chunks, reader)
        try:
            yield from map(reader.read, chunks)
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
        yield from self.last_pieces(reader, body)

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
        body = _watched(chunks, reader)
        try:
            async for chunk in chunks:
                yield reader.read(chunk)
        finally:
            await close(chunks)
        for delta in self.last_pieces(reader, body):
            yield delta

    async def _async_client(self) -> Any:
        if self.client is not self._twinned_client:  # it has no twin, or the user has replaced it
            return None
        return await self._async_clients.get(self.create_async_client)


def _watched(chunks: Any, reader: Any) -> StreamBody:
    body = StreamBody()
    if isinstance(reader, ChatStreamReader):
        body.watch(getattr(chunks, "response", None))
    return body
