"""Writes Messages requests, and what to change in one that a model refuses."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.messages import ChatMessage, MessageRole
from ferrule.tools import Tool
from ferrule_models_anthropic._replies import THINKING
from ferrule_providers import Fallback, Turn, block_messages, with_plain_call_ids, with_thinking

# The most that every current model takes, since thinking counts against it; then the limits of older ones.
OUTPUT_LIMITS = (64_000, 32_000, 8192, 4096)

_CHOICES = {"required": "any", "any": "any", "auto": "auto", "none": "none"}


def with_images_in_results(messages: Iterable[Any]) -> list[Any]:
    """An agent shows a step's images after its results. They belong to the result, if there is only one."""
    joined: list[Any] = []
    for message in messages:
        lone_call = len(joined) > 1 and len(getattr(joined[-2], "tool_calls", None) or ()) == 1
        if lone_call and _is_result(message) and _is_result(joined[-1]) and not message.tool_call_id:
            joined[-1] = replace(joined[-1], content=[*joined[-1].parts, *message.parts])
        else:
            joined.append(message)
    return joined


def conversation(turns: Iterable[Turn]) -> dict[str, Any]:
    return block_messages(with_plain_call_ids(turns), _blocks)


def tool_definition(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}


def from_chat_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Move the parameters that go by their chat-completions names to where Messages has them."""
    request = {name: value for name, value in parameters.items() if value is not None}
    if stop := request.pop("stop", None):
        request.setdefault("stop_sequences", [stop] if isinstance(stop, str) else stop)
    choice, parallel = request.pop("tool_choice", "auto"), request.pop("parallel_tool_calls", True)
    if request.get("tools"):
        request["tool_choice"] = _tool_choice(choice) | ({} if parallel else {"disable_parallel_tool_use": True})
    output = {"effort": request.pop("reasoning_effort", None), "format": _format(request.pop("response_format", None))}
    if given := {name: value for name, value in output.items() if value}:
        request["output_config"] = given | request.get("output_config", {})
    return request


def with_cache_markers(request: dict[str, Any]) -> dict[str, Any]:
    """Mark the system prompt, the end of this request and the end of the one before, unless the user has set marks.

    The cache is searched only 20 blocks back from a mark, which a step with many calls would exceed.
    """
    request = dict(request)
    marker = request.pop("cache_control", {"type": "ephemeral"})
    messages = request["messages"] = list(request["messages"])
    contents = [request.get("tools"), request.get("system"), *(message["content"] for message in messages)]
    if any("cache_control" in block for blocks in contents if isinstance(blocks, list) for block in blocks):
        return request

    def marked(blocks: Any) -> Any:
        return [*blocks[:-1], blocks[-1] | {"cache_control": marker}] if isinstance(blocks, list) else blocks

    if request.get("system"):
        request["system"] = marked(request["system"])
    for position in [position for position, message in enumerate(messages) if message["role"] == "user"][-2:]:
        messages[position] = {"role": "user", "content": marked(messages[position]["content"])}
    return request


def _is_result(message: Any) -> bool:
    return isinstance(message, ChatMessage) and message.role is MessageRole.TOOL_RESPONSE


def _blocks(turn: Turn) -> list[dict[str, Any]]:
    content = [_image(part["image_url"]["url"]) if part["type"] == "image_url" else part for part in turn.parts]
    if turn.role == "tool":
        return [{"type": "tool_result", "tool_use_id": turn.tool_call_id, "content": content}]
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.function.name, "input": call.function.arguments}
        for call in turn.tool_calls
    ]
    return with_thinking(content + calls, turn.provider_data.get(THINKING, ()))


def _image(url: str) -> dict[str, Any]:
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _tool_choice(choice: Any) -> dict[str, Any]:
    if isinstance(choice, Mapping):
        return {"type": "tool", "name": choice["function"]["name"]} if "function" in choice else dict(choice)
    if not isinstance(choice, str) or choice not in _CHOICES:
        raise ConfigurationError(
            f'Claude has no tool_choice {choice!r}: use "required", "auto" or "none", or name a function.'
        )
    return {"type": _CHOICES[choice]}


def _format(response_format: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The SDK moves the constraints that Claude cannot enforce into descriptions."""
    from anthropic import transform_schema

    if not response_format or response_format.get("type") == "text":
        return None
    described = response_format.get("json_schema") or response_format
    if "schema" not in described:
        raise ConfigurationError('Claude needs a schema: give response_format the type "json_schema".')
    try:
        return {"type": "json_schema", "schema": transform_schema(described["schema"])}
    except ValueError as error:
        raise ConfigurationError(f"Claude cannot follow response_format ({error}): give each part a type.") from error


def _with_optional_calls(request: dict[str, Any]) -> dict[str, Any]:
    choice = request.get("tool_choice", {})
    if choice.get("type") not in ("any", "tool"):
        return request
    return {**request, "tool_choice": {name: choice[name] for name in choice.keys() - {"name"}} | {"type": "auto"}}


def _without_cache_markers(request: dict[str, Any]) -> dict[str, Any]:
    def unmarked(blocks: Any) -> Any:
        if not isinstance(blocks, list):
            return blocks
        return [{name: value for name, value in block.items() if name != "cache_control"} for block in blocks]

    messages = [{**message, "content": unmarked(message["content"])} for message in request["messages"]]
    return {**request, "messages": messages, **({"system": unmarked(request["system"])} if "system" in request else {})}


def _lower_limit(refused: int, lower: int) -> Fallback:
    return Fallback(
        f"max_tokens={refused}",
        r"max_tokens: \d+ >",
        lambda request: {**request, "max_tokens": lower} if request.get("max_tokens") == refused else request,
    )


FALLBACKS = (
    Fallback("a forced call", "tool_choice", _with_optional_calls),
    Fallback("cache markers", "cache_control", _without_cache_markers),
    Fallback.drop("stop_sequences"),
    *(_lower_limit(refused, lower) for refused, lower in pairwise(OUTPUT_LIMITS)),
    *(Fallback.drop(name, chosen=True) for name in ("top_p", "top_k", "temperature")),
    Fallback.drop("output_config", "effort", chosen=True),
    Fallback.drop("output_config", "format", mention=r"output[_ ](config\.)?format", chosen=True),
)
