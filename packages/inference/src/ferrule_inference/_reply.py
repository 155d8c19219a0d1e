"""A reply on its way from the thread that generates it to the caller."""

import json
import uuid
from collections.abc import Callable

from ferrule.errors import ModelError
from ferrule.messages import ChatMessageStreamDelta, ChatMessageToolCallFunction, ChatMessageToolCallStreamDelta
from ferrule.usage import TokenUsage
from ferrule_inference._request import Request
from ferrule_providers import StopCutter, ThinkingSplitter

Piece = ChatMessageStreamDelta | BaseException
"""The last piece of a reply is an error, or a delta with a finish reason."""


class Reply:
    """What an engine writes into. Thinking, stop sequences and tool calls are read from its text as it comes.

    Attributes:
        usage: The tokens read and written so far.
        cut_off: Whether the cap on the reply, or the end of the context, ended it.
    """

    def __init__(self, request: Request, deliver: Callable[[Piece], object]) -> None:
        self.usage: TokenUsage | None = None
        self.cut_off = False
        self.cancelled = False
        self._deliver = deliver
        self._constrained = request.schema is not None
        self._splitter = ThinkingSplitter()
        self._cutter = StopCutter(request.stop)
        self._call_text: list[str] | None = [] if request.calls_tool else None

    @property
    def wanted(self) -> bool:
        """False once the caller has gone or a stop sequence has been written."""
        return not (self.cancelled or self._cutter.stopped)

    def follow(self, prompt: str) -> None:
        """Some chat templates open the model's thinking themselves, so the reply only closes it."""
        if prompt.rstrip().endswith("<think>") and not self._constrained:
            self.add_text("<think>")

    def report_progress(self, share: float) -> None:
        """Tell whoever waits for the first token how much of the prompt has been read, from 0 to 1."""
        self._deliver(ChatMessageStreamDelta(prompt_progress=share))

    def add_text(self, text: str) -> None:
        self._add(*self._splitter.feed(text))

    def add_reasoning(self, text: str) -> None:
        if text:
            self._deliver(ChatMessageStreamDelta(reasoning=text))

    def finish(self) -> None:
        self._add(*self._splitter.flush())
        reason = "length" if self.cut_off and not self._cutter.stopped else "stop"
        last = ChatMessageStreamDelta(self._cutter.flush() or None, token_usage=self.usage, finish_reason=reason)
        if self._call_text is not None:
            text = "".join(self._call_text)
            if call := _read_call(text):
                last.tool_calls, last.finish_reason = [call], "tool_calls"
            else:
                last.content = text
        self._deliver(last)

    def fail(self, error: BaseException) -> None:
        self._deliver(error)

    def cancel(self) -> None:
        # In this order, or the engine could end the reply first and half of it would pass for the whole.
        self.fail(ModelError("The request was cancelled, because the model was closed."))
        self.cancelled = True

    def _add(self, thought: str, text: str) -> None:
        self.add_reasoning(thought)
        if self._call_text is not None:
            self._call_text.append(text)
        elif text := self._cutter.feed(text):
            self._deliver(ChatMessageStreamDelta(text))


def _read_call(text: str) -> ChatMessageToolCallStreamDelta | None:
    try:
        call = json.loads(text, strict=False)
        function = ChatMessageToolCallFunction(json.dumps(call["arguments"], ensure_ascii=False), call["name"])
    except (ValueError, KeyError, TypeError):  # cut off
        return None
    return ChatMessageToolCallStreamDelta(0, f"call_{uuid.uuid4().hex[:12]}", "function", function)
