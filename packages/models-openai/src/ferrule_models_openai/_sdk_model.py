"""A model on the `openai` SDK, which speaks the Responses API or Chat Completions."""

import copy
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

from ferrule.errors import ConfigurationError
from ferrule.messages import ChatMessage
from ferrule_models_openai._failures import WANTS_CHAT, WANTS_RESPONSES, OpenAIFailure
from ferrule_models_openai._items import has_chat_audio
from ferrule_models_openai._options import need_chat, sdk_parameters
from ferrule_models_openai._replies import ResponseReader
from ferrule_models_openai._requests import RESPONSES_FALLBACKS, responses_request
from ferrule_providers import ChatCompletionsModel, Derived, Failure, Fallback, Prompt, has_host, with_extra_body

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 600.0
_OPENAI_HOSTS = ("api.openai.com", "*.api.openai.com")
_AZURE_HOSTS = (
    "*.openai.azure.com",
    "*.openai.azure.us",
    "*.cognitiveservices.azure.com",
    "*.services.ai.azure.com",
    "*.api.cognitive.microsoft.com",
)
_FIRST_AZURE_VERSION_WITH_RESPONSES = "2025-03-01"

Change = Callable[[dict[str, Any]], dict[str, Any]]


def _api_of(payload: Mapping[str, Any]) -> str:
    return "chat" if "messages" in payload else "responses"


def _change_if(api: str, change: Change, payload: dict[str, Any]) -> dict[str, Any]:
    return change(payload) if _api_of(payload) == api else payload


def _only_for(api: str, *fallbacks: Fallback) -> list[Fallback]:
    return [replace(fallback, change=partial(_change_if, api, fallback.change)) for fallback in fallbacks]


class _SdkModel(ChatCompletionsModel):
    """`settings` are the constructor's keywords as given; `connection` is what they mean for the SDK's client."""

    client_classes: tuple[str, str]
    fallbacks = (*_only_for("chat", *ChatCompletionsModel.fallbacks), *_only_for("responses", *RESPONSES_FALLBACKS))
    _takes_responses = True
    _takes_tools_in_chat = True

    def __init__(
        self, model_id: str, settings: dict[str, Any], connection: dict[str, Any], api: str | None, **kwargs: Any
    ) -> None:
        self._settings = settings
        self.client_kwargs = {**connection, "max_retries": 0, **(settings["client_kwargs"] or {})}
        if api is not None:
            self.api = _checked_api(api)
        super().__init__(model_id, **kwargs)
        self.endpoint = self._address

    @property
    def at_vendor(self) -> bool:
        return has_host(self._address, *_OPENAI_HOSTS, *_AZURE_HOSTS)

    @Derived
    def api(self) -> str:
        """The API that this model speaks, unless the options of a call need the other."""
        possible = self.at_vendor and _reaches_responses(self.client)
        return "responses" if possible and not (self.customized or need_chat(self.kwargs)) else "chat"

    @Derived
    def action_format(self) -> str:
        """Current models take no tools in Chat Completions."""
        return str(super().action_format) if self.api == "responses" else "text"

    @Derived
    def reports_cost(self) -> bool | None:
        """On Azure the id is the name of a deployment, and only a reply tells its model."""
        return bool(super().reports_cost) or (None if has_host(self._address, *_AZURE_HOSTS) else False)

    def with_api(self, api: str | None) -> Self:
        """A copy that speaks this API. A run that has recorded none began on Chat Completions."""
        model = copy.copy(self)
        model.api = _checked_api(api or "chat")
        return model

    def settings(self) -> dict[str, Any]:
        return {**self._settings, "api": vars(self).get("api")}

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

    def build_request(self, prompt: Prompt) -> dict[str, Any]:
        if _checked_api(self.api) == "chat" or (self._may_use_either and not self._takes_responses):
            return super().build_request(prompt)
        request = responses_request(self, prompt, self._origin)
        chat_is_open = self._may_use_either and (self._takes_tools_in_chat or "tools" not in request)
        if chat_is_open and (need_chat(self.merge_parameters({}, prompt.options)) or has_chat_audio(request["input"])):
            return super().build_request(prompt)
        return request

    def post(self, client: Any, payload: dict[str, Any]) -> Any:
        api = _api_of(payload)
        resource = client.responses if api == "responses" else client.chat.completions
        return resource.create(**with_extra_body(payload, sdk_parameters(api)))

    def read_reply(self, reply: Any, payload: dict[str, Any]) -> ChatMessage:
        if _api_of(payload) == "responses":
            return ResponseReader(payload, self._origin, self.price).whole(reply)
        return super().read_reply(reply, payload)

    def stream_reader(self, payload: dict[str, Any]) -> Any:
        if _api_of(payload) == "responses":
            return ResponseReader(payload, self._origin, self.price)
        return super().stream_reader(payload)

    def read_failure(self, error: Exception) -> Failure:
        return OpenAIFailure.from_exception(error)

    def recover(self, failure: Failure, payload: dict[str, Any]) -> bool:
        """Where the API was Ferrule's choice, the vendor may correct it."""
        if not self._may_use_either:
            return False
        if _api_of(payload) == "responses" and re.search(WANTS_CHAT, failure.text):
            self._takes_responses = False
            return True
        tools_in_chat = _api_of(payload) == "chat" and payload.get("tools")
        if tools_in_chat and self._takes_responses and re.search(WANTS_RESPONSES, failure.text):
            self._takes_tools_in_chat = False
            return True
        return False

    @property
    def _may_use_either(self) -> bool:
        return "api" not in vars(self) and self.api == "responses"

    @property
    def _address(self) -> str:
        return str(getattr(self.client, "base_url", "")).rstrip("/")

    @property
    def _origin(self) -> str:
        """Who can read this model's encrypted reasoning. It is stored with runs, so it is only a digest."""
        account = [getattr(self.client, name, None) for name in ("organization", "project")]
        return hashlib.sha256(repr([self._address, self.model_id, *account]).encode()).hexdigest()[:16]

    def _build_client(self, name: str) -> Any:
        import openai

        timeout = openai.Timeout(_REPLY_SECONDS, connect=_CONNECT_SECONDS)
        try:
            return getattr(openai, name)(**{"timeout": timeout, **self.client_kwargs})
        except (TypeError, ValueError, openai.OpenAIError) as error:
            raise ConfigurationError(f"The {name} client cannot be built ({error}): check client_kwargs.") from error


def _checked_api(api: str) -> str:
    if api not in ("responses", "chat"):
        raise ConfigurationError(f'api must be "responses" or "chat", not {api!r}.')
    return api


def _reaches_responses(client: Any) -> bool:
    """Azure has the API only in later versions, and takes the deployment's name from the request, not the address."""
    version = getattr(client, "default_query", {}).get("api-version", _FIRST_AZURE_VERSION_WITH_RESPONSES)
    recent = version >= _FIRST_AZURE_VERSION_WITH_RESPONSES
    return hasattr(client, "responses") and recent and "/deployments/" not in str(client.base_url)
