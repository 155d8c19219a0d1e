"""The base of every model that runs on this computer."""

from __future__ import annotations

import atexit
import queue
import re
import threading
from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from ferrule.errors import ConfigurationError, ModelError
from ferrule.messages import ChatMessage, ChatMessageStreamDelta, agglomerate_stream_deltas
from ferrule.models import REMOVE_PARAMETER, Model, get_tool_json_schema
from ferrule.utils import overridable, require_count, without_secrets
from ferrule_inference._loading import one_line
from ferrule_inference._reply import Piece, Reply
from ferrule_inference._request import Request
from ferrule_providers import as_turns

if TYPE_CHECKING:
    from ferrule.tools import Tool

_REPLY_CAP_ALIASES = ("max_new_tokens", "max_completion_tokens")
_REMOTE_SETTINGS = ("api_key", "api_base", "requests_per_minute")
_CALL_KEYS = ("tool_name_key", "tool_arguments_key")
_unfinished: dict[Reply, LocalModel] = {}


class LocalModel(Model):
    """Subclass this and implement `complete`.

    Each request runs in a thread of its own, and they take turns. So a caller is never stuck inside native code, and a
    stream that nobody reads holds up no other request.

    Args:
        settings: The subclass's own constructor arguments, for `to_dict`.

    Attributes:
        default_parameters: What the constructor's and the call's keywords override.
        control_tokens: Matches the text of the model's control tokens, which messages must not be able to forge.
    """

    reports_cost = False
    default_parameters: Mapping[str, Any] = {}
    control_tokens: re.Pattern[str] | None = None

    def __init__(
        self,
        model_id: str,
        settings: Mapping[str, Any] | None = None,
        /,
        custom_role_conversions: Mapping[str, str] | None = None,
        flatten_messages_as_text: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if remote := [name for name in _REMOTE_SETTINGS if kwargs.pop(name, None) is not None]:
            raise ConfigurationError(
                f"{type(self).__name__} runs on this computer and takes no {remote[0]}: "
                'leave it out, or reach a server with the model "openai:MODEL_ID".'
            )
        kwargs |= {name: REMOVE_PARAMETER for name, value in kwargs.items() if str(value) == repr(REMOVE_PARAMETER)}
        flatten = flatten_messages_as_text is not False
        super().__init__(flatten_messages_as_text=flatten, model_id=model_id, **_with_checked_cap(kwargs))
        self.custom_role_conversions = custom_role_conversions
        self._settings = {
            **(settings or {}),
            "custom_role_conversions": custom_role_conversions,
            "flatten_messages_as_text": flatten_messages_as_text,
        }
        self._turn = threading.Lock()

    def complete(self, request: Request, reply: Reply) -> None:
        """Write text into `reply` until it ends or `reply.wanted` is false, and set its `usage` and `cut_off`."""
        raise NotImplementedError(f"{type(self).__name__} must implement complete.")

    @overridable
    def generate(
        self,
        messages: list[ChatMessage],
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Tool] | None = None,
        **kwargs: Any,
    ) -> ChatMessage:
        deltas = self.generate_stream(messages, stop_sequences, response_format, tools_to_call_from, **kwargs)
        return agglomerate_stream_deltas(list(deltas))

    @overridable
    def generate_stream(
        self,
        messages: list[ChatMessage],
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Tool] | None = None,
        **kwargs: Any,
    ) -> Generator[ChatMessageStreamDelta, None, None]:
        """Closing the stream stops the generation."""
        request = self._request(messages, stop_sequences, response_format, tools_to_call_from, kwargs)
        pieces: queue.SimpleQueue[Piece] = queue.SimpleQueue()
        reply = Reply(request, pieces.put)
        try:
            self._start(request, reply)
            while not (delta := _unwrapped(pieces.get())).finish_reason:
                yield delta
            yield delta
        finally:
            reply.cancel()

    async def agenerate(self, *args: Any, **kwargs: Any) -> ChatMessage:
        return agglomerate_stream_deltas([delta async for delta in self.agenerate_stream(*args, **kwargs)])

    async def agenerate_stream(
        self,
        messages: list[ChatMessage],
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Tool] | None = None,
        **kwargs: Any,
    ) -> AsyncGenerator[ChatMessageStreamDelta, None]:
        import asyncio

        def deliver(piece: Piece) -> None:
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(pieces.put_nowait, piece)

        request = self._request(messages, stop_sequences, response_format, tools_to_call_from, kwargs)
        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[Piece] = asyncio.Queue()
        reply = Reply(request, deliver)
        try:
            self._start(request, reply)
            while not (delta := _unwrapped(await pieces.get())).finish_reason:
                yield delta
            yield delta
        finally:
            reply.cancel()

    def cancel(self) -> None:
        """Make every unfinished request of this model fail."""
        for reply, model in _unfinished.copy().items():
            if model is self:
                reply.cancel()

    def close(self) -> None:
        """Cancel the unfinished requests, and wait until the engine is idle."""
        self.cancel()
        with self._turn:
            pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def to_dict(self) -> dict[str, Any]:
        settings = {name: value for name, value in self._settings.items() if value is not None}
        removed = {name: repr(value) for name, value in self.kwargs.items() if value is REMOVE_PARAMETER}
        keys = {name: getattr(self, name) for name in _CALL_KEYS if getattr(self, name) != getattr(Model, name)}
        return {**super().to_dict(), **without_secrets(settings), **removed, **keys}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy loads the weights for itself."""
        return type(self).from_dict, (self.to_dict(),)

    def _request(
        self,
        messages: list[ChatMessage],
        stop: list[str] | None,
        response_format: dict[str, Any] | None,
        tools: list[Tool] | None,
        kwargs: Mapping[str, Any],
    ) -> Request:
        defaults = {
            **self.default_parameters,
            "stop": stop,
            "response_format": response_format,
            "tools": [get_tool_json_schema(tool) for tool in tools or ()],
        }
        flatten = self.flatten_messages_as_text
        plain = [
            {"role": turn.role, "content": "\n".join(part["text"] for part in turn.parts) if flatten else turn.parts}
            for turn in as_turns(messages, self.custom_role_conversions, flatten=flatten)
        ]
        request = Request.from_chat_completion(plain, **self.merge_parameters(defaults, _with_checked_cap(kwargs)))
        for message in request.messages:
            message["content"] = self._defused(message["content"])
        return request

    def _defused(self, content: Any) -> Any:
        """A zero-width space makes plain text of each control token."""
        if self.control_tokens is None:
            return content
        if not isinstance(content, str):
            return [{**part, "text": self._defused(part["text"])} if "text" in part else part for part in content]
        return self.control_tokens.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", content)

    def _start(self, request: Request, reply: Reply) -> None:
        _unfinished[reply] = self
        threading.Thread(target=self._serve, args=(request, reply), name="ferrule-inference", daemon=True).start()

    def _serve(self, request: Request, reply: Reply) -> None:
        try:
            with self._turn:
                if not reply.cancelled:
                    self.complete(request, reply)
            reply.finish()
        except (ConfigurationError, ModelError) as error:
            reply.fail(error)
        except BaseException as error:
            failure = ModelError(f"{self.model_id} failed ({type(error).__name__}): {one_line(error)}.")
            failure.__cause__ = error
            reply.fail(failure)
        finally:
            del _unfinished[reply]


def _unwrapped(piece: Piece) -> ChatMessageStreamDelta:
    if isinstance(piece, BaseException):
        raise piece
    return piece


def _with_checked_cap(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The cap on the reply goes by several names. Under one, the usual priority applies to it."""
    renamed = {"max_tokens" if name in _REPLY_CAP_ALIASES else name: value for name, value in parameters.items()}
    cap = renamed.get("max_tokens")
    if cap is not None and cap is not REMOVE_PARAMETER:
        require_count("max_tokens", cap)
    return renamed


@atexit.register
def _close_busy_models() -> None:
    """A thread that is inside native code when the interpreter ends can abort the process."""
    for model in set(_unfinished.copy().values()):
        model.close()
