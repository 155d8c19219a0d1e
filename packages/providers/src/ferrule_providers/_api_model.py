"""A model behind a client: its rate limit, its errors, its prices and its settings."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from ferrule.errors import ConfigurationError, ModelError
from ferrule.models import REMOVE_PARAMETER, Model, caller_retries
from ferrule.usage import TokenUsage
from ferrule.utils import is_secret_name, redact
from ferrule_providers import _prices
from ferrule_providers._derived import Derived
from ferrule_providers._failures import Failure
from ferrule_providers._rate_limit import RateLimiter
from ferrule_providers._secrets import public_settings, public_url, secrets_in
from ferrule_providers._smolagents import also_as

T = TypeVar("T")

_SHORTEST_KEY_IN_ENVIRONMENT = 12


class ApiModel(Model):
    """Subclass this, implement `create_client` and `generate`, and make the request through `retryer`.

    Attributes:
        endpoint: The server's address, for error messages and to find its prices.
        prices: The user's, in US dollars per million tokens. They override any other source.
        key_advice: What to do about rejected credentials.
    """

    endpoint: str | None = None
    key_advice = "check the key"
    prices: Mapping[str, float] | None = None

    def __init__(
        self,
        model_id: str,
        custom_role_conversions: Mapping[str, str] | None = None,
        client: Any = None,
        requests_per_minute: float | None = None,
        retry: bool = True,
        *,
        prices: Mapping[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(model_id, str) or not model_id.strip():
            raise ConfigurationError(f"{type(self).__name__} needs a model_id: the provider's name for the model.")
        removed: dict[str, Any] = {name: REMOVE_PARAMETER for name, value in kwargs.items() if _means_removed(value)}
        super().__init__(model_id=model_id, **kwargs | removed)
        self.custom_role_conversions = dict(custom_role_conversions or {})
        self.prices = _prices.checked_prices(prices)
        self.retry = retry
        if not retry:
            self.retry_policy = replace(self.retry_policy, attempts=1, rate_limit_attempts=None)
        self.rate_limiter = RateLimiter(requests_per_minute)
        self.ever_answered = False
        self.client = self.create_client() if client is None else client

    def create_client(self) -> Any:
        """The SDK's client, with its own retries switched off."""
        raise NotImplementedError(f"{type(self).__name__} must implement create_client, or be given a client.")

    def settings(self) -> dict[str, Any]:
        """The subclass's own constructor keywords. Credentials among them are hidden in errors and never saved."""
        return {}

    def read_failure(self, error: Exception) -> Failure:
        """What an exception of the SDK says."""
        return Failure.from_exception(error)

    def price_provider(self) -> str | None:
        """The name that genai-prices has for whoever bills these requests. None for a server of the user's own."""
        return _prices.provider_at(self.endpoint)

    def price(
        self,
        usage: TokenUsage,
        *,
        model: str | None = None,
        cache_write_tokens: int = 0,
        cache_write_1h_tokens: int = 0,
        **context: str | None,
    ) -> float | None:
        """The cost of one reply in US dollars: by the user's prices, as the provider stated it, or by the table.

        `model` is the name that the reply gives. The input includes `cache_write_tokens`, which include those kept
        for an hour. The output includes reasoning. `context` selects other rates, as `service_tier` does.
        """
        if usage.cost is not None and not self.prices:
            return usage.cost
        prices = self.prices or _prices.listing(self.price_provider(), model, self.model_id)
        return _prices.cost(usage, prices, cache_write_tokens, cache_write_1h_tokens, context) if prices else None

    @Derived
    def reports_cost(self) -> bool | None:
        return self.price(TokenUsage(0, 0)) is not None

    def retryer(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call the SDK, raise its failure as a `ModelError`, and retry if the caller does not."""
        attempts = count(1)
        while True:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                wait = self._wait_or_raise(self._explain(error, kwargs), next(attempts))
            time.sleep(wait)

    def to_dict(self) -> dict[str, Any]:
        shared = {
            "custom_role_conversions": {str(old): str(new) for old, new in self.custom_role_conversions.items()},
            "requests_per_minute": self.rate_limiter.per_minute,
            "flatten_messages_as_text": self.flatten_messages_as_text or None,
            "prices": self.prices,
            "retry": None if self.retry else False,
        }
        keys = {name: getattr(self, name) for name in ("tool_name_key", "tool_arguments_key")}
        given = {name: value for name, value in (shared | self.settings()).items() if value not in (None, {})}
        return {
            **public_settings({"model_id": self.model_id, **given, **self.kwargs}),
            **{name: repr(value) for name, value in self.kwargs.items() if value is REMOVE_PARAMETER},
            **{name: key for name, key in keys.items() if key != getattr(Model, name)},
        }

    def _apply_rate_limit(self) -> None:
        """Wait for a turn under `requests_per_minute`. Subclasses written for smolagents call this by name."""
        time.sleep(self.rate_limiter.reserve())

    def _explain(self, error: Exception, options: Mapping[str, Any]) -> Exception:
        """The error to raise for one of the SDK's, which stays as its cause unless it holds a key."""
        if isinstance(error, ModelError | ConfigurationError):
            return error
        secrets = [*self._secrets(), *secrets_in(options)]
        failure = self.read_failure(error)
        self.ever_answered |= failure.status is not None
        server = f"The server at {public_url(self.endpoint)}" if self.endpoint else f"The provider of {self.model_id}"
        explained = replace(failure, message=redact(failure.message, secrets)).explain(
            server, self.model_id, self.key_advice, self.ever_answered
        )
        explained = also_as(explained, error, secrets)
        chain = " ".join(f"{cause} {cause!r}" for cause in Failure.causes(error))
        explained.__cause__ = error if redact(chain, secrets) == chain else None
        return explained

    def _wait_or_raise(self, error: Exception, attempt: int, may_retry: bool = True) -> float:
        wait = self.retry_policy.wait_after(error, attempt) if may_retry and not caller_retries.get() else None
        if wait is not None:
            return wait
        try:
            raise error
        finally:
            error.__context__ = None  # `raise` has just chained the SDK's error, which may hold a key

    def _secrets(self) -> list[str]:
        # SDKs read keys from variables that an adapter does not know about.
        from_environment = [
            value.strip()
            for name, value in os.environ.items()
            if is_secret_name(name) and len(value) >= _SHORTEST_KEY_IN_ENVIRONMENT
        ]
        held = [self.settings(), self.kwargs, self.endpoint, {"api_key": getattr(self.client, "api_key", None)}]
        return [*secrets_in(held), *from_environment]


def _means_removed(value: object) -> bool:
    """Saved settings and config files hold the marker by its name."""
    return isinstance(value, str) and value == repr(REMOVE_PARAMETER)
