"""The models of OpenAI and Azure, and how each finds its address and its key."""

import os
from collections.abc import Mapping
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule_models_openai._sdk_model import _SdkModel
from ferrule_providers import checked_url, find_key

# The latest dated version, and so the one that serves both APIs and reasoning models.
_AZURE_API_VERSION = "2025-04-01-preview"


class OpenAIModel(_SdkModel):
    """A model of OpenAI's, or of the compatible server at `api_base`, which needs no key unless it asks for one.

    `api` is "responses" or "chat". By default it is "responses" at OpenAI's and Azure's own endpoints, unless a keyword
    or a subclass relies on Chat Completions. `client_kwargs` go to the SDK's client. Other keywords go into every
    request.
    """

    key_advice = "check api_key or OPENAI_API_KEY"
    client_classes = "OpenAI", "AsyncOpenAI"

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
        *,
        api: str | None = None,
        **kwargs: Any,
    ) -> None:
        # `base_url` is the SDK's name, and would otherwise be sent to OpenAI as a parameter of each request.
        base_url = kwargs.pop("base_url", None)
        api_base = api_base or base_url or (client_kwargs or {}).get("base_url")
        address = _address(api_base, "api_base", "OPENAI_BASE_URL")
        needs_key = not address or address.startswith("https://api.openai.com")
        key = find_key(api_key, "OPENAI_API_KEY") or (None if needs_key else "none")
        account = {"organization": organization, "project": project}
        super().__init__(
            model_id,
            {"api_base": api_base, **account, "client_kwargs": client_kwargs},
            {"base_url": address, "api_key": key, **account},
            api,
            custom_role_conversions=custom_role_conversions,
            flatten_messages_as_text=flatten_messages_as_text,
            **kwargs,
        )

    def check_connection(self) -> None:
        if not self.client_kwargs["api_key"]:
            raise ConfigurationError("There is no key for OpenAI: set OPENAI_API_KEY, or pass api_key.")


class AzureOpenAIModel(_SdkModel):
    """A deployment on Azure, whose name is `model_id`. `api_base` is another name for `azure_endpoint`.

    `api` and other keywords are as for `OpenAIModel`.
    """

    key_advice = "check api_key or AZURE_OPENAI_API_KEY"
    client_classes = "AzureOpenAI", "AsyncAzureOpenAI"

    def __init__(
        self,
        model_id: str,
        azure_endpoint: str | None = None,
        api_key: str | None = None,
        api_version: str | None = None,
        client_kwargs: Mapping[str, Any] | None = None,
        custom_role_conversions: Mapping[str, str] | None = None,
        *,
        api_base: str | None = None,
        api: str | None = None,
        **kwargs: Any,
    ) -> None:
        azure_endpoint = azure_endpoint or api_base
        settings = {"azure_endpoint": azure_endpoint, "api_version": api_version, "client_kwargs": client_kwargs}
        connection = {
            "azure_endpoint": _address(azure_endpoint, "azure_endpoint", "AZURE_OPENAI_ENDPOINT"),
            "api_key": find_key(api_key, "AZURE_OPENAI_API_KEY"),
            "api_version": api_version or os.environ.get("OPENAI_API_VERSION") or _AZURE_API_VERSION,
        }
        super().__init__(model_id, settings, connection, api, custom_role_conversions=custom_role_conversions, **kwargs)

    def check_connection(self) -> None:
        given = {name for name, value in self.client_kwargs.items() if value}
        if not given & {"azure_endpoint", "base_url"}:
            raise ConfigurationError(
                "There is no address for Azure: set AZURE_OPENAI_ENDPOINT, or pass azure_endpoint."
            )
        if not (given & {"api_key", "azure_ad_token", "azure_ad_token_provider"} or os.getenv("AZURE_OPENAI_AD_TOKEN")):
            raise ConfigurationError("There is no key for Azure: set AZURE_OPENAI_API_KEY, or pass api_key.")


OpenAIServerModel = OpenAIModel
AzureOpenAIServerModel = AzureOpenAIModel


def _address(given: str | None, name: str, variable: str) -> str | None:
    return checked_url(given, name) or checked_url(os.environ.get(variable), variable)
