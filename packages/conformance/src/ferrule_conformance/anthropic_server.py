"""Anthropic's Messages API, on loopback, with its documented rules.

Sources are below https://platform.claude.com/docs/en/, or in the `anthropic` SDK. In `Reply.extra`, "content" replaces
the blocks, "usage" adds counts, "stop" replaces the stop reason and its details, and "error" is sent inside a stream.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ferrule_conformance.claude_rules import broken_rules, image_faults, signed
from ferrule_conformance.model_server import Call, Fault, ModelServer, Reply, Request

__all__ = ["AnthropicServer", "Call", "Fault", "Reply"]

# api/errors
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_LARGEST_REQUEST = 32_000_000
# types/message_create_params.py, with those of older models and of the betas that LiteLLM uses
_PARAMETERS = {
    *("model", "messages", "max_tokens", "system", "stream", "stop_sequences", "tools", "tool_choice", "thinking"),
    *("output_config", "cache_control", "container", "diagnostics", "inference_geo", "metadata", "service_tier"),
    *("speed", "temperature", "top_p", "top_k", "output_format", "context_management"),
}


class AnthropicServer(ModelServer):
    def check(self, request: Request) -> Fault | None:
        if len(request.raw) > _LARGEST_REQUEST:
            return Fault(413, "Request exceeds the maximum allowed number of bytes.")
        return next((Fault(400, message) for message in _faults(request)), None)

    def whole(self, reply: Reply, request: Request) -> Any:
        content: list[Any] = [{"type": "thinking", "thinking": reply.reasoning}] if reply.reasoning else []
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        content += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in reply.calls]
        reasons = {"length": "max_tokens", "refusal": "refusal", "stop": "tool_use" if reply.calls else "end_turn"}
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": signed(reply.extra.get("content", content), request.body),
            "stop_reason": reasons[reply.finish_reason],
            "stop_sequence": None,
            **reply.extra.get("stop", {}),
            "usage": {
                "input_tokens": reply.input_tokens - reply.cached_tokens,
                "cache_read_input_tokens": reply.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": reply.output_tokens,
                **reply.extra.get("usage", {}),
            },
        }

    def events(self, reply: Reply, request: Request) -> Iterator[bytes]:
        message = self.whole(reply, request)
        ending = {name: value for name, value in message.items() if name.startswith("stop_")}
        opening = {"content": [], "usage": message["usage"] | {"output_tokens": 1}}
        yield _event("message_start", message=message | dict.fromkeys(ending) | opening)
        yield _event("ping")
        if fault := reply.extra.get("error"):
            yield _event("error", error=self.error(fault)["error"])
        for index, block in enumerate(message["content"]):
            emptied = {"text": "", "thinking": "", "signature": "", "input": {}}
            start = {name: emptied.get(name, value) for name, value in block.items()}
            yield _event("content_block_start", index=index, content_block=start)
            for delta in _deltas(block, reply):
                yield _event("content_block_delta", index=index, delta=delta)
            yield _event("content_block_stop", index=index)
        yield _event("message_delta", delta=ending, usage={"output_tokens": reply.output_tokens})
        yield _event("message_stop")

    def error(self, fault: Fault) -> Any:
        error = {"type": _ERROR_TYPES.get(fault.status, "api_error"), "message": fault.message}
        return {"type": "error", "error": error}


def _faults(request: Request) -> Iterator[str]:
    body = request.body
    # api/messages
    yield from (f"{name}: Field required" for name in ("model", "messages", "max_tokens") if not body.get(name))
    yield from (f"{name}: Extra inputs are not permitted" for name in body.keys() - _PARAMETERS)
    if "tool_choice" in body and not body.get("tools"):
        yield "tool_choice may only be specified while providing tools"
    if not all(stop.strip() for stop in body.get("stop_sequences", ())):
        yield "stop_sequences: each stop sequence must contain non-whitespace"
    # build-with-claude/prompt-caching
    if (markers := sum("cache_control" in each for each in _objects(body))) > 4:
        yield f"A maximum of 4 blocks with cache_control may be provided. Found {markers}."
    # build-with-claude/structured-outputs
    for schema in _objects(body.get("output_config", {}).get("format")):
        if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
            yield "output_config.format.schema: For 'object' type, 'additionalProperties' must be set to false"
    # build-with-claude/vision
    images = [each["data"] for each in _objects(body["messages"]) if each.get("type") == "base64"]
    yield from image_faults(images)
    yield from broken_rules(body)


def _objects(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(item)


def _deltas(block: Mapping[str, Any], reply: Reply) -> list[dict[str, Any]]:
    kind = block["type"]
    if kind == "tool_use":
        pieces = reply.pieces(json.dumps(block["input"])) if block["input"] else []
        return [{"type": "input_json_delta", "partial_json": piece} for piece in ("", *pieces)]
    signature = [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
    return [{"type": f"{kind}_delta", kind: piece} for piece in reply.pieces(block.get(kind, ""))] + signature


def _event(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
