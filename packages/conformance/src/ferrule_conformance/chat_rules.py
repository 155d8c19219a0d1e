"""What vendors refuse in a chat-completions request, in their own words where those are known."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

__all__ = ["VENDORS", "broken_rules"]

Body: TypeAlias = Mapping[str, Any]


def broken_rules(body: Body, vendor: str | None = None) -> Iterator[str]:
    """The message for each rule that a request breaks: those that all vendors share, then this one's."""
    yield from _unpaired_calls(body)
    if vendor:
        yield from VENDORS[vendor](body)


def _unpaired_calls(body: Body) -> Iterator[str]:
    """https://github.com/dexaai/dexter/issues/21, and https://github.com/itmisx/deepx-code/issues/94"""
    awaited: list[str] = []
    messages: list[Body] = [*body.get("messages", ()), {}]
    for message in messages:
        if message.get("role") != "tool":
            if awaited:
                yield "An assistant message with 'tool_calls' must be followed by tool messages responding to each."
            awaited = [call.get("id") for call in message.get("tool_calls") or ()]
        elif message.get("tool_call_id") in awaited:
            awaited.remove(message["tool_call_id"])
        else:
            yield "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'."


def _openai(body: Body) -> Iterator[str]:
    # openai/types/chat/completion_create_params.py, and the types that it names
    if isinstance(body.get("stop"), list) and len(body["stop"]) > 4:
        yield "Invalid 'stop': array too long. Expected an array with maximum length 4."
    if "stream_options" in body and not body.get("stream"):
        yield "The 'stream_options' parameter is only allowed when 'stream' is enabled."
    if not body.get("tools"):
        only_with_tools = body.keys() & {"tool_choice", "parallel_tool_calls"}
        yield from (f"'{name}' is only allowed when 'tools' are specified." for name in only_with_tools)
    if not all(isinstance(call["function"]["arguments"], str) for call in _calls(body)):
        yield "Invalid type for 'function.arguments': expected a string."
    if any(message["role"] != "user" and _has_image(message) for message in body["messages"]):
        yield "Image URLs are only allowed for messages with role 'user'."
    # https://github.com/streamnative/streamnative-mcp-server/issues/26
    for name, schema in _schemas(body):
        if schema.get("type") == "array" and "items" not in schema:
            yield f"Invalid schema for function '{name}': array schema missing items."
    # https://github.com/BerriAI/litellm/pull/34569
    version = re.match(r"gpt-(\d+(\.\d)?)", body["model"])
    if version and float(version[1]) >= 5.6 and body.get("tools") and body.get("reasoning_effort") != "none":
        yield f"Function tools with reasoning_effort are not supported for {body['model']}. Please use /v1/responses."


def _mistral(body: Body) -> Iterator[str]:
    """mistral_common/protocol/instruct/validator.py, in https://github.com/mistralai/mistral-common"""
    roles = [message["role"] for message in body["messages"]]
    for before, after in pairwise(roles):
        if (before, after) in (("tool", "user"), ("tool", "system"), ("assistant", "system")):
            yield f"Unexpected role '{after}' after role '{before}'"
    if roles[-1] not in ("user", "tool"):
        yield f"Expected last role User or Tool (or Assistant with prefix True) for serving but got {roles[-1]}"
    if any(each.get("content") and each.get("tool_calls") for each in body["messages"]):  # in its older versions
        yield "Assistant message must have either content or tool_calls, but not both."
    for call in _calls(body):
        if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):
            yield f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."


def _deepseek(body: Body) -> Iterator[str]:
    """In thinking mode: litellm/llms/deepseek/chat/transformation.py, and
    https://github.com/NousResearch/hermes-agent/issues/15353
    """
    if body.get("tool_choice") not in (None, "auto", "none"):
        yield "Thinking mode does not support this tool_choice"
    replies = (message for message in body["messages"] if message["role"] == "assistant")
    if body.get("tools") and any("reasoning_content" not in reply for reply in replies):
        yield "The reasoning_content in the thinking mode must be passed back to the API."


def _gemini(body: Body) -> Iterator[str]:
    """Its Schema, https://ai.google.dev/api/caching#Schema, as reported in
    https://github.com/thClaws/thClaws/issues/172 and https://github.com/kkrishnan90/gemini-desktop/pull/7
    """
    where = "tools[0].function_declarations[0].parameters"
    for _, schema in _schemas(body):
        unknown = schema.keys() & {"additionalProperties", "const", "prefixItems", "propertyNames", "$ref", "$schema"}
        unknown |= {"type"} if isinstance(schema.get("type"), list) else set()
        yield from (f"Invalid JSON payload received. Unknown name \"{name}\" at '{where}'." for name in unknown)
        if not schema.keys() & {"type", "anyOf"}:
            yield f"{where}: schema didn't specify the schema type field."
        if schema.get("type") == "array" and "items" not in schema:
            yield f"{where}.items: missing field."
        if not all(isinstance(value, str) for value in schema.get("enum", ())):
            yield f"Invalid value at '{where}.enum[0]' (TYPE_STRING)"
    # https://ai.google.dev/gemini-api/docs/thought-signatures
    if any("extra_content" not in each["tool_calls"][0] for each in body["messages"] if each.get("tool_calls")):
        yield "Function call is missing a thought_signature in functionCall parts."


def _gemma(body: Body) -> Iterator[str]:
    """Its chat template, on any server that renders one: https://github.com/Yoosu-L/llmapibenchmark/issues/6"""
    roles = [message["role"] for message in body["messages"]]
    turns = roles[1:] if roles[0] == "system" else roles
    if any(role != ("user", "assistant")[position % 2] for position, role in enumerate(turns)):
        yield "Conversation roles must alternate user/assistant/user/assistant/..."


VENDORS: dict[str, Callable[[Body], Iterator[str]]] = {
    "openai": _openai,
    "mistral": _mistral,
    "deepseek": _deepseek,
    "gemini": _gemini,
    "gemma": _gemma,
}


def _calls(body: Body) -> list[Any]:
    return [call for message in body["messages"] for call in message.get("tool_calls") or ()]


def _has_image(message: Body) -> bool:
    return isinstance(content := message.get("content"), list) and any(part["type"] == "image_url" for part in content)


def _schemas(body: Body) -> Iterator[tuple[str, Body]]:
    """Every schema within the tools' parameters, with its tool's name."""
    for tool in body.get("tools") or ():
        pending = [tool["function"].get("parameters")]
        while pending:
            if isinstance(schema := pending.pop(), dict):
                yield tool["function"]["name"], schema
                pending += [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")]
