"""Decides where spans go when the application has not."""

import os
from urllib.parse import urlsplit

from opentelemetry import trace

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def choose_provider(endpoint: str | None) -> trace.TracerProvider:
    """Never sets the global provider, which is the application's to set. If it does so later, the proxy follows."""
    provider = trace.get_tracer_provider()
    is_unset = isinstance(provider, trace.ProxyTracerProvider)
    if endpoint or (is_unset and any(os.environ.get(name) for name in _ENDPOINT_VARIABLES)):
        return _otlp_provider(endpoint)
    return provider


def _otlp_provider(endpoint: str | None) -> trace.TracerProvider:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if endpoint and not (parts := urlsplit(endpoint)).path.strip("/"):
        endpoint = parts._replace(path="/v1/traces").geturl()
    resource = Resource.create({SERVICE_NAME: "ferrule", **OTELResourceDetector().detect().attributes})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
    return provider
