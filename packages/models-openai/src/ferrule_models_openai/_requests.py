"""Writes requests for the Responses API."""

from typing import Any

from ferrule.models import get_tool_json_schema
from ferrule_models_openai._items import input_items, without_reasoning
from ferrule_models_openai._options import for_responses
from ferrule_providers import Adapter, Fallback, Prompt

_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_STALE_REASONING = "(invalid_)?encrypted[_ ]content|required (following|'reasoning') item"
_TUNING = (
    "temperature top_p top_k min_p seed stop presence_penalty frequency_penalty logit_bias logprobs top_logprobs "
    "parallel_tool_calls"
)


def responses_request(model: Adapter, prompt: Prompt, origin: str) -> dict[str, Any]:
    """The API has no stop sequences, so only the adapter's own cut applies them."""
    ours = {
        "model": model.model_id,
        "input": input_items(model.turns(prompt), origin),
        "tools": [get_tool_json_schema(tool) for tool in prompt.tools or ()],
        "tool_choice": "required" if prompt.tools else None,
        "response_format": prompt.response_format,
        "store": False,
        "include": [],
    }
    options = model.merge_parameters(ours, prompt.options)
    payload = for_responses(options, model.kwargs)
    if "store" in options:
        payload["store"] = bool(options["store"])  # None means no in Chat Completions, and yes here
    if "include" in options:
        payload["include"] = list(dict.fromkeys([_ENCRYPTED_REASONING, *payload.get("include", ())]))
    needless = [] if payload.get("tools") else ["tools", "tool_choice", "parallel_tool_calls"]
    needless += [] if prompt.stream and payload.get("stream_options") else ["stream_options"]
    payload = {name: value for name, value in payload.items() if name not in (*needless, "stream")}
    return {**payload, "stream": True} if prompt.stream else payload


def _without_encryption(payload: dict[str, Any]) -> dict[str, Any]:
    rest = [name for name in payload.get("include", ()) if name != _ENCRYPTED_REASONING]
    return {name: value for name, value in payload.items() if name != "include"} | ({"include": rest} if rest else {})


RESPONSES_FALLBACKS = (
    Fallback("encrypted reasoning", "'include'|encrypted content is not supported", _without_encryption),
    # The key has changed to another account's. What later replies bring can be read again.
    Fallback("earlier reasoning", _STALE_REASONING, without_reasoning, lasting=False),
    Fallback.drop("tool_choice", mention="tool[_ ]?choice"),
    *(Fallback.drop(name, chosen=True) for name in _TUNING.split()),
    Fallback.drop("reasoning", "effort", mention="reasoning[._]effort", chosen=True),
    Fallback.drop("reasoning", "summary", mention=r"reasoning\.summary", chosen=True),
    Fallback.drop("text", "verbosity", chosen=True),
    Fallback.drop("text", "format", mention=r"text\.format|json_schema", chosen=True),
)
