"""A request, reduced to what every engine understands: plain messages, and a JSON schema for the reply."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ferrule.errors import ConfigurationError, ContextOverflowError

_CALL_INSTRUCTION = (
    'To use a tool, reply with one JSON object and nothing else: {"name": "<tool>", "arguments": {...}}. The tools:'
)


@dataclass
class Request:
    """What an engine is asked to complete.

    Attributes:
        messages: `role` and `content` mappings; the content is text, or parts for a model that sees images.
        schema: The JSON schema to which the engine must hold the reply.
        calls_tool: Whether that JSON is a tool call.
        parameters: What is left for the engine's sampler, with `max_tokens` as the reply's cap.
    """

    messages: list[dict[str, Any]]
    stop: list[str] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    calls_tool: bool = False
    parameters: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_chat_completion(
        cls,
        messages: list[dict[str, Any]],
        stop: str | Sequence[str] | None = None,
        response_format: Mapping[str, Any] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        **parameters: Any,
    ) -> "Request":
        if functions := _chosen_functions(tools or (), tool_choice):
            schema = _call_schema(functions)
            return cls(_with_tool_list(messages, functions), schema=schema, calls_tool=True, parameters=parameters)
        if response_format and response_format.get("type") != "text":
            # No stop sequences: inside a string of the JSON, one would cut it short.
            return cls(messages, schema=_format_schema(response_format), parameters=parameters)
        sequences = [stop] if isinstance(stop, str) else stop or ()
        return cls(messages, [sequence for sequence in sequences if sequence], parameters=parameters)

    def room_for_reply(self, prompt_tokens: int, context_tokens: int | None) -> int:
        """How many tokens the reply may have. Raises `ContextOverflowError` if the prompt leaves none."""
        context_tokens = context_tokens or sys.maxsize
        if prompt_tokens >= context_tokens:
            raise context_overflow(prompt_tokens, context_tokens)
        return min(self.parameters.get("max_tokens") or context_tokens, context_tokens - prompt_tokens)


def context_overflow(prompt_tokens: int, context_tokens: int) -> ContextOverflowError:
    return ContextOverflowError(
        f"The request has {prompt_tokens:,} tokens, and the model's context holds {context_tokens:,}: "
        "shorten it, or use a longer context.",
        limit=context_tokens,
    )


def _chosen_functions(tools: Sequence[Mapping[str, Any]], choice: str | Mapping[str, Any] | None) -> list[Any]:
    functions = [tool["function"] for tool in tools]
    if not isinstance(choice, Mapping):
        return [] if choice == "none" else functions
    name = choice.get("function", {}).get("name")
    if chosen := [function for function in functions if function["name"] == name]:
        return chosen
    raise ConfigurationError(f"tool_choice names {name!r}, which is not among the tools of the request.")


def _format_schema(response_format: Mapping[str, Any]) -> dict[str, Any]:
    match response_format:
        case {"json_schema": {"schema": dict(schema)}} | {"type": "json_object", "schema": dict(schema)}:
            return schema
        case {"type": "json_object"}:
            return {"type": "object"}
    raise ConfigurationError(
        'response_format must be {"type": "json_object"} or {"type": "json_schema", "json_schema": {"schema": {...}}}.'
    )


def _call_schema(functions: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    calls = []
    definitions: dict[str, Any] = {}
    for function in functions:
        name = function["name"]
        arguments = _with_references_under(name, function["parameters"])
        definitions |= {f"{name}-{key}": value for key, value in arguments.pop("$defs", {}).items()}
        properties = {"name": {"const": name}, "arguments": {"additionalProperties": False, **arguments}}
        calls.append(
            {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
        )
    return {"anyOf": calls, "$defs": definitions}


def _with_references_under(tool: str, schema: Any) -> Any:
    """References count from the root, which all tools now share: keep each tool's definitions apart."""
    if isinstance(schema, list):
        return [_with_references_under(tool, item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    renamed = {key: _with_references_under(tool, value) for key, value in schema.items()}
    if isinstance(reference := renamed.get("$ref"), str):
        renamed["$ref"] = reference.replace("#/$defs/", f"#/$defs/{tool}-", 1)
    return renamed


def _with_tool_list(messages: list[dict[str, Any]], functions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Add the tools to the first message, whatever its role: some chat templates refuse a system message."""
    listing = "\n".join(["", _CALL_INSTRUCTION, *(json.dumps(function, ensure_ascii=False) for function in functions)])
    first, *rest = messages
    addition = f"\n{listing}" if isinstance(first["content"], str) else [{"type": "text", "text": listing}]
    return [{**first, "content": first["content"] + addition}, *rest]
