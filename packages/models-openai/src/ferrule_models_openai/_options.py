"""The parameters of a request, which users may give as either API has them."""

from collections.abc import Container, Mapping
from functools import cache
from inspect import signature
from typing import Any

from ferrule.models import REMOVE_PARAMETER

_FEWEST_OUTPUT_TOKENS = 16
_MOVED = {
    "max_tokens": ("max_output_tokens",),
    "max_completion_tokens": ("max_output_tokens",),
    "reasoning_effort": ("reasoning", "effort"),
    "response_format": ("text", "format"),
    "verbosity": ("text", "verbosity"),
}
_DEFAULTS = {"n": 1, "logprobs": False, "frequency_penalty": 0, "presence_penalty": 0, "stop": [], "logit_bias": {}}


@cache
def sdk_parameters(api: str) -> frozenset[str]:
    from openai.resources.chat import Completions
    from openai.resources.responses import Responses

    return frozenset(signature(Responses.create if api == "responses" else Completions.create).parameters)


def need_chat(options: Mapping[str, Any]) -> bool:
    """Whether these options ask for something that only Chat Completions has."""
    chat_only = sdk_parameters("chat") - sdk_parameters("responses")
    given = _given(options)
    limits = [value for name, value in given.items() if _MOVED.get(name) == ("max_output_tokens",)]
    return (
        any(name in chat_only and name not in _MOVED for name in given)
        or any(name in chat_only for name in given.get("extra_body", ()))
        or any(isinstance(limit, int) and limit < _FEWEST_OUTPUT_TOKENS for limit in limits)
    )


def for_responses(options: Mapping[str, Any], outranking: Container[str]) -> dict[str, Any]:
    """The options as the Responses API has them. Where two mean the same, one that is `outranking` holds."""
    converted: dict[str, Any] = {}
    for name, value in sorted(_given(options).items(), key=lambda option: option[0] in outranking):
        if name == "tools":
            value = [{"strict": False, **_flat(tool)} if "function" in tool else _flat(tool) for tool in value]
        elif name in ("tool_choice", "response_format"):
            value = _flat(value)
        elif name == "stream_options":
            value = {key: flag for key, flag in value.items() if key != "include_usage"}  # usage always comes
        name, *inner = _MOVED.get(name, (name,))
        value = {inner[0]: value} if inner else value
        converted[name] = {**converted.get(name, {}), **value} if isinstance(value, Mapping) else value
    return converted


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that change anything."""
    from openai import NotGiven, Omit

    return {
        name: value
        for name, value in options.items()
        if not (value is None or value is REMOVE_PARAMETER or isinstance(value, NotGiven | Omit))
        and value != _DEFAULTS.get(name)
    }


def _flat(value: Any) -> Any:
    """Chat Completions nests the fields of a tool, a choice or a format under the name of its type."""
    if not (isinstance(value, Mapping) and isinstance(fields := value.get(value.get("type")), Mapping)):
        return value
    allowed = {"tools": [_flat(tool) for tool in fields["tools"]]} if "tools" in fields else {}
    return {"type": value["type"], **fields, **allowed}
