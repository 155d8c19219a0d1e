"""Bedrock's Converse API, on loopback, with its binary event stream."""

import json
import struct
from zlib import crc32

from ferrule_conformance.model_server import ModelServer

SIGNATURE = "c2lnbmVk"
ERROR_TYPES = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


class BedrockServer(ModelServer):
    stream_type = "application/vnd.amazon.eventstream"

    def wants_stream(self, request):
        return request.path.endswith("/converse-stream")

    def whole(self, reply, request):
        thought = {"reasoningContent": {"reasoningText": {"text": reply.reasoning, "signature": SIGNATURE}}}
        content = [thought] if reply.reasoning else []
        content += reply.extra.get("blocks", [])
        content += [{"text": reply.text}] if reply.text else []
        content += [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in reply.calls]
        ended = "tool_use" if reply.calls else "end_turn"
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": {"length": "max_tokens", "refusal": "content_filtered", "stop": ended}[reply.finish_reason],
            "usage": {
                "inputTokens": reply.input_tokens - reply.cached_tokens,
                "cacheReadInputTokens": reply.cached_tokens,
                "outputTokens": reply.output_tokens,
                "totalTokens": reply.input_tokens + reply.output_tokens,
            },
        }

    def events(self, reply, request):
        response = self.whole(reply, request)
        yield frame("messageStart", {"role": "assistant"})
        if exception := reply.extra.get("exception"):
            yield frame(exception, {"message": "It broke."}, "exception")
        for index, block in enumerate(response["output"]["message"]["content"]):
            if call := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
                yield frame("contentBlockStart", {"contentBlockIndex": index, "start": start})
            for delta in deltas(block, reply):
                yield frame("contentBlockDelta", {"contentBlockIndex": index, "delta": delta})
            yield frame("contentBlockStop", {"contentBlockIndex": index})
        yield frame("messageStop", {"stopReason": response["stopReason"]})
        yield frame("metadata", {"usage": response["usage"]})

    def error(self, fault):
        return {"message": fault.message}

    def error_headers(self, fault):
        return {"x-amzn-ErrorType": ERROR_TYPES.get(fault.status, "InternalServerException"), **fault.headers}


def deltas(block, reply):
    if "text" in block:
        return [{"text": piece} for piece in reply.pieces(block["text"])]
    if "toolUse" in block:
        return [{"toolUse": {"input": piece}} for piece in reply.pieces(json.dumps(block["toolUse"]["input"]))]
    if "redactedContent" in block["reasoningContent"]:
        return [block]
    pieces = [*({"text": piece} for piece in reply.pieces(reply.reasoning)), {"signature": SIGNATURE}]
    return [{"reasoningContent": piece} for piece in pieces]


def frame(name, payload, kind="event"):
    named = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in named.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = lengths + struct.pack(">I", crc32(lengths)) + headers + body
    return message + struct.pack(">I", crc32(message))
