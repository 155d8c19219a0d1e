"""A loopback chat-completions server for tests, on the standard library alone.

>>> with ChatServer(Fault(503), "Hello", default="Goodbye") as server:
...     model = OpenAIModel("any", api_base=server.url)
...     model.generate([{"role": "user", "content": "Hi"}]).content, len(server.requests)
('Hello', 2)
"""

import json
from collections.abc import Iterator
from typing import Any

from ferrule_conformance.chat_rules import VENDORS, broken_rules
from ferrule_conformance.model_server import Call, Fault, ModelServer, Reply, Request, Scripted

__all__ = ["Call", "ChatServer", "Fault", "Reply", "Request"]


class ChatServer(ModelServer):
    """Speaks OpenAI's chat-completions format on every path. It does not act on `stop`, or on any other parameter.

    It refuses what every vendor refuses and, given a `vendor` of `chat_rules.VENDORS`, what that one does.
    """

    base_path = "/v1"
    vendor: str | None = None

    def __init__(self, *script: Scripted, default: Scripted | None = None, vendor: str | None = None) -> None:
        if vendor not in (None, *VENDORS):
            raise ValueError(f"vendor must be one of {', '.join(VENDORS)}, not {vendor!r}.")
        super().__init__(*script, default=default)
        self.vendor = vendor or self.vendor

    def check(self, request: Request) -> Fault | None:
        return next((Fault(400, message) for message in broken_rules(request.body, self.vendor)), None)

    def whole(self, reply: Reply, request: Request) -> Any:
        message: dict[str, Any] = {"role": "assistant", "content": reply.text or None, **reply.extra}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [_call(call, _arguments(call)) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        return {**_envelope("chat.completion", request), "choices": [choice], "usage": _usage(reply)}

    def events(self, reply: Reply, request: Request) -> Iterator[bytes]:
        choices: list[dict[str, Any]] = [
            {"index": 0, "delta": delta, "finish_reason": None} for delta in _deltas(reply)
        ]
        choices.append({"index": 0, "delta": {}, "finish_reason": _finish_reason(reply)})
        chunks: list[dict[str, Any]] = [{"choices": [choice]} for choice in choices]
        if (request.body.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], "usage": _usage(reply)})
        for chunk in chunks:
            yield f"data: {json.dumps(_envelope('chat.completion.chunk', request) | chunk)}\n\n".encode()
        yield b"data: [DONE]\n\n"

    def error(self, fault: Fault) -> Any:
        kind = "invalid_request_error" if fault.status == 400 else "api_error"
        return {"error": {"message": fault.message, "type": kind, "param": None, "code": fault.code}}


def _deltas(reply: Reply) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant", "content": "", **reply.extra}
    yield from ({"reasoning_content": piece} for piece in reply.pieces(reply.reasoning))
    yield from ({"content": piece} for piece in reply.pieces(reply.text))
    for index, call in enumerate(reply.calls):
        yield {"tool_calls": [{"index": index, **_call(call, "")}]}
        for piece in reply.pieces(_arguments(call)):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _envelope(kind: str, request: Request) -> dict[str, Any]:
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": request.body.get("model")}


def _call(call: Call, arguments: str) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _arguments(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def _finish_reason(reply: Reply) -> str | None:
    names = {"refusal": "content_filter", "stop": "tool_calls" if reply.calls else "stop"}
    return names.get(reply.finish_reason, reply.finish_reason) or None


def _usage(reply: Reply) -> dict[str, Any]:
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
    }
