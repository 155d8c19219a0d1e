"""What a reply costs, by the user's prices or by the table that genai-prices ships. Nothing is fetched."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any

from ferrule.errors import ConfigurationError
from ferrule.usage import TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_TABLE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
_RENTED_MACHINES = {"modal"}  # its addresses are also those of servers that users run themselves


def checked_prices(prices: Any) -> dict[str, float] | None:
    if prices is None:
        return None
    if not (isinstance(prices, Mapping) and {"input", "output"} <= prices.keys() <= _TABLE_KEYS.keys()):
        raise ConfigurationError(
            'prices must be like {"input": 2.0, "output": 8.0}, in US dollars per million tokens, and may also have '
            "cached_input, cache_write and cache_write_1h."
        )
    for name, price in prices.items():
        if isinstance(price, bool) or not isinstance(price, int | float) or not 0 <= price < math.inf:
            raise ConfigurationError(f"The price of {name} must be a number of US dollars, 0 or more, not {price!r}.")
    return dict(prices)


@cache
def provider_at(url: str | None) -> str | None:
    """The table's name for the provider at this address."""
    if not url or not url.startswith("https://"):  # no provider's, so the table need not be loaded
        return None
    listed = (provider for provider in _table().providers if provider.id not in _RENTED_MACHINES)
    return next((provider.id for provider in listed if re.match(provider.api_pattern, url)), None)


def provider_listing(model: str | None, *providers: str) -> str | None:
    """The first of these providers for which the table has this model."""
    return next((provider for provider in providers if listing(provider, model)), None)


def listing(provider: str | None, *names: str | None) -> tuple[Provider, ModelInfo] | None:
    """The table's entry for the first of these names that this provider has."""
    for name in filter(None, names if provider else ()):
        try:
            entry: tuple[Provider, ModelInfo] = _table().find_provider_model(name, None, provider, None)
        except LookupError:
            continue
        return entry
    return None


def cost(
    usage: TokenUsage,
    prices: Mapping[str, float] | tuple[Provider, ModelInfo],
    cache_write_tokens: int,
    cache_write_1h_tokens: int,
    context: Mapping[str, str | None],
) -> float:
    from genai_prices.types import ModelPrice, Usage

    counts = Usage(
        # Some gateways leave cached tokens out of the input, which the table refuses.
        input_tokens=max(usage.input_tokens, usage.cached_tokens + cache_write_tokens),
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=cache_write_tokens,
        cache_write_1h_tokens=min(cache_write_1h_tokens, cache_write_tokens),
        output_tokens=usage.output_tokens,
    )
    if isinstance(prices, Mapping):
        given = {"cache_write": prices["input"], **prices}
        rates = ModelPrice(**{_TABLE_KEYS[name]: Decimal(str(price)) for name, price in given.items()})
        return float(rates.calc_price(counts)["total_price"])
    provider, model = prices
    known: Any = {name: value for name, value in context.items() if value}
    return float(model.calc_price(counts, provider, price_context=known).total_price)


def _table() -> Any:
    from genai_prices.data_snapshot import get_snapshot  # a third of a second, so only once a price is needed

    return get_snapshot()
