"""Opens and closes spans as events come.

A hook runs in the context variables of the work that it reports on, and the drivers carry those into threads, tasks
and sub-agents. So the open spans are a stack in a context variable, and concurrent runs share no state.
"""

from __future__ import annotations

import traceback
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import TYPE_CHECKING

from opentelemetry import context, trace

import ferrule
from ferrule.errors import RunPaused
from ferrule.events import CodeStarted, Event, Lifecycle, ModelStarted, Notice, RunStarted, StepStarted, ToolStarted
from ferrule.memory import ActionStep
from ferrule.utils import truncate_content
from ferrule_otel import _conventions
from ferrule_otel._content import content_of

if TYPE_CHECKING:
    from ferrule_otel.plugin import OpenTelemetryPlugin


@dataclass(frozen=True)
class _Open:
    plugin: OpenTelemetryPlugin
    started: Lifecycle
    span: trace.Span
    attachment: Token[context.Context]
    outer: _Open | None


_innermost: ContextVar[_Open | None] = ContextVar("innermost_span", default=None)


def record(plugin: OpenTelemetryPlugin, event: Event) -> None:
    """Where a sub-agent and its manager each have the plugin, the first to see a start makes the only span of it."""
    current = _innermost.get()
    if isinstance(event, RunStarted | StepStarted | ModelStarted | CodeStarted | ToolStarted):
        if current is None or current.started is not event:
            _open(plugin, event, current)
    elif current is None or current.plugin is not plugin:
        return
    elif isinstance(event, Notice):
        message = {"message": _recordable(event.message, plugin)} if plugin.records_content else {}
        current.span.add_event(f"ferrule.{event.kind}", message)
    elif isinstance(event, ActionStep) and isinstance(current.started, StepStarted):
        _close(current, event)
    elif isinstance(event, Lifecycle):
        # A run that is stopped in the middle of a step does not report the end of that step.
        if isinstance(current.started, StepStarted) and current.outer and _ends(event, current.outer):
            _end(current, getattr(event, "error", None))
            current = current.outer
        if _ends(event, current):
            _close(current, event)


def _ends(event: Lifecycle, opened: _Open) -> bool:
    return (event.run_id, event.span) == (opened.started.run_id, opened.started.span)


def _open(plugin: OpenTelemetryPlugin, event: Lifecycle, outer: _Open | None) -> None:
    name, attributes = _conventions.at_start(event)
    kind = trace.SpanKind.CLIENT if isinstance(event, ModelStarted) else trace.SpanKind.INTERNAL
    tracer = plugin.tracer_provider.get_tracer("ferrule", ferrule.__version__)
    span = tracer.start_span(name, kind=kind, attributes=attributes)
    opened = _Open(plugin, event, span, context.attach(trace.set_span_in_context(span)), outer)
    _innermost.set(opened)
    _add_content(opened, event)


def _close(opened: _Open, event: Event) -> None:
    try:
        opened.span.set_attributes(_conventions.at_end(event))
        _add_content(opened, event)
    finally:
        _end(opened, getattr(event, "error", None))


def _add_content(opened: _Open, event: Event) -> None:
    if opened.plugin.records_content and opened.span.is_recording():
        opened.span.set_attributes(content_of(event, opened.plugin.max_content_length))


def _end(opened: _Open, error: BaseException | None) -> None:
    _innermost.set(opened.outer)
    context.detach(opened.attachment)
    if error is not None and not isinstance(error, RunPaused):
        _mark_failed(opened, error)
    opened.span.end()


def _mark_failed(opened: _Open, error: BaseException) -> None:
    """Messages quote arguments and code, so they count as content."""
    span, kind = opened.span, _conventions.error_type(error)
    span.set_attribute("error.type", kind)
    if not opened.plugin.records_content:
        span.set_status(trace.StatusCode.ERROR, kind)
        return
    message = _recordable(str(error), opened.plugin)
    stack = _recordable("".join(traceback.format_exception(error)), opened.plugin)
    span.set_status(trace.StatusCode.ERROR, message)
    span.add_event("exception", {"exception.type": kind, "exception.message": message, "exception.stacktrace": stack})


def _recordable(text: str, plugin: OpenTelemetryPlugin) -> str:
    return _conventions.encodable(truncate_content(text, plugin.max_content_length))
