"""The plugin. The SDK is imported when an agent first reports to it."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ferrule.errors import ConfigurationError
from ferrule.events import Event
from ferrule.hookspecs import hookimpl
from ferrule.utils import require_count

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_choosing_provider = threading.Lock()


class OpenTelemetryPlugin:
    """Makes a span of each run, step, model request, block of code and tool call.

    Args:
        tracer_provider: Where spans go. The default is the global provider or, if there is none, the OTLP/HTTP
            receiver that `OTEL_EXPORTER_OTLP_ENDPOINT` names.
        endpoint: An OTLP/HTTP receiver to send to instead, such as "http://localhost:4318".
        capture_content: Record tasks, messages, code, arguments, results and error messages. The default is that of
            `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT`, or False.
        max_content_length: How many characters of each recorded text are kept.
    """

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        *,
        endpoint: str | None = None,
        capture_content: bool | None = None,
        max_content_length: int = 20_000,
    ) -> None:
        if endpoint is not None and tracer_provider is not None:
            raise ConfigurationError("Give tracer_provider or endpoint, not both: a provider has its own exporters.")
        if endpoint is not None and not _is_http(endpoint):
            raise ConfigurationError("endpoint is not an HTTP address: write it like http://localhost:4318.")
        if not isinstance(capture_content, bool | None):
            raise ConfigurationError(f"capture_content must be True or False, not {capture_content!r}.")
        self.endpoint = endpoint
        self.capture_content = capture_content
        self.max_content_length = require_count("max_content_length", max_content_length)
        self._provider = tracer_provider

    @property
    def tracer_provider(self) -> TracerProvider:
        from ferrule_otel._export import choose_provider

        with _choosing_provider:
            if self._provider is None:
                self._provider = choose_provider(self.endpoint)
            return self._provider

    @property
    def records_content(self) -> bool:
        if self.capture_content is not None:
            return self.capture_content
        return os.environ.get(CAPTURE_VARIABLE, "").strip().lower() in ("true", "span_only", "span_and_event")

    def flush(self) -> None:
        """Send the finished spans now. Otherwise they leave in batches, and when Python exits."""
        getattr(self.tracer_provider, "force_flush", lambda: None)()

    @hookimpl
    def on_event(self, event: Event) -> None:
        from ferrule_otel._spans import record

        record(self, event)


def _is_http(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, AttributeError):
        return False
