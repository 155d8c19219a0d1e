"""For testing agents without a real model.

`replay_run` and the conformance suites resolve here with the extra "testing".
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ferrule._util.objects import overridable
from ferrule.errors import ModelError
from ferrule.messages import (
    ChatMessage,
    ChatMessageStreamDelta,
    ChatMessageToolCall,
    ChatMessageToolCallFunction,
    ChatMessageToolCallStreamDelta,
    MessageRole,
)
from ferrule.models import Model, ModelRequest
from ferrule.registry._catalog import lazy_attributes
from ferrule.usage import TokenUsage

__all__ = ["ScriptedModel", "code", "tool_call"]
__getattr__ = lazy_attributes(__name__)

Reply = str | ChatMessage | ChatMessageToolCall | list[ChatMessageToolCall] | BaseException
Script = Callable[[list[ChatMessage]], Reply]


def code(source: str) -> str:
    """A reply that runs this Python."""
    return f"<code>\n{source}\n</code>"


def tool_call(name: str, /, **arguments: Any) -> ChatMessageToolCall:
    """A reply that makes a native call. A list of them makes several at once."""
    return ChatMessageToolCall(ChatMessageToolCallFunction(arguments, name), id="")


class ScriptedModel(Model):
    """A fake model for tests, which returns scripted replies in order or calls a function for each.

    The function takes the messages. A reply that is an exception is raised.

    Attributes:
        requests: Each `ModelRequest` so far, unless `record` is off.
    """

    def __init__(
        self,
        replies: Iterable[Reply | Script] | Script,
        *,
        usage: TokenUsage | None = None,
        record: bool = True,
        model_id: str = "scripted",
    ) -> None:
        super().__init__(model_id=model_id)
        self.requests: list[ModelRequest] = []
        self.usage = usage or TokenUsage(10, 5)
        self._record, self._lock = record, threading.Lock()
        self._replies = (
            iter(lambda: replies, None)
            if callable(replies)
            else iter([replies] if isinstance(replies, str) else replies)
        )

    @overridable
    def generate(
        self,
        messages: list[ChatMessage],
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Any] | None = None,
        **kwargs: Any,
    ) -> ChatMessage:
        with self._lock:
            if self._record:
                self.requests.append(
                    ModelRequest(self, messages, stop_sequences, response_format, tools_to_call_from, kwargs)
                )
            scripted = next(self._replies, None)
        if scripted is None:
            last = messages[-1].text if messages else ""
            raise ModelError(f"The script has no more replies. The last message was: {last}")
        reply = scripted(messages) if callable(scripted) else scripted
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, ChatMessage):
            return reply
        calls = None if isinstance(reply, str) else reply if isinstance(reply, list) else [reply]
        return ChatMessage(
            MessageRole.ASSISTANT, reply if isinstance(reply, str) else None, calls, token_usage=self.usage
        )

    @overridable
    def generate_stream(self, messages: list[ChatMessage], **kwargs: Any) -> Iterator[ChatMessageStreamDelta]:
        reply = self.generate(messages, **kwargs)
        for start in range(0, len(reply.text), 8):
            yield ChatMessageStreamDelta(reply.text[start : start + 8])
        calls = [
            ChatMessageToolCallStreamDelta(index, call.id, call.type, call.function)
            for index, call in enumerate(reply.tool_calls or ())
        ]
        yield ChatMessageStreamDelta(None, calls, reply.token_usage, finish_reason=reply.finish_reason)
