"""Requests that LiteLLM translates for OpenAI's Responses API."""

from collections.abc import Callable
from typing import Any

from ferrule_providers import Fallback

# Without these OpenAI keeps every reply, and hands out reasoning only as a reference to what it has kept.
STATELESS = {"store": False, "include": ["reasoning.encrypted_content"]}

_UNPAIRED = "without its required following item"
_UNREADABLE = rf"{_UNPAIRED}|encrypted content.{{0,80}}could not be verified|invalid_encrypted_content|not persisted"


def _switched(payload: dict[str, Any]) -> dict[str, Any]:
    provider, _, name = payload["model"].rpartition("/")
    if provider not in ("", "openai", "azure"):
        return payload
    return {**STATELESS, **payload, "model": f"{provider or 'openai'}/responses/{name}"}


def _of_reasoning(change: Callable[[dict[str, Any]], dict[str, Any]]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    def changed(payload: dict[str, Any]) -> dict[str, Any]:
        return {
            **payload,
            "messages": [change(each) if "reasoning_items" in each else each for each in payload["messages"]],
        }

    return changed


def _without_ids(message: dict[str, Any]) -> dict[str, Any]:
    """An item's id ties it to that of the next item, which LiteLLM does not send."""
    items = [{name: value for name, value in item.items() if name != "id"} for item in message["reasoning_items"]]
    return {**message, "reasoning_items": items}


def _without_items(message: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in message.items() if name not in ("reasoning_items", "thinking_blocks")}


# LiteLLM switches by itself at OpenAI and Azure, but not at a proxy in front of them.
SWITCH = Fallback("this request in chat completions", "v1/responses|Responses API", _switched)
FALLBACKS = (
    Fallback.drop("include", mention="'include'|encrypted content is not supported"),
    Fallback("the id of a reasoning item", _UNPAIRED, _of_reasoning(_without_ids)),
    Fallback("earlier reasoning", _UNREADABLE, _of_reasoning(_without_items), lasting=False),
)
