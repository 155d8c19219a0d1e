"""Chat completions through the `openai` SDK."""

import os
from collections.abc import Mapping
from functools import cache
from inspect import signature
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule_providers import ChatCompletionsModel, checked_url, find_key

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 600.0
_AZURE_API_VERSION = "2024-10-21"


class OpenAIModel(ChatCompletionsModel):
    """A model of OpenAI's, or of the compatible server at `api_base`, which needs no key unless it asks for one.

    `client_kwargs` go to the SDK's client. Other keywords go into every request.
    """

    key_advice = "check api_key or OPENAI_API_KEY"
    _client_classes = "OpenAI", "AsyncOpenAI"

    def __init__(
        self,
        model_id: str,
        api_base: str | None = None,
        api_key: str | None = None,
        organization: str | None = None,
        project: str | None = None,
        client_kwargs: Mapping[str, Any] | None = None,
        custom_role_conversions: Mapping[str, str] | None = None,
        flatten_messages_as_text: bool = False,
        **kwargs: Any,
    ) -> None:
        self.api_base = checked_url(api_base)
        self.organization = organization
        self.project = project
        self.client_kwargs = dict(client_kwargs or {})
        self._api_key = api_key or self.client_kwargs.pop("api_key", None)
        super().__init__(model_id, custom_role_conversions, flatten_messages_as_text=flatten_messages_as_text, **kwargs)
        self.endpoint = str(getattr(self.client, "base_url", "")).rstrip("/")

    def create_client(self) -> Any:
        self._client_options = self._connection() | self.client_kwargs
        return self._build_client(self._client_classes[0])

    def create_async_client(self) -> Any:
        if "http_client" in self.client_kwargs or callable(self._api_key):
            return None  # the async client takes neither in its sync form
        return self._build_client(self._client_classes[1])

    def post(self, client: Any, payload: dict[str, Any]) -> Any:
        known = {name: value for name, value in payload.items() if name in _sdk_parameters()}
        if others := {name: value for name, value in payload.items() if name not in known}:
            known["extra_body"] = others | (known.get("extra_body") or {})  # a server's own, such as top_k
        return client.chat.completions.create(**known)

    def settings(self) -> dict[str, Any]:
        return {
            "api_base": self.api_base,
            "organization": self.organization,
            "project": self.project,
            "client_kwargs": self.client_kwargs,
        }

    def _connection(self) -> dict[str, Any]:
        from_environment = os.environ.get("OPENAI_BASE_URL")
        address = (
            self.api_base or self.client_kwargs.get("base_url") or checked_url(from_environment, "OPENAI_BASE_URL")
        )
        key = self._key("OPENAI_API_KEY")
        if not key and (not address or str(address).startswith("https://api.openai.com")):
            raise ConfigurationError("There is no key for OpenAI: set OPENAI_API_KEY, or pass api_key.")
        return {
            "base_url": address,
            "api_key": key or "none",
            "organization": self.organization,
            "project": self.project,
        }

    def _key(self, variable: str) -> Any:
        return self._api_key if callable(self._api_key) else find_key(self._api_key, variable)

    def _build_client(self, name: str) -> Any:
        import openai

        ours = {"max_retries": 0, "timeout": openai.Timeout(_REPLY_SECONDS, connect=_CONNECT_SECONDS)}
        try:
            return getattr(openai, name)(**ours | self._client_options)
        except (TypeError, ValueError, openai.OpenAIError) as error:
            raise ConfigurationError(f"The {name} client cannot be built ({error}): check client_kwargs.") from error


class AzureOpenAIModel(OpenAIModel):
    """A deployment on Azure, whose name is `model_id`. `api_base` is another name for `azure_endpoint`."""

    key_advice = "check api_key or AZURE_OPENAI_API_KEY"
    _client_classes = "AzureOpenAI", "AsyncAzureOpenAI"

    def __init__(
        self,
        model_id: str,
        azure_endpoint: str | None = None,
        api_key: str | None = None,
        api_version: str | None = None,
        client_kwargs: Mapping[str, Any] | None = None,
        custom_role_conversions: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.azure_endpoint = checked_url(azure_endpoint, "azure_endpoint")
        self.api_version = api_version
        super().__init__(
            model_id,
            api_key=api_key,
            client_kwargs=client_kwargs,
            custom_role_conversions=custom_role_conversions,
            **kwargs,
        )

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"azure_endpoint": self.azure_endpoint, "api_version": self.api_version}

    def _connection(self) -> dict[str, Any]:
        variable = "AZURE_OPENAI_ENDPOINT"
        address = self.azure_endpoint or self.api_base or checked_url(os.environ.get(variable), variable)
        if not address and not self.client_kwargs.keys() & {"base_url", "azure_endpoint"}:
            raise ConfigurationError(f"There is no address for Azure OpenAI: set {variable}, or pass azure_endpoint.")
        key = self._key("AZURE_OPENAI_API_KEY")
        by_token = self.client_kwargs.keys() & {"azure_ad_token", "azure_ad_token_provider"}
        if not (key or by_token or os.environ.get("AZURE_OPENAI_AD_TOKEN")):
            raise ConfigurationError("There is no key for Azure OpenAI: set AZURE_OPENAI_API_KEY, or pass api_key.")
        return {
            "azure_endpoint": address,
            "api_key": key,
            "api_version": self.api_version or os.environ.get("OPENAI_API_VERSION") or _AZURE_API_VERSION,
            "organization": self.organization,
            "project": self.project,
        }


OpenAIServerModel = OpenAIModel
AzureOpenAIServerModel = AzureOpenAIModel


@cache
def _sdk_parameters() -> frozenset[str]:
    from openai.resources.chat import Completions

    return frozenset(signature(Completions.create).parameters)
