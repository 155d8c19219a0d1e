"""Reads the token counts of a chat completion, which providers add up in different ways."""

from collections.abc import Mapping
from typing import Any

from ferrule.usage import TokenUsage


def read_usage(counts: Mapping[str, Any]) -> TokenUsage | None:
    """The input includes cached tokens, and the output includes reasoning, wherever the provider put them."""
    if counts.get("prompt_tokens") is None:
        return None
    read, written = counts["prompt_tokens"], counts.get("completion_tokens") or 0
    cached = _first(counts, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    # xAI and Gemini count reasoning only in the total. Some gateways to Claude do that with the cache.
    uncounted = max((counts.get("total_tokens") or 0) - read - written, 0)
    reasoning = (counts.get("completion_tokens_details") or {}).get("reasoning_tokens")
    if uncounted == cached + cache_writes(counts) != reasoning:
        read += uncounted
    else:
        written += uncounted
    cost = counts.get("cost")
    return TokenUsage(read, written, cached_tokens=cached, cost=cost if isinstance(cost, int | float) else None)


def cache_writes(counts: Mapping[str, Any]) -> int:
    return _first(counts, "cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")


def _first(counts: Mapping[str, Any], *names: str) -> int:
    details = counts.get("prompt_tokens_details") or {}
    return next((count for name in names if (count := details.get(name) or counts.get(name))), 0)
