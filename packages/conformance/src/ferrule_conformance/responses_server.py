"""A loopback server for OpenAI's Responses API, which refuses the requests that OpenAI refuses.

>>> with ResponsesServer("Hello") as server:
...     OpenAIModel("any", api_base=server.url, api="responses").generate([{"role": "user", "content": "Hi"}]).content
'Hello'

Each rule names its source: the Open Responses schema (https://github.com/openresponses/openresponses), the generated
types of the `openai` SDK, or a public report that quotes the refusal.
"""

import json
import re
import secrets
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

from ferrule_conformance.model_server import Call, Fault, ModelServer, Reply, Request, Scripted

__all__ = ["Call", "Fault", "Reply", "Request", "ResponsesServer"]

Item: TypeAlias = dict[str, Any]

# SDK: what chat.completions.create takes and responses.create does not.
_CHAT_PARAMETERS = (
    "audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens max_tokens messages "
    "modalities n prediction presence_penalty reasoning_effort response_format seed stop verbosity web_search_options"
)
_INCOMPLETE = {"length": "max_output_tokens", "filtered": "content_filter"}


class ResponsesServer(ModelServer):
    """Speaks the Responses API on every path, and stores no response.

    A reply's `reasoning` becomes a reasoning item, which only this server takes back. The `finish_reason` "filtered"
    is a stop by the content filter. `extra` replaces fields of the response, such as `status` and `error`.

    Attributes:
        refusals: The message for each request that broke a rule.
    """

    base_path = "/v1"

    def __init__(self, *script: Scripted, default: Scripted | None = None) -> None:
        super().__init__(*script, default=default)
        self.refusals: list[str] = []
        self._encrypted: set[str] = set()
        self._follower_of: dict[str, str] = {}

    def check(self, request: Request) -> Fault | None:
        given = request.body.get("input")
        items = given if isinstance(given, list) else []
        faults = (*_check_parameters(request.body), *_check_content(items), *_check_calls(items))
        for fault in (*faults, *self._check_reasoning(items)):
            self.refusals.append(fault.message)
            return fault
        return None

    def whole(self, reply: Reply, request: Request) -> Any:
        reason = _INCOMPLETE.get(reply.finish_reason)
        usage = {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.output_tokens // 2 if reply.reasoning else 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
        return {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": 1,
            "model": request.body.get("model"),
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "error": None,
            "output": self._output(reply, request),
            "parallel_tool_calls": True,
            "text": request.body.get("text", {"format": {"type": "text"}}),
            "tool_choice": request.body.get("tool_choice", "auto"),
            "tools": request.body.get("tools", []),
            "usage": usage,
            **reply.extra,
        }

    def events(self, reply: Reply, request: Request) -> Iterator[bytes]:
        response = self.whole(reply, request)
        begun: Item = {**response, "status": "in_progress", "output": [], "usage": None, "error": None}
        events: list[Item] = [{"type": "response.created", "response": begun}]
        for index, item in enumerate(response["output"]):
            events += ({**event, "output_index": index} for event in _item_events(item, reply))
        events.append({"type": f"response.{response['status']}", "response": response})
        for number, event in enumerate(events):
            yield f"event: {event['type']}\ndata: {json.dumps({**event, 'sequence_number': number})}\n\n".encode()

    def error(self, fault: Fault) -> Any:
        kind = "invalid_request_error" if fault.status in (400, 404) else "server_error"
        return {"error": {"message": fault.message, "type": kind, "param": None, "code": fault.code}}

    def cached_prefix(self, request: Request) -> str:
        others = {name: value for name, value in request.body.items() if name != "input"}
        return "\n".join(map(json.dumps, [others, *request.body["input"]]))

    def _output(self, reply: Reply, request: Request) -> list[Item]:
        items = [*([_message(reply)] if reply.text else []), *map(_function_call, reply.calls)]
        if not reply.reasoning:
            return items
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        reasoning: Item = {"type": "reasoning", "id": _new_id("rs"), "summary": summary}
        # https://github.com/can1357/oh-my-pi/pull/50: not every deployment sends it unasked.
        if "reasoning.encrypted_content" in request.body.get("include", ()):
            reasoning["encrypted_content"] = secrets.token_urlsafe()
            self._encrypted.add(reasoning["encrypted_content"])
        if items:
            self._follower_of[reasoning["id"]] = items[0]["id"]
        return [reasoning, *items]

    def _check_reasoning(self, items: list[Item]) -> Iterator[Fault]:
        ids = [item.get("id") for item in items]
        leader_of = {follower: leader for leader, follower in self._follower_of.copy().items()}
        # https://github.com/MacPaw/OpenAI/issues/432
        for repeated in (name for name, times in Counter(filter(None, ids)).items() if times > 1):
            yield Fault(400, f"Duplicate item found with id {repeated}.")
        for item, before, after in zip(items, [None, *ids], [*ids[1:], None], strict=False):
            name = item.get("id", "")
            # https://github.com/omnigent-ai/omnigent/issues/5066
            if name in leader_of and before != leader_of[name]:
                yield Fault(400, f"Item '{name}' was provided without its required 'reasoning' item.")
            if item.get("type") != "reasoning":
                continue
            # https://github.com/vercel/ai/issues/7543
            if not item.get("encrypted_content"):
                yield Fault(404, f"Item with id '{name}' not found. Items are not persisted when `store` is false.")
            # https://github.com/openai/codex/issues/8145
            elif item["encrypted_content"] not in self._encrypted:
                yield Fault(400, "The encrypted content could not be verified.", "invalid_encrypted_content")
            # https://github.com/continuedev/continue/issues/8933, and for a follower that has lost its id,
            # https://github.com/OpenHands/software-agent-sdk/pull/1754
            if after is None or after != self._follower_of.get(name):
                yield Fault(400, f"Item '{name}' of type 'reasoning' was provided without its required following item.")


def _check_parameters(body: dict[str, Any]) -> Iterator[Fault]:
    unknown = [name for name in _CHAT_PARAMETERS.split() if name in body]
    # SDK: StreamOptions.
    unknown += [f"stream_options.{name}" for name in body.get("stream_options") or () if name != "include_obfuscation"]
    for name in unknown:
        yield Fault(400, f"Unknown parameter: '{name}'.", "unknown_parameter")
    # https://github.com/vectorize-io/hindsight/issues/58
    if body.get("max_output_tokens", 16) < 16:
        yield Fault(400, "Invalid 'max_output_tokens': integer below minimum value.", "integer_below_min_value")
    # SDK: FunctionToolParam, ToolChoiceFunctionParam and ResponseFormatTextJSONSchemaConfigParam are not nested.
    for named in (*body.get("tools", ()), body.get("tool_choice"), body.get("text", {}).get("format")):
        if isinstance(named, dict) and named.get("type") in ("function", "json_schema") and "name" not in named:
            yield Fault(400, "Missing required parameter: 'name'.", "missing_required_parameter")


def _check_content(items: list[Item]) -> Iterator[Fault]:
    """Schema: AssistantMessageItemParam, UserMessageItemParam and FunctionCallOutputItemParam."""
    for item in items:
        if item.get("type", "message") not in ("message", "function_call_output"):
            continue
        if item.get("role", "user") not in ("system", "developer", "user", "assistant"):
            yield Fault(400, f"Invalid value: '{item['role']}'.", "invalid_value")
        parts = item.get("content", item.get("output"))
        allowed = "output_text|refusal" if item.get("role") == "assistant" else "input_(text|image|file)"
        for part in parts if isinstance(parts, list) else ():
            if not re.fullmatch(allowed, part["type"]):
                yield Fault(400, f"Invalid value: '{part['type']}'.", "invalid_value")


def _check_calls(items: list[Item]) -> Iterator[Fault]:
    called: set[str] = set()
    unanswered: set[str] = set()
    for item in items:
        call_id = item.get("call_id", "")
        if item.get("type") == "function_call":
            # Schema: FunctionCallItemParam.
            if not 1 <= len(call_id) <= 64:
                yield Fault(400, "Invalid 'call_id': expected a string of 1 to 64 characters.")
            if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", item["name"]):
                yield Fault(400, "Invalid 'name': string does not match pattern.", "invalid_value")
            # https://github.com/nodetool-ai/nodetool/pull/4252
            if not item.get("id", "fc").startswith("fc"):
                yield Fault(400, "Invalid 'id': expected an ID that begins with 'fc'.", "invalid_value")
            # Schema: a call's id is unique. https://github.com/earendil-works/pi/issues/9057
            if call_id in called:
                yield Fault(400, f"Duplicate 'call_id': {call_id}.")
            called.add(call_id)
            unanswered.add(call_id)
        elif item.get("type") == "function_call_output":
            # https://github.com/continuedev/continue/issues/10092
            if call_id not in unanswered:
                yield Fault(400, f"No tool call found for function call output with call_id {call_id}.")
            unanswered.discard(call_id)
    # https://github.com/bytedance/trae-agent/issues/245
    for call_id in unanswered:
        yield Fault(400, f"No tool output found for function call {call_id}.")


def _message(reply: Reply) -> Item:
    part: Item = {"type": "output_text", "text": reply.text, "annotations": []}
    if reply.finish_reason == "refusal":
        part = {"type": "refusal", "refusal": reply.text}
    return {
        "type": "message",
        "id": _new_id("msg"),
        "role": "assistant",
        "status": "incomplete" if reply.finish_reason in _INCOMPLETE else "completed",
        "phase": "commentary" if reply.calls else "final_answer",
        "content": [part],
    }


def _function_call(call: Call) -> Item:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    fields = {"call_id": call.id, "name": call.name, "arguments": arguments, "status": "completed"}
    return {"type": "function_call", "id": _new_id("fc"), **fields}


def _item_events(item: Item, reply: Reply) -> Iterator[Item]:
    empty: Item
    texts: list[tuple[str, str, Item]]
    if item["type"] == "function_call":
        empty, texts = {"arguments": ""}, [("function_call_arguments", item["arguments"], {})]
    elif item["type"] == "reasoning":
        # SDK: the encrypted content is whole only once the item is done.
        empty = {"summary": [], "encrypted_content": "partial"}
        texts = [("reasoning_summary_text", p["text"], {"summary_index": n}) for n, p in enumerate(item["summary"])]
    else:
        empty = {"content": []}
        texts = [
            (part["type"], part.get("text") or part["refusal"], {"content_index": number, "logprobs": []})
            for number, part in enumerate(item.get("content", ()))
        ]
    yield {"type": "response.output_item.added", "item": {**item, **empty, "status": "in_progress"}}
    for kind, text, place in texts:
        for piece in reply.pieces(text):
            yield {"type": f"response.{kind}.delta", "item_id": item["id"], "delta": piece, **place}
    yield {"type": "response.output_item.done", "item": item}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
