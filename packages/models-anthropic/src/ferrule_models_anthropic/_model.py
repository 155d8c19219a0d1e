"""The Messages API through the `anthropic` SDK."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from inspect import signature
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule_models_anthropic import _requests
from ferrule_models_anthropic._replies import EventReader
from ferrule_providers import (
    Adapter,
    Failure,
    Prompt,
    SdkAdapter,
    checked_url,
    find_key,
    has_host,
    with_extra_body,
)

_VENDOR_HOSTS = (
    "api.anthropic.com",
    "*.googleapis.com",
    "*.services.ai.azure.com",
    "bedrock-runtime.*.amazonaws.com",
    "*.api.aws",
)
_OTHER_CREDENTIALS = {"api_key", "auth_token", "credentials", "config", "profile"}
# An error inside a stream comes with the status 200.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


class AnthropicModel(SdkAdapter):
    """A Claude model at Anthropic, at a gateway's `api_base`, or on the cloud that `client` reaches.

    `client_kwargs` go to the SDK's client. Other keywords go into every request: the API's own, such as `thinking`,
    and `stop`, `tool_choice`, `parallel_tool_calls`, `reasoning_effort` and `response_format`.
    """

    key_advice = "check api_key or ANTHROPIC_API_KEY"
    fallbacks = _requests.FALLBACKS

    # Every request streams: a long reply would otherwise leave the connection idle until something drops it.
    complete, acomplete = Adapter.complete, Adapter.acomplete

    def __init__(
        self,
        model_id: str,
        api_base: str | None = None,
        api_key: str | None = None,
        client_kwargs: Mapping[str, Any] | None = None,
        custom_role_conversions: Mapping[str, str] | None = None,
        *,
        prompt_caching: bool = True,
        **kwargs: Any,
    ) -> None:
        self.client_kwargs = dict(client_kwargs or {})
        # `base_url` is the SDK's name, and would otherwise be sent to Anthropic as a parameter of each request.
        base_url = kwargs.pop("base_url", None)
        self.api_base = checked_url(api_base or base_url)
        self.prompt_caching = prompt_caching
        has_credentials = self.client_kwargs.keys() & _OTHER_CREDENTIALS
        self._api_key = find_key(api_key) if has_credentials else find_key(api_key, "ANTHROPIC_API_KEY")
        super().__init__(model_id, custom_role_conversions, **kwargs)
        self.endpoint = str(getattr(self.client, "base_url", "")).rstrip("/")

    @property
    def at_vendor(self) -> bool:
        return has_host(self.endpoint, *_VENDOR_HOSTS)

    def create_client(self) -> Any:
        client = self._build_client("Anthropic")
        if client.api_key or client.auth_token or client.credentials:  # the SDK also reads profiles
            return client
        if has_host(str(client.base_url), *_VENDOR_HOSTS):
            raise ConfigurationError("There is no key for Anthropic: set ANTHROPIC_API_KEY, or pass api_key.")
        client.api_key = self._api_key = "none"  # the SDK wants one even for a server that does not
        return client

    def create_async_client(self) -> Any:
        if self.client_kwargs.keys() & {"http_client", "middleware"}:
            return None  # the async client takes neither in its sync form
        return self._build_client("AsyncAnthropic")

    def build_request(self, prompt: Prompt) -> dict[str, Any]:
        history = replace(prompt, messages=_requests.with_images_in_results(prompt.messages))
        # A forced call is made without thinking, if it is not refused.
        thinking = self.merge_parameters({}, prompt.options).get("thinking") or {"type": "disabled"}
        ours = {
            "model": self.model_id,
            "max_tokens": _requests.OUTPUT_LIMITS[0],
            **_requests.conversation(self.turns(history)),
            "tools": [_requests.tool_definition(tool) for tool in prompt.tools or ()],
            "tool_choice": "required" if thinking == {"type": "disabled"} else "auto",
            "stop": [stop for stop in prompt.stop_sequences or () if stop.strip() and self.supports_stop_parameter],
            "response_format": prompt.response_format,
        }
        defaults = {name: value for name, value in ours.items() if value}
        request = _requests.from_chat_parameters(self.merge_parameters(defaults, prompt.options))
        request.setdefault("max_tokens", ours["max_tokens"])  # the API has no default
        return _requests.with_cache_markers(request) if self.prompt_caching else request

    def calls_are_optional(self, payload: dict[str, Any]) -> bool:
        return bool(payload.get("tool_choice", {}).get("type") == "auto")

    def post(self, client: Any, payload: dict[str, Any]) -> Any:
        return client.messages.create(**with_extra_body(payload | {"stream": True}, _sdk_parameters()))

    def stream_reader(self, payload: dict[str, Any]) -> EventReader:
        return EventReader(self.model_id, self.price)

    def read_failure(self, error: Exception) -> Failure:
        failure = super().read_failure(error)
        if failure.status == 200:
            return replace(failure, status=_STATUSES.get(getattr(error, "type", ""), 500), headers={})
        return failure

    def settings(self) -> dict[str, Any]:
        return {
            "api_base": self.api_base,
            "client_kwargs": self.client_kwargs,
            "prompt_caching": None if self.prompt_caching else False,
        }

    def _build_client(self, name: str) -> Any:
        import anthropic

        # The SDK's own spans would count each reply's tokens a second time.
        ours = {"base_url": self.api_base, "api_key": self._api_key, "max_retries": 0, "open_telemetry": False}
        try:
            return getattr(anthropic, name)(**ours | self.client_kwargs)
        except (TypeError, ValueError, anthropic.AnthropicError) as error:
            raise ConfigurationError(f"The {name} client cannot be built ({error}): check client_kwargs.") from error


@cache
def _sdk_parameters() -> frozenset[str]:
    from anthropic.resources import Messages

    return frozenset(signature(Messages.create).parameters)
