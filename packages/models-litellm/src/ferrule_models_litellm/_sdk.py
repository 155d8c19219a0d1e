"""What LiteLLM needs in order to stay quiet, and how to read what it returns and raises."""

import os
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.utils import is_secret_name
from ferrule_providers import Failure

# Without these it fetches price tables, header tables and tokenizers, and loads any .env file into the environment.
_QUIET = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_OFFLINE_MODE": "True",
    "LITELLM_MODE": "PRODUCTION",
}
# LiteLLM reads more variables than it lists.
_OTHER_STEMS = {"huggingface": ("HF_",), "openrouter": ("OR_",), "cohere": ("CO_",), "cohere_chat": ("CO_",)}
# For these, LiteLLM may keep only the text of a message, without a word.
_ROUTES_THAT_FLATTEN = ("deepseek", "docker_model_runner", "heroku", "publicai", "sambanova")
_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 600.0
_PREFIXES = re.compile(r"^(?:litellm\.\w+: |\w+Error: |\w+Exception ?[-:] )+")


@cache
def import_litellm() -> Any:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    warnings.filterwarnings("ignore", "Items? .* on TypedDict class .* `ReadOnly` qualifier", UserWarning, "pydantic")
    import litellm

    litellm.suppress_debug_info = True
    return litellm


class AsyncClient:
    """LiteLLM or a router, for one event loop."""

    def __init__(self, target: Any, provider: str | None = None) -> None:
        from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

        self._target = target
        # Anthropic's streams would share one connection pool, which each loop closes under the others.
        self._connections: dict[str, Any] = {"client": AsyncHTTPHandler()} if provider == "anthropic" else {}

    def completion(self, **payload: Any) -> Any:
        return self._target.acompletion(**self._connections | payload)

    async def close(self) -> None:
        for connections in self._connections.values():
            await connections.close()


def provider_of(model_id: str, custom_provider: str | None = None) -> str:
    litellm = import_litellm()
    prefix = model_id.partition("/")[0]
    if custom_provider or prefix in litellm.provider_list:
        return custom_provider or prefix
    if any(custom["provider"] == prefix for custom in litellm.custom_provider_map):
        return prefix
    try:
        return str(litellm.get_llm_provider(litellm.model_alias_map.get(model_id, model_id))[1])
    except litellm.BadRequestError as error:
        raise ConfigurationError(
            f"LiteLLM knows no provider for {model_id!r}: write the id as PROVIDER/MODEL, like ollama_chat/qwen3."
        ) from error


def missing_key_variables(provider: str) -> list[str]:
    """The variables, one of which must hold the provider's key, if it needs one and has none."""
    litellm = import_litellm()
    stems = (provider.partition("_")[0].upper(), *_OTHER_STEMS.get(provider, ()))
    in_environment = any(name.startswith(stems) and is_secret_name(name) and os.environ[name] for name in os.environ)
    signs_in_otherwise = provider == "azure"
    if in_environment or signs_in_otherwise or litellm.api_key or getattr(litellm, f"{provider}_key", None):
        return []
    missing: list[str] = litellm.validate_environment(f"{provider}/model")["missing_keys"]
    return missing if all(name.endswith("_API_KEY") for name in missing) else []


def timeout() -> Any:
    import httpx

    return httpx.Timeout(_REPLY_SECONDS, connect=_CONNECT_SECONDS)


def cache_markers(model_id: str, provider: str) -> dict[str, Any]:
    """Claude caches a prompt only up to a marker: one follows the system prompt, and one the latest message."""
    takes_them = provider == "anthropic"
    if not takes_them and (provider == "bedrock" or "claude" in model_id.lower()):
        takes_them = import_litellm().utils.supports_prompt_caching(model_id)
    points = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
    return {"cache_control_injection_points": points} if takes_them else {}


@cache
def drops_images(model_id: str, custom_provider: str | None) -> bool:
    """Whether an image would be missing from the request that LiteLLM writes. Nothing is sent to find out."""
    if (provider := custom_provider or model_id.partition("/")[0]) not in _ROUTES_THAT_FLATTEN:
        return False
    litellm, model, url = import_litellm(), model_id.removeprefix(f"{provider}/"), "data:image/png;base64,AAAA"
    route = litellm.utils.ProviderConfigManager.get_provider_chat_config(model, litellm.LlmProviders(provider))
    parts = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": url}}]
    return url not in str(route.transform_request(model, [{"role": "user", "content": parts}], {}, {}, {}))


def read_failure(error: Exception) -> Failure:
    """LiteLLM gives every failure a status of its own choosing, so the error that it wraps is read first."""
    wrapped = [cause for cause in Failure.causes(error) if not type(cause).__module__.endswith("litellm.exceptions")]
    headers = getattr(error, "litellm_response_headers", None) or {}
    for cause in reversed(wrapped):
        failure = Failure.from_exception(cause)
        if failure.network and not hasattr(cause, "status_code"):
            return replace(failure, network=Failure.network_fault(error))
        if failure.status and failure.status >= 400:
            return replace(failure, headers=failure.headers or headers, details=f"{failure.details} {error}")
    message = _PREFIXES.sub("", str(getattr(error, "message", None) or error))
    if (cooldown := getattr(error, "cooldown_time", None)) is not None:  # every deployment of a router is resting
        return Failure(message, 429, headers={"retry-after": str(cooldown)})
    return Failure(message, getattr(error, "status_code", None), headers=headers)


def details_of(reply: Any) -> dict[str, Any]:
    """What LiteLLM notes about a reply or a chunk. Despite its name, the attribute is documented."""
    return getattr(reply, "_hidden_params", None) or {}


def cost_of(reply: Any) -> float | None:
    """The price of a reply, or of the chunk with a stream's usage, if LiteLLM's table has the model."""
    with suppress(Exception):  # it raises a bare Exception for some models that it does not know
        return float(import_litellm().completion_cost(reply)) or None
    return None
