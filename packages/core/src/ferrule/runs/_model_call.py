"""One call of a model: fitted to the context, passed through middleware, retried, streamed, counted and recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from ferrule._util.objects import is_overridden, overrides_without_twin
from ferrule._util.text import truncate_content
from ferrule.errors import (
    AgentError,
    AgentGenerationError,
    ConfigurationError,
    ContextOverflowError,
    ModelError,
    ModelRefusal,
)
from ferrule.events import ModelFinished, ModelStarted, Notice
from ferrule.flow import Call, CancelToken, Flow
from ferrule.messages import (
    ChatMessage,
    ChatMessageStreamDelta,
    ChatMessageToolCallStreamDelta,
    MessageRole,
    agglomerate_stream_deltas,
)
from ferrule.models import DEFAULT_RETRY_POLICY, ModelRequest, RetryPolicy, caller_retries
from ferrule.policy import site_policy
from ferrule.runs._context_window import ContextWindow, FixedWindow
from ferrule.stores._records import ReplyRecord
from ferrule.usage import TokenUsage

if TYPE_CHECKING:
    from ferrule.runs._run import Run

MAX_FALLBACKS = 8  # shorter histories, and requests from on_model_error


def call_model(
    run: Run, request: ModelRequest, key: str, window: ContextWindow | None, stream: bool
) -> Flow[ChatMessage]:
    """Afterwards `request.messages` are those that were sent. Without a `window` they are never shortened."""
    window = window or FixedWindow()
    if run.session.setup and request.model is getattr(run.agent, "model", None):
        request.model = run.session.setup.applied_to(request.model)
    record = yield from run.journal.once(ReplyRecord, key, _with_fallbacks(run, request, key, window, stream))
    return record.message


def _with_fallbacks(
    run: Run, request: ModelRequest, key: str, window: ContextWindow, stream: bool
) -> Flow[ReplyRecord]:
    spans = (f"{key}#{number}" for number in count(1))

    def send(request: ModelRequest) -> Flow[ChatMessage]:
        reply = yield from _with_retries(run, request, spans, stream)
        if reply.token_usage:
            window.calibrate(request, reply.token_usage.input_tokens)
        return reply

    def prepare(messages: list[ChatMessage]) -> Flow[ModelRequest]:
        return run.hooks.chain("prepare_request", run, "request", request=replace(request, messages=messages))

    run.check_budget()
    sent = yield from prepare(fitted := (yield from window.fit(run, request)))
    for fallbacks in count(1):
        try:
            reply = yield from (_wrapped(run, sent, send, stream) if "wrap_model_call" in run.hooks else send(sent))
            break
        except AgentGenerationError as error:
            if fallbacks > MAX_FALLBACKS:
                raise
            if isinstance(error, ContextOverflowError):
                window.learn(sent, error)
                if (shorter := (yield from window.fit(run, request))) != fitted:
                    sent = yield from prepare(fitted := shorter)
                    continue
            recovery = yield from run.hooks.first("on_model_error", run, error=error, request=sent)
            if recovery is None:
                raise
            if isinstance(recovery, ChatMessage):
                reply = recovery
                break
            sent = recovery
    request.messages = sent.messages
    return ReplyRecord(reply, run.top.seconds)


def _wrapped(
    run: Run, request: ModelRequest, send: Callable[[ModelRequest], Flow[ChatMessage]], stream: bool
) -> Flow[ChatMessage]:
    """The middleware's reply, with the usage of the requests that were really made for it: none, one or several."""
    spent: list[TokenUsage] = []
    streamed: object = None

    def void_deltas() -> Flow[None]:
        if stream and streamed is not None:
            yield from run.emit(Notice("retry", "A plugin has discarded that reply."))

    def counted(request: ModelRequest) -> Flow[ChatMessage]:
        nonlocal streamed
        yield from void_deltas()
        streamed = ""
        reply = yield from send(request)
        streamed = deepcopy((reply.text, reply.tool_calls))
        spent.extend(filter(None, [reply.token_usage]))
        return reply

    reply = yield from run.hooks.wrap("wrap_model_call", run, "request", request, counted, AgentGenerationError)
    if not isinstance(reply, ChatMessage):
        raise ConfigurationError(f"wrap_model_call must return a ChatMessage, not {type(reply).__name__}.")
    if stream and (reply.text, reply.tool_calls) != streamed:
        yield from void_deltas()
        calls = enumerate(reply.tool_calls or ())
        deltas = [ChatMessageToolCallStreamDelta(index, call.id, call.type, call.function) for index, call in calls]
        yield from run.emit(ChatMessageStreamDelta(reply.text, deltas or None))
    return replace(reply, token_usage=sum(spent, TokenUsage(0, 0)) if spent else None)


def _with_retries(run: Run, request: ModelRequest, spans: Iterator[str], stream: bool) -> Flow[ChatMessage]:
    policy: RetryPolicy = getattr(request.model, "retry_policy", DEFAULT_RETRY_POLICY)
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
    if getattr(request.model, "reports_cost", None) is False:
        yield from run.warn_of_unknown_cost()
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
            generate, agenerate = _bind(request.model.generate, request), _async_twin(request, "generate")
            reply = yield from _blocking(generate, agenerate, request.model, "generate")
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
    model: Any = request.model
    source = _DeltaSource(_bind(model.generate_stream, request), _async_twin(request, "generate_stream"), run.stop)
    deltas: list[ChatMessageStreamDelta] = []
    try:
        while (delta := (yield from _blocking(source.next, source.native_next, model, "generate_stream"))) is not None:
            deltas.append(delta)
            yield from run.emit(delta)
            run.stop.check()
    except GeneratorExit:
        raise
    except BaseException:
        closing = Call(source.close, native=source.native_close)
        closing.stop = CancelToken()  # the run's own may be set, and would cut this short
        with suppress(Exception):
            yield from closing
        raise
    return deltas


class _DeltaSource:
    """A model's stream, sync or async as the driver prefers, opened on first use."""

    def __init__(self, open_sync: Callable[[], Any], open_async: Callable[[], Any] | None, stop: CancelToken) -> None:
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


def _blocking(function: Callable[[], Any], native: Callable[[], Any] | None, model: Any, method: str) -> Call:
    """A user's own method may need the caller's thread, for a SQLite connection or an event loop."""
    in_thread = getattr(model, "generate_in_thread", False) or not is_overridden(model, method)
    return Call(function, abandon=in_thread, abandon_on=BaseException, native=native)


def _bind(method: Callable[..., Any], request: ModelRequest) -> Callable[[], Any]:
    given = {name: getattr(request, name) for name in ("stop_sequences", "response_format", "tools_to_call_from")}
    keywords = {name: value for name, value in given.items() if value is not None}
    return partial(method, request.messages, **keywords, **request.options)


def _async_twin(request: ModelRequest, method: str) -> Callable[[], Any] | None:
    """The async form of a method, unless a subclass has replaced only the sync one."""
    twin = getattr(request.model, "a" + method, None)
    return _bind(twin, request) if twin and not overrides_without_twin(request.model, method, "a" + method) else None
