"""Where LiteLLM sends a request, and what follows from that."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule_models_litellm._sdk import import_litellm, provider_of
from ferrule_providers import has_host, provider_at

# Providers that serve the models that they make, or a cloud's managed copy of them.
_VENDORS = {"openai", "azure", "anthropic", "gemini", "vertex_ai", "bedrock", "mistral", "xai", "deepseek", "moonshot"}
_PRIVATE_HOSTS = ("*.api.openai.com", "*.amazonaws.com")  # regional and private endpoints, which the table omits


@dataclass
class Route:
    """One deployment, by its `litellm_params`."""

    parameters: Mapping[str, Any]

    @property
    def model(self) -> str:
        return str(self.parameters["model"])

    @property
    def provider(self) -> str:
        """Empty if LiteLLM knows none, which the first request reports."""
        try:
            return provider_of(self.model, self.parameters.get("custom_llm_provider"))
        except ConfigurationError:
            return ""

    @property
    def name(self) -> str:
        """The model's name at its provider."""
        name = str(self.parameters.get("base_model") or self.model)
        return name.removeprefix(f"{self.provider}/").removeprefix("responses/").removeprefix("converse/")

    @property
    def address(self) -> str | None:
        """None for the provider's usual one."""
        variables = (os.getenv(f"{self.provider.upper()}_{suffix}") for suffix in ("API_BASE", "BASE_URL"))
        given = self.parameters.get("api_base") or self.parameters.get("base_url") or import_litellm().api_base
        return given or next(filter(None, variables), None)

    @property
    def is_hosted(self) -> bool:
        """False for a server of the user's own, whose models only share their names with a provider's."""
        return not self.address or has_host(self.address, *_PRIVATE_HOSTS) or provider_at(self.address) is not None

    @property
    def is_vendors(self) -> bool:
        """Whether this is a vendor's own endpoint, and LiteLLM lists the model as taking tools."""
        # "openai/" with an address is also the way to any compatible service.
        elsewhere = (
            self.provider == "openai"
            and self.address
            and not has_host(self.address, "api.openai.com", "*.api.openai.com")
        )
        hosted = self.provider in _VENDORS and self.is_hosted and not elsewhere
        return hosted and bool(self.facts.get("supports_function_calling"))

    @property
    def has_litellm_prices(self) -> bool:
        """Whether a price that LiteLLM finds for a reply is this route's."""
        elsewhere = self.provider == "openai" and provider_at(self.address) not in (None, "openai", "azure")
        return (self.is_hosted and not elsewhere) or "output_cost_per_token" in self.parameters

    @property
    def is_priced(self) -> bool:
        listed = self.parameters.get("output_cost_per_token") or self.facts.get("output_cost_per_token")
        return self.has_litellm_prices and bool(listed or self.provider == "openrouter")

    @property
    def facts(self) -> Mapping[str, Any]:
        """The model's row in LiteLLM's table, which is read directly: `get_model_info` may ask a server."""
        table = import_litellm().model_cost
        if row := table.get(f"{self.provider}/{self.name}"):
            return dict(row)
        row = table.get(self.name, {})
        return dict(row) if self.provider and str(row.get("litellm_provider")).startswith(self.provider) else {}

    def uses_responses(self, payload: Mapping[str, Any]) -> bool:
        """Whether LiteLLM will send this request to OpenAI's Responses API."""
        if self.provider not in ("openai", "azure"):
            return False
        asked = {name: payload.get(name) for name in ("tools", "reasoning_effort")}
        name = self.model.removeprefix(f"{self.provider}/")
        facts, _ = import_litellm().main.responses_api_bridge_check(name, self.provider, api_base=self.address, **asked)
        return bool(facts.get("mode") == "responses")
