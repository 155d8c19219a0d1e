"""Chat completions through LiteLLM, to one model or to a router's."""

from collections.abc import Mapping, Sequence
from inspect import isawaitable
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.usage import TokenUsage
from ferrule_models_litellm import _responses, _sdk, _streams
from ferrule_models_litellm._routes import Route
from ferrule_providers import (
    ChatCompletionsModel,
    Derived,
    Failure,
    Fallback,
    Prompt,
    checked_url,
    find_key,
    provider_at,
)


class LiteLLMModel(ChatCompletionsModel):
    """The model that LiteLLM knows as `model_id`, such as "anthropic/claude-sonnet-5-5" or "ollama_chat/qwen3"."""

    key_advice = "check api_key or the provider's own variable"
    fallbacks: Sequence[Fallback] = (
        _responses.SWITCH,
        *_responses.FALLBACKS,
        *ChatCompletionsModel.fallbacks,
        Fallback.drop("cache_control_injection_points", mention="cache_?(control|point)|prompt caching"),
    )

    def __init__(
        self,
        model_id: str | None = None,
        api_base: str | None = None,
        api_key: str | None = None,
        custom_role_conversions: Mapping[str, str] | None = None,
        flatten_messages_as_text: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self.api_base = self.endpoint = checked_url(api_base)
        self.api_key = find_key(api_key)
        flatten = bool(flatten_messages_as_text)
        super().__init__(model_id or "", custom_role_conversions, flatten_messages_as_text=flatten, **kwargs)

    @property
    def at_vendor(self) -> bool:
        return self._routes()[0].is_vendors

    @Derived
    def reports_cost(self) -> bool | None:
        routes = self._routes(fallbacks=True)
        if self.prices or all(route.is_priced for route in routes) or self.price(TokenUsage(0, 0)) is not None:
            return True
        # The name of an Azure deployment need not be its model's, which the reply will give.
        deployed = all(route.is_priced or (route.provider == "azure" and route.is_hosted) for route in routes)
        return None if deployed else False

    def create_client(self) -> Any:
        return _sdk.import_litellm()

    def create_async_client(self) -> Any:
        return _sdk.AsyncClient(self.client, self._provider())

    def default_parameters(self, prompt: Prompt) -> dict[str, Any]:
        provider = self._provider()
        connection = {"api_base": self.api_base, "api_key": self.api_key or self._placeholder_key(provider, prompt)}
        given = {name: value for name, value in connection.items() if value}
        return {
            **given,
            "max_retries": 0,
            "timeout": _sdk.timeout(),
            **_sdk.cache_markers(str(self.model_id), provider),
        }

    def build_request(self, prompt: Prompt) -> dict[str, Any]:
        payload = super().build_request(prompt)
        # With `drop_params`, LiteLLM would stop forcing the call without saying so.
        unforced = any(route.facts.get("supports_forced_tool_use") is False for route in self._routes())
        if unforced and payload.get("tool_choice") == "required":
            payload["tool_choice"] = "auto"
        if all(route.uses_responses(payload) for route in self._routes(fallbacks=True)):
            return self.merge_parameters(_responses.STATELESS, prompt.options) | payload
        return payload

    def post(self, client: Any, payload: dict[str, Any]) -> Any:
        contents = (each["content"] for each in payload["messages"] if isinstance(each.get("content"), list))
        has_image = any(part["type"] == "image_url" for parts in contents for part in parts)
        if has_image and any(_sdk.drops_images(route.model, route.provider) for route in self._routes()):
            raise ValueError("LiteLLM does not support images on this route")  # handled as a server's refusal is
        reply = client.completion(**payload)
        if not payload.get("stream"):
            return reply
        return _streams.async_chunks(reply) if isawaitable(reply) else _streams.chunks(reply)

    def cost_of(self, reply: Any) -> float | None:
        served_at = _sdk.details_of(reply).get("api_base") or ""
        own_servers = (route.address for route in self._routes(fallbacks=True) if not route.has_litellm_prices)
        maybe_own = any(not served_at or served_at.startswith(str(own).rstrip("/")) for own in own_servers)
        return None if maybe_own else _sdk.cost_of(reply)

    def price(self, usage: TokenUsage, *, model: str | None = None, **details: Any) -> float | None:
        return super().price(usage, model=model or self._routes()[0].name, **details)

    def price_provider(self) -> str | None:
        """For a model that LiteLLM has no price for."""
        (route,) = self._routes()
        return provider_at(route.address) if route.address else route.provider

    def read_failure(self, error: Exception) -> Failure:
        return _sdk.read_failure(error)

    def settings(self) -> dict[str, Any]:
        return {"api_base": self.api_base, "api_key": self.api_key}

    def _provider(self) -> str:
        return _sdk.provider_of(str(self.model_id), self.kwargs.get("custom_llm_provider"))

    def _routes(self, fallbacks: bool = False) -> list[Route]:
        """Each deployment that requests go to, and with `fallbacks`, each that they may end up at."""
        return [Route({"api_base": self.api_base, **self.kwargs, "model": self.model_id})]

    def _placeholder_key(self, provider: str, prompt: Prompt) -> str | None:
        """LiteLLM wants a key even for a server of the user's own, which may need none."""
        variables = _sdk.missing_key_variables(provider)
        chosen = self.merge_parameters({}, prompt.options).keys()
        if not variables or chosen & {"api_key", "mock_response"} or self.client is not _sdk.import_litellm():
            return None
        if self._routes()[0].address or chosen & {"api_base", "base_url"}:
            return "none"
        raise ConfigurationError(f"There is no key for {provider}: set {' or '.join(variables)}, or pass api_key.")


class LiteLLMRouterModel(LiteLLMModel):
    """The group `model_id` among the deployments of `model_list`.

    `client_kwargs` go to `litellm.Router`: `fallbacks`, `routing_strategy` and the like.
    """

    key_advice = "check the keys in model_list, or the providers' variables"
    fallbacks = tuple(each for each in LiteLLMModel.fallbacks if each is not _responses.SWITCH)  # a group is no model

    def __init__(
        self,
        model_id: str,
        model_list: Sequence[Mapping[str, Any]],
        client_kwargs: Mapping[str, Any] | None = None,
        custom_role_conversions: Mapping[str, str] | None = None,
        flatten_messages_as_text: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self.model_list = model_list
        self.client_kwargs = dict(client_kwargs or {})
        super().__init__(
            model_id,
            custom_role_conversions=custom_role_conversions,
            flatten_messages_as_text=flatten_messages_as_text,
            **kwargs,
        )

    def create_client(self) -> Any:
        litellm = _sdk.import_litellm()
        try:
            deployments = [self._with_defaults(deployment) for deployment in self.model_list]
            return litellm.Router(model_list=deployments, **{"num_retries": 0, **self.client_kwargs})
        except (KeyError, TypeError) as error:
            raise ConfigurationError(
                "The router cannot be built: check client_kwargs, and that each item of model_list is like "
                '{"model_name": "group", "litellm_params": {"model": "PROVIDER/MODEL"}}.'
            ) from error

    def create_async_client(self) -> Any:
        return _sdk.AsyncClient(self.client)

    @property
    def at_vendor(self) -> bool:
        return all(route.is_vendors for route in self._routes(fallbacks=True))

    def price_provider(self) -> None:
        """The group's name is no model's."""

    def default_parameters(self, prompt: Prompt) -> dict[str, Any]:
        connection = {name: value for name, value in super().settings().items() if value}
        return {**connection, "max_retries": 0}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"model_list": self.model_list, "client_kwargs": self.client_kwargs}

    def _with_defaults(self, deployment: Mapping[str, Any]) -> dict[str, Any]:
        parameters = deployment["litellm_params"]
        provider = _sdk.provider_of(parameters["model"], parameters.get("custom_llm_provider"))
        timeout = {} if "timeout" in self.client_kwargs else {"timeout": _sdk.timeout()}
        markers = _sdk.cache_markers(parameters["model"], provider)
        stateless = {"store": False} if provider == "openai" and Route(parameters).is_vendors else {}
        return {**deployment, "litellm_params": {**timeout, **markers, **stateless, **parameters}}

    def _routes(self, fallbacks: bool = False) -> list[Route]:
        # A name that is no group's is an alias or a pattern, which may stand for any.
        group = [] if fallbacks else [each for each in self.model_list if each["model_name"] == self.model_id]
        return [Route({"api_base": self.api_base, **each["litellm_params"]}) for each in group or self.model_list]
