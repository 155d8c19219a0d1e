"""Anthropic's Messages API, on loopback."""

import json

from ferrule_conformance.model_server import ModelServer

SIGNATURE = "c2lnbmVk"
ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


class AnthropicServer(ModelServer):
    def whole(self, reply, request):
        content = [{"type": "thinking", "thinking": reply.reasoning, "signature": SIGNATURE}] if reply.reasoning else []
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        content += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in reply.calls]
        reasons = {"length": "max_tokens", "refusal": "refusal", "stop": "tool_use" if reply.calls else "end_turn"}
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": content,
            "stop_reason": reasons[reply.finish_reason],
            "stop_sequence": None,
            "usage": {
                "input_tokens": reply.input_tokens - reply.cached_tokens,
                "cache_read_input_tokens": reply.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": reply.output_tokens,
            },
        }

    def events(self, reply, request):
        message = self.whole(reply, request)
        opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
        yield event("message_start", message=message | opening)
        for index, block in enumerate(message["content"]):
            emptied = {"text": "", "thinking": "", "signature": "", "input": {}}
            start = {name: emptied.get(name, value) for name, value in block.items()}
            yield event("content_block_start", index=index, content_block=start)
            for delta in deltas(block, reply):
                yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield event("message_delta", delta=ending, usage={"output_tokens": reply.output_tokens})
        yield event("message_stop")

    def error(self, fault):
        return {
            "type": "error",
            "error": {"type": ERROR_TYPES.get(fault.status, "api_error"), "message": fault.message},
        }


def deltas(block, reply):
    kind = block["type"]
    if kind == "tool_use":
        return [{"type": "input_json_delta", "partial_json": p} for p in reply.pieces(json.dumps(block["input"]))]
    signed = [{"type": "signature_delta", "signature": SIGNATURE}] if kind == "thinking" else []
    return [{"type": f"{kind}_delta", kind: piece} for piece in reply.pieces(block[kind])] + signed


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
