"""Chat completions through the `openai` SDK."""

import os
from collections.abc import Mapping
from functools import cache
from inspect import signature
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule_providers import ChatCompletionsModel, checked_url, find_key, with_extra_body

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 600.0
_AZURE_API_VERSION = "2024-10-21"


class _SdkModel(ChatCompletionsModel):
    """`settings` are the constructor's keywords as given; `connection` is what they mean for the SDK's client."""

    client_classes: tuple[str, str]

    def __init__(self, model_id: str, settings: dict[str, Any], connection: dict[str, Any], **kwargs: Any) -> None:
        self._settings = settings
        self.client_kwargs = {**connection, "max_retries": 0, **(settings["client_kwargs"] or {})}
        super().__init__(model_id, **kwargs)
        self.endpoint = str(getattr(self.client, "base_url", "")).rstrip("/")

    def create_client(self) -> Any:
        self.check_connection()
        return self._build_client(self.client_classes[0])

    def create_async_client(self) -> Any:
        if "http_client" in self.client_kwargs or callable(self.client_kwargs["api_key"]):
            return None  # the async client takes neither in its sync form
        return self._build_client(self.client_classes[1])

    def check_connection(self) -> None:
        """Raise `ConfigurationError` if `client_kwargs` lack an address or a key."""
        raise NotImplementedError

    def post(self, client: Any, payload: dict[str, Any]) -> Any:
        return client.chat.completions.create(**with_extra_body(payload, _sdk_parameters()))

    def settings(self) -> dict[str, Any]:
        return self._settings

    def _build_client(self, name: str) -> Any:
        import openai

        timeout = openai.Timeout(_REPLY_SECONDS, connect=_CONNECT_SECONDS)
        try:
            return getattr(openai, name)(**{"timeout": timeout, **self.client_kwargs})
        except (TypeError, ValueError, openai.OpenAIError) as error:
            raise ConfigurationError(f"The {name} client cannot be built ({error}): check client_kwargs.") from error


class OpenAIModel(_SdkModel):
    """A model of OpenAI's, or of the compatible server at `api_base`, which needs no key unless it asks for one.

    `client_kwargs` go to the SDK's client. Other keywords go into every request.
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
            custom_role_conversions=custom_role_conversions,
            flatten_messages_as_text=flatten_messages_as_text,
            **kwargs,
        )

    def check_connection(self) -> None:
        if not self.client_kwargs["api_key"]:
            raise ConfigurationError("There is no key for OpenAI: set OPENAI_API_KEY, or pass api_key.")


class AzureOpenAIModel(_SdkModel):
    """A deployment on Azure, whose name is `model_id`. `api_base` is another name for `azure_endpoint`."""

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
        **kwargs: Any,
    ) -> None:
        azure_endpoint = azure_endpoint or api_base
        settings = {"azure_endpoint": azure_endpoint, "api_version": api_version, "client_kwargs": client_kwargs}
        connection = {
            "azure_endpoint": _address(azure_endpoint, "azure_endpoint", "AZURE_OPENAI_ENDPOINT"),
            "api_key": find_key(api_key, "AZURE_OPENAI_API_KEY"),
            "api_version": api_version or os.environ.get("OPENAI_API_VERSION") or _AZURE_API_VERSION,
        }
        super().__init__(model_id, settings, connection, custom_role_conversions=custom_role_conversions, **kwargs)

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


@cache
def _sdk_parameters() -> frozenset[str]:
    from openai.resources.chat import Completions

    return frozenset(signature(Completions.create).parameters)
