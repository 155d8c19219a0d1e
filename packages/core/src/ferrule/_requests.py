"""One request to a model: fitted to the context, retried, streamed, counted and recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from ferrule._context_window import ContextWindow
from ferrule.errors import (
    AgentError,
    AgentGenerationError,
    ConfigurationError,
    ContextOverflowError,
    ModelError,
    ModelRefusal,
)
from ferrule.events import ModelFinished, ModelStarted, Notice
from ferrule.flow import Call, Flow, Stop
from ferrule.messages import ChatMessage, ChatMessageStreamDelta, MessageRole, agglomerate_stream_deltas
from ferrule.models import ModelRequest, RetryPolicy, caller_retries
from ferrule.policy import site_policy
from ferrule.utils import truncate_content

if TYPE_CHECKING:
    from ferrule.runs import Run

MAX_FALLBACKS = 8  # shorter histories, and requests from on_model_error


def ask(run: Run, request: ModelRequest, name: str, window: ContextWindow, stream: bool) -> Flow[ChatMessage]:
    """Afterwards `request.messages` are those that were sent."""
    if recorded := run.journal.get("reply", name):
        return ChatMessage.from_dict(recorded["message"])
    spans = (f"{name}#{number}" for number in count(1))
    whole = replace(request)
    run.check_budget()
    fitted = yield from window.fit(run, whole)
    sent = yield from _prepared(run, replace(request, messages=fitted))
    for fallbacks in count(1):
        try:
            reply = yield from _with_retries(run, sent, spans, stream)
            break
        except AgentGenerationError as error:
            if fallbacks > MAX_FALLBACKS:
                raise
            if isinstance(error, ContextOverflowError):
                window.learn(sent, error)
                run.session.window.learned_limit = window.learned_limit
                if (shorter := (yield from window.fit(run, whole))) != fitted:
                    fitted = shorter
                    sent = yield from _prepared(run, replace(request, messages=fitted))
                    continue
            recovery = yield from run.hooks.first("on_model_error", error=error, request=sent, agent=run.agent)
            if recovery is None:
                raise
            if isinstance(recovery, ChatMessage):
                reply = recovery
                break
            sent = recovery
    request.messages = sent.messages
    if reply.token_usage:
        window.calibrate(sent, reply.token_usage.input_tokens)
    if run.journal.log:
        yield from run.journal.put("reply", name, message=reply.dict(), seconds=run.top.seconds)
    return reply


def _prepared(run: Run, request: ModelRequest) -> Flow[ModelRequest]:
    return run.hooks.chain("prepare_request", "request", request=request, agent=run.agent)


def _with_retries(run: Run, request: ModelRequest, spans: Iterator[str], stream: bool) -> Flow[ChatMessage]:
    policy: RetryPolicy = getattr(request.model, "retry_policy", RetryPolicy())
    attempt = 0
    while True:
        run.check_budget()
        try:
            return (yield from _attempt(run, request, next(spans), stream))
        except AgentGenerationError as error:
            attempt += 1
            if (wait := policy.wait_after(error, attempt)) is None:
                raise
            yield from run.emit(Notice("retry", f"{error} Trying again in {wait:.1f} s."))
            yield from Call(run.stop.sleep, wait)


def _attempt(run: Run, request: ModelRequest, name: str, stream: bool) -> Flow[ChatMessage]:
    site_policy().check_model(request.model, request.options)
    started = ModelStarted(run.journal.key(name), run.parent_span, request)
    reply: ChatMessage = yield from run.span(started, _generate(run, request, stream), ModelFinished)
    if reply.token_usage:
        yield from run.spend(reply.token_usage)
    if reply.finish_reason == "refusal":
        reason = truncate_content(" ".join(reply.text.split()), 300) or "it gave no reason"
        raise ModelRefusal(f"The model refused the request ({reason}): reword the task, or use another model.")
    return reply


def _generate(run: Run, request: ModelRequest, stream: bool) -> Flow[ChatMessage]:
    token = caller_retries.set(True)
    try:
        if stream:
            reply = agglomerate_stream_deltas((yield from _stream(run, request)))
        else:
            reply = yield from Call(_bound(request, "generate"), abandon=True, native=_async_twin(request, "generate"))
    except (AgentError, ConfigurationError):
        raise
    except Exception as error:
        raise ModelError(f"The model failed with {type(error).__name__}: {error}") from error
    finally:
        caller_retries.reset(token)
    if not isinstance(reply, ChatMessage):
        if not hasattr(reply, "content"):
            raise ModelError(f"generate must return a ChatMessage, not {type(reply).__name__}.")
        reply = ChatMessage(MessageRole.ASSISTANT, reply.content, getattr(reply, "tool_calls", None), raw=reply)
    reply.__post_init__()  # a model may have assigned a plain role or plain calls since
    return reply


def _stream(run: Run, request: ModelRequest) -> Flow[list[ChatMessageStreamDelta]]:
    source = _DeltaSource(_bound(request, "generate_stream"), _async_twin(request, "generate_stream"), run.stop)
    deltas: list[ChatMessageStreamDelta] = []
    try:
        while (delta := (yield from Call(source.next, abandon=True, native=source.native_next))) is not None:
            deltas.append(delta)
            yield from run.emit(delta)
            run.stop.check()
    except GeneratorExit:
        raise
    except BaseException:
        closing = Call(source.close, native=source.native_close)
        closing.stop = Stop()
        with suppress(Exception):
            yield from closing
        raise
    return deltas


class _DeltaSource:
    """A model's stream, sync or async as the driver prefers, opened on first use."""

    def __init__(self, open_sync: Callable[[], Any], open_async: Callable[[], Any] | None, stop: Stop) -> None:
        self._open_sync, self._open_async, self._stop = open_sync, open_async, stop
        self._iterator: Any = None
        self.native_next = self._anext if open_async else None
        self.native_close = self._aclose if open_async else None

    def next(self) -> Any:
        self._iterator = self._iterator or iter(self._open_sync())
        delta = next(self._iterator, None)
        if self._stop.error:  # nobody waits for this thread any more, so it closes the request itself
            self.close()
        return delta

    def close(self) -> None:
        if not getattr(self._iterator, "gi_running", False):
            getattr(self._iterator, "close", lambda: None)()

    async def _anext(self) -> Any:
        if self._iterator is None and self._open_async:
            self._iterator = aiter(self._open_async())
        return await anext(self._iterator, None)

    async def _aclose(self) -> None:
        if hasattr(self._iterator, "aclose"):
            await self._iterator.aclose()


def _bound(request: ModelRequest, method: str) -> Callable[[], Any]:
    given = {name: getattr(request, name) for name in ("stop_sequences", "response_format", "tools_to_call_from")}
    keywords = {name: value for name, value in given.items() if value is not None}
    return partial(getattr(request.model, method), request.messages, **keywords, **request.options)


def _async_twin(request: ModelRequest, method: str) -> Callable[[], Any] | None:
    """The async form of a method, unless a subclass has replaced only the sync one."""
    for owner in (request.model, *type(request.model).__mro__):
        defined = getattr(owner, "__dict__", {})
        if "a" + method in defined:
            return _bound(request, "a" + method)
        if method in defined:
            break
    return None
