"""Bedrock's Converse API, on loopback, with its binary event stream and its documented rules.

"Shapes" are those of botocore's description of the service, whose patterns boto3 does not check by itself.
"""

import json
import re
import struct
from itertools import pairwise
from urllib.parse import unquote
from zlib import crc32

from ferrule_conformance.claude_rules import broken_rules, image_faults, signed
from ferrule_conformance.model_server import Fault, ModelServer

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

    def check(self, request):
        return next((Fault(400, message) for message in faults(request)), None)

    def whole(self, reply, request):
        thought = {"reasoningContent": {"reasoningText": {"text": reply.reasoning, "signature": SIGNATURE}}}
        content = [thought] if reply.reasoning else []
        content += reply.extra.get("blocks", [])
        content += [{"text": reply.text}] if reply.text else []
        content += [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in reply.calls]
        content = reply.extra.get("content", content)
        if is_claude(request):
            blocks = signed(as_blocks(content), as_messages_request(request))
            content = [with_signature(block, twin) for block, twin in zip(content, blocks, strict=True)]
        ended = reply.extra.get("stop", "tool_use" if reply.calls else "end_turn")
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": {"length": "max_tokens", "refusal": "content_filtered", "stop": ended}[reply.finish_reason],
            "usage": {
                "inputTokens": reply.input_tokens - reply.cached_tokens,
                "cacheReadInputTokens": reply.cached_tokens,
                "outputTokens": reply.output_tokens,
                "totalTokens": reply.input_tokens + reply.output_tokens,
                **reply.extra.get("usage", {}),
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


def faults(request):
    messages = request.body["messages"]
    blocks = [block for message in messages for block in message["content"]]
    results = [block["toolResult"] for block in blocks if "toolResult" in block]
    calls = [block["toolUse"] for block in blocks if "toolUse" in block]
    contents = blocks + [block for result in results for block in result["content"]]
    # https://docs.aws.amazon.com/bedrock/latest/userguide/conversation-inference.html, in the service's words
    if messages[0]["role"] != "user" or any(one["role"] == other["role"] for one, other in pairwise(messages)):
        yield "A conversation must start with a user message, and alternate between user and assistant roles."
    if (calls or results) and "toolConfig" not in request.body:
        yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    if any("text" in block and not block["text"].strip() for block in contents):
        yield "The text field in the ContentBlock object is blank. Add text to the text field, and try again."
    # The shapes ToolName and ToolUseId
    for name, pattern in [("name", "[a-zA-Z0-9_-]{1,64}"), ("toolUseId", "[a-zA-Z0-9_.:-]{1,64}")]:
        if not all(re.fullmatch(pattern, call[name]) for call in calls):
            yield f"Value at 'toolUse.{name}' failed to satisfy constraint: {pattern}"
    # The shape Message
    yield from image_faults([block["image"]["source"]["bytes"] for block in contents if "image" in block])
    # Not documented: https://github.com/BerriAI/litellm/issues/6053
    kinds = [{kind for block in message["content"] for kind in block} for message in messages]
    if re.search(r"meta\.|mistral\.", request.path) and any({"toolResult", "text"} <= each for each in kinds):
        yield "Conversation blocks and tool result blocks cannot be provided in the same turn."
    # https://docs.aws.amazon.com/bedrock/latest/userguide/claude-messages-thinking-block-binding.html
    if is_claude(request):
        for message in broken_rules(as_messages_request(request)):
            yield f"The model returned the following errors: {message}"


def is_claude(request):
    return "anthropic.claude" in request.path


def as_messages_request(request):
    """The request as Claude gets it. The default limit is measured in github.com/BerriAI/litellm/issues/41529."""
    body = request.body
    inference, tools = body.get("inferenceConfig", {}), body.get("toolConfig", {})
    return {
        "model": unquote(request.path),
        "max_tokens": inference.get("maxTokens", 4096),
        "system": as_blocks(body.get("system", [])),
        "messages": [{**message, "content": as_blocks(message["content"])} for message in body["messages"]],
        "tools": tools.get("tools", []),
        "tool_choice": {"type": next(iter(tools.get("toolChoice", ["auto"])))},
        **{name: inference[name] for name in inference.keys() & {"temperature"}},
        **body.get("additionalModelRequestFields", {}),
    }


def as_blocks(content):
    def converted(kind, value):
        if kind == "toolUse":
            return {"type": "tool_use", "id": value["toolUseId"], **value}
        if kind == "toolResult":
            return {"type": "tool_result", "tool_use_id": value["toolUseId"], **value}
        if kind != "reasoningContent":
            return {"type": kind, kind: value}
        if thought := value.get("reasoningText"):
            return {"type": "thinking", "thinking": thought["text"], "signature": thought.get("signature")}
        return {"type": "redacted_thinking", "data": value["redactedContent"]}

    return [converted(kind, value) for block in content for kind, value in block.items() if kind != "cachePoint"]


def with_signature(block, twin):
    if twin["type"] == "thinking":
        return {"reasoningContent": {"reasoningText": {"text": twin["thinking"], "signature": twin["signature"]}}}
    return {"reasoningContent": {"redactedContent": twin["data"]}} if "data" in twin else block


def deltas(block, reply):
    if "text" in block:
        return [{"text": piece} for piece in reply.pieces(block["text"])]
    if "toolUse" in block:
        return [{"toolUse": {"input": piece}} for piece in reply.pieces(json.dumps(block["toolUse"]["input"]))]
    if "redactedContent" in block["reasoningContent"]:
        return [block]
    thought = block["reasoningContent"]["reasoningText"]
    pieces = [*({"text": piece} for piece in reply.pieces(thought["text"])), {"signature": thought["signature"]}]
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
