"""The four ways to call a model, on top of an adapter's few methods."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from ferrule.messages import ChatMessage, ChatMessageStreamDelta, MessageRole, agglomerate_stream_deltas
from ferrule.utils import is_overridden, overridable, overrides_without_twin
from ferrule_providers._api_model import ApiModel
from ferrule_providers._asynchronous import call_in_thread, iterate_in_thread, pause
from ferrule_providers._derived import Derived
from ferrule_providers._exchange import Exchange, broken_off
from ferrule_providers._failures import Failure
from ferrule_providers._fallbacks import Fallback
from ferrule_providers._turns import Turn, as_turns

if TYPE_CHECKING:
    from ferrule.tools import Tool

Messages: TypeAlias = Sequence[ChatMessage | Mapping[str, Any]]

_MODEL_METHODS = (
    *("generate", "generate_stream", "agenerate", "agenerate_stream", "_prepare_completion_kwargs", "parse_tool_calls"),
)
# Those that an adapter's author writes.
_ADAPTER_METHODS = (
    *("complete", "acomplete", "stream", "astream", "build_request", "turns", "default_parameters", "post"),
    *("merge_parameters", "cost_of"),
)


@dataclass
class Prompt:
    """The arguments of one call. `options` are its further keywords, for `merge_parameters`."""

    messages: Messages
    stop_sequences: list[str] | None = None
    response_format: dict[str, Any] | None = None
    tools: list[Tool] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    stream: bool = False


class Adapter(ApiModel):
    """Implement `build_request` and `stream`; `complete`, `acomplete` and `astream` where the SDK has them.

    The four `generate` methods add the rate limit, retries, fallbacks, clear errors and the cut at stop sequences.

    Attributes:
        fallbacks: What may be changed in a request that the provider refuses.
        learned_fallbacks: Those that were needed, and now apply to every request.
        sees_images: False once the provider has said so. Images that code or tools make then become a short note.
    """

    fallbacks: Sequence[Fallback] = ()
    learned_fallbacks: Sequence[Fallback] = ()
    sees_images = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "at_vendor" in vars(cls):  # it is a vendor's adapter, and no user's variant of one
            for name in _ADAPTER_METHODS:
                if hasattr(cls, name):
                    overridable(getattr(cls, name))
        # An async call must not go round a subclass's own method.
        if overrides_without_twin(cls, "generate", "agenerate"):
            cls.agenerate = _generate_in_thread  # type: ignore[assignment]
        if overrides_without_twin(cls, "generate_stream", "agenerate_stream"):
            cls.agenerate_stream = _stream_in_thread  # type: ignore[assignment]

    @property
    def at_vendor(self) -> bool:
        """Whether requests go to a vendor's own endpoint, whose models are known to take native tools."""
        return False

    @property
    def customized(self) -> bool:
        """Whether a subclass or a patch makes or reads requests otherwise than the class that defines `at_vendor`."""
        return is_overridden(self, *(name for name in (*_MODEL_METHODS, *_ADAPTER_METHODS) if hasattr(self, name)))

    @Derived
    def action_format(self) -> str:
        calls_as_text = self.flatten_messages_as_text or MessageRole.TOOL_RESPONSE in self.custom_role_conversions
        # The constructor's keywords would outrank those that native code needs.
        overruled = self.kwargs.keys() & {"tools", "tool_choice", "response_format"}
        return "native" if self.at_vendor and not (self.customized or calls_as_text or overruled) else "text"

    def calls_are_optional(self, payload: dict[str, Any]) -> bool:
        """Whether this request offers native tools without forcing a call, so that plain text is an answer."""
        return False

    def recover(self, failure: Failure, payload: dict[str, Any]) -> bool:
        """Change this model so that it may get past a failure, and return True to have the request built again."""
        return False

    def create_client(self) -> Any:
        return None

    def build_request(self, prompt: Prompt) -> dict[str, Any]:
        """The payload that the methods below are given."""
        raise NotImplementedError(f"{type(self).__name__} must implement build_request.")

    def stream(self, payload: dict[str, Any]) -> Generator[ChatMessageStreamDelta, None, None]:
        """Make one request. Some piece must have a `finish_reason`, and closing the generator must end the request."""
        raise NotImplementedError(f"{type(self).__name__} must implement stream.")

    def complete(self, payload: dict[str, Any]) -> ChatMessage:
        """Make one request for a whole reply."""
        return self._joined(list(self.stream(payload)))

    def astream(self, payload: dict[str, Any]) -> AsyncGenerator[ChatMessageStreamDelta, None]:
        return iterate_in_thread(self.stream(payload))

    async def acomplete(self, payload: dict[str, Any]) -> ChatMessage:
        if type(self).complete is not Adapter.complete:
            return await call_in_thread(self.complete, payload)
        return self._joined([delta async for delta in self.astream(payload)])  # can be cancelled

    def turns(self, prompt: Prompt) -> list[Turn]:
        """The prompt's messages under this model's settings. Calls stay native only if it offers tools."""
        flatten = self.flatten_messages_as_text
        return as_turns(prompt.messages, self.custom_role_conversions, native_calls=bool(prompt.tools), flatten=flatten)

    @overridable
    def generate(
        self,
        messages: Messages,
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Tool] | None = None,
        **kwargs: Any,
    ) -> ChatMessage:
        exchange = Exchange(self, Prompt(messages, stop_sequences, response_format, tools_to_call_from, kwargs))
        while True:
            for seconds in exchange.waits():
                time.sleep(seconds)
            try:
                return exchange.whole(self.complete(exchange.payload))
            except Exception as error:
                exchange.failed(error)

    @overridable
    async def agenerate(
        self,
        messages: Messages,
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Tool] | None = None,
        **kwargs: Any,
    ) -> ChatMessage:
        exchange = Exchange(self, Prompt(messages, stop_sequences, response_format, tools_to_call_from, kwargs))
        while True:
            await pause(exchange.waits())
            try:
                return exchange.whole(await self.acomplete(exchange.payload))
            except Exception as error:
                exchange.failed(error)

    @overridable
    def generate_stream(
        self,
        messages: Messages,
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Tool] | None = None,
        **kwargs: Any,
    ) -> Generator[ChatMessageStreamDelta, None, None]:
        prompt = Prompt(messages, stop_sequences, response_format, tools_to_call_from, kwargs, stream=True)
        exchange = Exchange(self, prompt)
        while True:
            for seconds in exchange.waits():
                time.sleep(seconds)
            try:
                with closing(self.stream(exchange.payload)) as deltas:
                    yield from filter(None, map(exchange.piece, deltas))
                yield exchange.last_piece()
                return
            except Exception as error:
                exchange.failed(error)

    @overridable
    async def agenerate_stream(
        self,
        messages: Messages,
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Tool] | None = None,
        **kwargs: Any,
    ) -> AsyncGenerator[ChatMessageStreamDelta, None]:
        prompt = Prompt(messages, stop_sequences, response_format, tools_to_call_from, kwargs, stream=True)
        exchange = Exchange(self, prompt)
        while True:
            await pause(exchange.waits())
            try:
                async with aclosing(self.astream(exchange.payload)) as deltas:
                    async for delta in deltas:
                        if piece := exchange.piece(delta):
                            yield piece
                yield exchange.last_piece()
                return
            except Exception as error:
                exchange.failed(error)

    def _joined(self, deltas: list[ChatMessageStreamDelta]) -> ChatMessage:
        message = agglomerate_stream_deltas(deltas)
        if message.finish_reason is None:
            raise broken_off(self.model_id)
        return message


async def _generate_in_thread(model: Adapter, *args: Any, **kwargs: Any) -> ChatMessage:
    return await call_in_thread(model.generate, *args, **kwargs)


def _stream_in_thread(model: Adapter, *args: Any, **kwargs: Any) -> AsyncGenerator[ChatMessageStreamDelta, None]:
    def deltas() -> Generator[ChatMessageStreamDelta, None, None]:
        yield from model.generate_stream(*args, **kwargs)

    return iterate_in_thread(deltas())
