"""Chat completions through `huggingface_hub`."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager
from copy import copy
from functools import cache
from inspect import signature
from json import JSONDecodeError
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule_providers import (
    ChatCompletionsModel,
    Failure,
    Prompt,
    StreamBody,
    checked_url,
    find_key,
    provider_listing,
    with_extra_body,
)

_CONNECT_SECONDS = 5.0


class InferenceClientModel(ChatCompletionsModel):
    """A model of the Hub, served by an inference provider, or the endpoint at `base_url`.

    `api_key` is another name for `token`, and `api_base` for `base_url`. `model_id` may be an endpoint's address too.
    """

    key_advice = "check token or HF_TOKEN, and that the token may call inference providers"

    def __init__(
        self,
        model_id: str = "moonshotai/Kimi-K3.1-Pro",
        provider: str | None = None,
        token: str | None = None,
        timeout: float = 120,
        client_kwargs: Mapping[str, Any] | None = None,
        custom_role_conversions: Mapping[str, str] | None = None,
        api_key: str | None = None,
        bill_to: str | None = None,
        base_url: str | None = None,
        *,
        api_base: str | None = None,
        **kwargs: Any,
    ) -> None:
        if token and api_key:
            raise ConfigurationError("token and api_key are two names for one setting: pass only one.")
        address = checked_url(base_url, "base_url") or checked_url(api_base)
        given = dict(client_kwargs or {})
        shared = {
            "provider": provider,
            "token": find_key(token or api_key or given.pop("api_key", None), "HF_TOKEN"),
            "bill_to": bill_to,
        }
        self._settings = {**shared, "timeout": timeout, "base_url": address, "client_kwargs": given}
        target = {"base_url": address} if address or "base_url" in given else {"model": model_id}
        self.client_kwargs = {**target, **shared, "timeout": (_CONNECT_SECONDS, timeout), **given}
        super().__init__(model_id, custom_role_conversions, **kwargs)
        served_at = str(getattr(self.client, "model", None) or model_id)
        self.endpoint = served_at if served_at.startswith(("http://", "https://")) else None

    def create_client(self) -> Any:
        return self._build_client("InferenceClient")

    def create_async_client(self) -> Any:
        return self._build_client("AsyncInferenceClient")

    def build_request(self, prompt: Prompt) -> dict[str, Any]:
        hub = _import_hub()
        if isinstance(self.client, hub.InferenceClient) and not (self.endpoint or self.client.token or hub.get_token()):
            raise ConfigurationError("There is no token for Hugging Face: set HF_TOKEN, or run `hf auth login`.")
        return super().build_request(prompt)

    def post(self, client: Any, payload: dict[str, Any]) -> Any:
        payload = with_extra_body(payload, _sdk_parameters())
        # The SDK holds a stream open until its client is closed, so each stream gets a client of its own.
        if payload.get("stream") and isinstance(client, _import_hub().AsyncInferenceClient):
            return self._open_async_stream(payload)
        if payload.get("stream") and isinstance(client, _import_hub().InferenceClient):
            return _chunks(client, payload)
        return client.chat.completions.create(**payload)

    def price_provider(self) -> str | None:
        """Unknown if the Hub chooses the provider."""
        if self.endpoint:
            return super().price_provider()
        if not (provider := getattr(self.client, "provider", None)) or provider == "auto":
            return None
        # The Hub passes on a provider's own prices, and the table has more of those than of the Hub's.
        return provider_listing(self.model_id, f"huggingface_{provider}", provider)

    def read_failure(self, error: Exception) -> Failure:
        errors = _import_hub().errors
        if isinstance(error, errors.TextGenerationError):  # reported inside a stream
            return Failure.from_body(error.args[0], 422 if isinstance(error, errors.ValidationError) else None)
        return super().read_failure(error)

    def settings(self) -> dict[str, Any]:
        return self._settings

    async def _open_async_stream(self, payload: dict[str, Any]) -> AsyncIterator[Any]:
        return _async_chunks(self.create_async_client(), payload)

    def _build_client(self, name: str) -> Any:
        try:
            return getattr(_import_hub(), name)(**self.client_kwargs)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"The {name} cannot be built ({error}): check client_kwargs.") from error


class _Resources(ExitStack[Any]):
    """The SDK puts a stream's response here, which is the only place where it can be seen."""

    def __init__(self, body: StreamBody) -> None:
        super().__init__()
        self._body = body

    def enter_context(self, manager: Any) -> Any:
        self._body.watch(resource := super().enter_context(manager))
        return resource


class _AsyncResources(AsyncExitStack[Any]):
    def __init__(self, body: StreamBody) -> None:
        super().__init__()
        self._body = body

    async def enter_async_context(self, manager: Any) -> Any:
        self._body.watch(resource := await super().enter_async_context(manager))
        return resource


@contextmanager
def _ending_at_marker() -> Iterator[None]:
    """The SDK knows the end marker only with a space after "data:", which is optional."""
    try:
        yield
    except JSONDecodeError as error:
        if error.doc != "[DONE]":
            raise


def _chunks(shared_client: Any, payload: dict[str, Any]) -> Iterator[Any]:
    client = copy(shared_client)
    client.exit_stack = _Resources(body := StreamBody())
    with client, _ending_at_marker():
        yield from client.chat.completions.create(**payload)
    yield from body.withheld_chunks()


async def _async_chunks(client: Any, payload: dict[str, Any]) -> AsyncIterator[Any]:
    client.exit_stack = _AsyncResources(body := StreamBody())
    async with client:
        with _ending_at_marker():
            async for chunk in await client.chat.completions.create(**payload):
                yield chunk
    for chunk in body.withheld_chunks():
        yield chunk


@cache
def _import_hub() -> Any:
    import huggingface_hub.constants
    import huggingface_hub.errors

    # With telemetry on, the first request is preceded by a fetch from the Hub, even for an endpoint elsewhere.
    if "HF_HUB_DISABLE_TELEMETRY" not in os.environ:
        huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    return huggingface_hub


@cache
def _sdk_parameters() -> frozenset[str]:
    return frozenset(signature(_import_hub().InferenceClient.chat_completion).parameters)
