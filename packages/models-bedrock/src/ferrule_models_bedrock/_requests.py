"""Writes Converse requests, and what to change in one that a model refuses."""

import json
import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.tools import Tool
from ferrule_models_bedrock._replies import REASONING
from ferrule_providers import Fallback, Prompt, Turn, block_messages, with_thinking

# Left unset, Claude's limit is 4,096, which thinking can use up. Each request reserves this much quota.
CLAUDE_MAX_TOKENS = 32_000

_LONGEST_NAME = 64
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_INFERENCE_NAMES = {"max_tokens": "maxTokens", "temperature": "temperature", "top_p": "topP", "stop": "stopSequences"}


def conversation(turns: Iterable[Turn], cache: bool) -> dict[str, Any]:
    """`system` and `messages`. Cache points follow the system prompt and the last message."""
    request = block_messages(turns, _blocks)
    if cache:
        for blocks in filter(None, [request.get("system"), request["messages"][-1]["content"]]):
            blocks.append(_CACHE_POINT)
    return request


def from_chat_parameters(parameters: dict[str, Any], prompt: Prompt) -> dict[str, Any]:
    """Move the parameters that go by their chat-completions names to where Converse has them."""
    request = dict(parameters)
    inference = {theirs: request.pop(ours) for ours, theirs in _INFERENCE_NAMES.items() if ours in request}
    if inference:
        request["inferenceConfig"] = inference | request.get("inferenceConfig", {})
    choice = request.pop("tool_choice", None)
    if prompt.tools:
        request.setdefault("toolConfig", _tool_config(prompt.tools, choice))
    if response_format := request.pop("response_format", None):
        request["outputConfig"] = {"textFormat": _text_format(response_format), **request.get("outputConfig", {})}
    return request


def _blocks(turn: Turn) -> list[dict[str, Any]]:
    content = [{"text": part["text"]} if part["type"] == "text" else _image(part) for part in turn.parts]
    if turn.role == "tool":
        return [{"toolResult": {"toolUseId": turn.tool_call_id, "content": content}}]
    calls = [
        # A name that a model made up may be one that Converse refuses to be reminded of.
        {"toolUse": {"toolUseId": call.id, "name": _plain(call.function.name), "input": call.function.arguments}}
        for call in turn.tool_calls
    ]
    return with_thinking(content + calls, [_restored(block) for block in turn.provider_data.get(REASONING, ())])


def _plain(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name[:_LONGEST_NAME], flags=re.ASCII) or "_"


def _restored(block: dict[str, Any]) -> dict[str, Any]:
    if "reasoningText" in block:  # as version 0.1 stored it, like "redacted"
        return {"reasoningContent": block}
    redacted = block.get("redacted") or block.get("reasoningContent", {}).get("redactedContent")
    return {"reasoningContent": {"redactedContent": b64decode(redacted)}} if redacted else block


def _image(part: Mapping[str, Any]) -> dict[str, Any]:
    header, _, data = part.get("image_url", {}).get("url", "").partition(";base64,")
    if not header.startswith("data:image/"):
        raise ConfigurationError("Bedrock takes only text and the images themselves: pass a PIL image, not a link.")
    return {"image": {"format": header.removeprefix("data:image/"), "source": {"bytes": b64decode(data)}}}


def _tool_config(tools: Iterable[Tool], choice: Any) -> dict[str, Any]:
    specs = [
        {"name": tool.name, "description": tool.description or tool.name, "inputSchema": {"json": tool.parameters}}
        for tool in tools
    ]
    config: dict[str, Any] = {"tools": [{"toolSpec": spec} for spec in specs]}
    if choice:
        config["toolChoice"] = _tool_choice(choice)
    return config


def _tool_choice(choice: Any) -> Any:
    if isinstance(choice, Mapping):
        return {"tool": {"name": choice["function"]["name"]}} if "function" in choice else choice
    if choice not in ("required", "any", "auto"):
        raise ConfigurationError(
            f'Bedrock has no tool_choice {choice!r}: use "required" or "auto", or name a function.'
        )
    return {"auto" if choice == "auto" else "any": {}}


def _text_format(response_format: Mapping[str, Any]) -> dict[str, Any]:
    described = response_format.get("json_schema") or {}
    if "schema" not in described:
        raise ConfigurationError('Bedrock needs a schema: give response_format the type "json_schema".')
    schema = {"name": described.get("name", "reply"), "schema": json.dumps(described["schema"])}
    return {"type": "json_schema", "structure": {"jsonSchema": schema}}


def _without_blocks(kind: str, request: dict[str, Any]) -> dict[str, Any]:
    def kept(blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [block for block in blocks if kind not in block]

    messages = [{**message, "content": kept(message["content"])} for message in request["messages"]]
    return {**request, "messages": messages, **({"system": kept(request["system"])} if "system" in request else {})}


def _with_system_as_user(request: dict[str, Any]) -> dict[str, Any]:
    changed = dict(request)
    first, *rest = request["messages"]
    changed["messages"] = [{**first, "content": changed.pop("system", []) + first["content"]}, *rest]
    return changed


def _with_results_apart(request: dict[str, Any]) -> dict[str, Any]:
    """Some models want a turn of their own between the results and whatever else the user says."""
    messages = []
    for message in request["messages"]:
        results = [block for block in message["content"] if "toolResult" in block]
        rest = message["content"][len(results) :]
        if results and rest not in ([], [_CACHE_POINT]):
            messages += [{"role": "user", "content": results}, {"role": "assistant", "content": [{"text": "Noted."}]}]
            message = {"role": "user", "content": rest}
        messages.append(message)
    return {**request, "messages": messages}


def _without_default_limit(request: dict[str, Any]) -> dict[str, Any]:
    is_ours = request.get("inferenceConfig", {}).get("maxTokens") == CLAUDE_MAX_TOKENS
    return Fallback.drop("inferenceConfig", "maxTokens").change(request) if is_ours else request


FALLBACKS = (
    Fallback(
        "cache points", "cache_?(point|control)s?|caching", lambda request: _without_blocks("cachePoint", request)
    ),
    Fallback.drop("inferenceConfig", "stopSequences", mention="stop([_ ]?sequences?)?"),
    Fallback.drop("toolConfig", "toolChoice", mention="tool_?choice"),
    Fallback("a system prompt", "system messages?", _with_system_as_user),
    Fallback("text beside results", "tool result blocks cannot be provided in the same turn", _with_results_apart),
    Fallback(
        f"maxTokens={CLAUDE_MAX_TOKENS}", r"maximum tokens you requested|max_tokens: \d+ >", _without_default_limit
    ),
    Fallback.drop("stream", mention="streaming"),
    Fallback("earlier reasoning", "reasoning ?content", lambda request: _without_blocks("reasoningContent", request)),
    Fallback.drop("inferenceConfig", "topP", mention="top_?p", chosen=True),
    Fallback.drop("inferenceConfig", "temperature", chosen=True),
    Fallback.drop("outputConfig", mention="output_?config|textFormat", chosen=True),
)
