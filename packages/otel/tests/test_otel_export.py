"""Spans leave through the real OTLP exporter, for a receiver on loopback."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ferrule import OpenAIModel, OpenTelemetryPlugin, ToolCallingAgent
from ferrule_conformance.chat_server import Call, ChatServer, Reply

SCRIPT = """
import sys
from ferrule import ToolCallingAgent
from ferrule.testing import ScriptedModel, tool_call
ToolCallingAgent([], ScriptedModel([tool_call("final_answer", answer=1)])).run("untraced")
assert not any(name.startswith("opentelemetry") for name in sys.modules)
ToolCallingAgent([], ScriptedModel([tool_call("final_answer", answer=1)]), plugins=["otel"]).run("task")
"""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.origins.add((self.path, values(batch.resource)["service.name"], self.headers["X-Team"]))
            self.server.spans |= {span.name: span for scope in batch.scope_spans for span in scope.spans}
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        """Stay silent."""


def values(holder):
    def plain(value):
        inner = getattr(value, value.WhichOneof("value"))
        return [plain(each) for each in inner.values] if value.HasField("array_value") else inner

    return {each.key: plain(each.value) for each in holder.attributes}


@pytest.fixture
def receiver(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.spans, server.origins = f"http://127.0.0.1:{server.server_port}", {}, set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_real_models_request_reaches_the_receiver(receiver):
    plugin = OpenTelemetryPlugin(endpoint=receiver.url, capture_content=True)
    reply = Reply(calls=[Call("final_answer", {"answer": "ok"})], input_tokens=31, output_tokens=4, cached_tokens=20)
    with ChatServer(reply) as server:
        model = OpenAIModel("gpt-x", api_base=server.url, api_key="very-private", temperature=1, max_tokens=50)
        agent = ToolCallingAgent([], model, plugins=[plugin], description="caf\udce9")
        agent.run("Grüß dich", run_id="r1")
    plugin.flush()
    plugin.tracer_provider.shutdown()

    chat = receiver.spans["chat gpt-x"]
    assert chat.parent_span_id == receiver.spans["step"].span_id
    assert {name: value for name, value in values(chat).items() if not name.endswith(".messages")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "r1",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-x",
        "gen_ai.request.temperature": 1.0,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.stop_sequences": ["\nObservation:\n"],
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": "gpt-x",
        "gen_ai.response.finish_reasons": ["tool_calls"],
        "gen_ai.usage.input_tokens": 31,
        "gen_ai.usage.output_tokens": 4,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "server.address": "127.0.0.1",
        "server.port": int(server.url.split(":")[2].removesuffix("/v1")),
    }
    assert "Grüß dich" in values(chat)["gen_ai.input.messages"]
    assert values(receiver.spans["invoke_agent ToolCallingAgent"])["gen_ai.agent.description"] == "caf\\udce9"
    assert "very-private" not in str(receiver.spans)
    assert receiver.origins == {("/v1/traces", "ferrule", None)}


def test_the_name_and_the_standard_variables_are_enough(receiver):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=tides",
        "OTEL_SERVICE_NAME": "harbour",
    }
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | variables, check=True)
    assert set(receiver.spans) == {
        "invoke_agent ToolCallingAgent",
        "step",
        "chat scripted",
        "execute_tool final_answer",
    }
    assert receiver.origins == {("/v1/traces", "harbour", "tides")}


def test_the_applications_global_provider_comes_before_the_variables(receiver):
    own_provider = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
"""
    script = SCRIPT.replace('assert not any(name.startswith("opentelemetry") for name in sys.modules)', own_provider)
    environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.count('"name": "chat scripted"') == 1
    assert receiver.spans == {}
