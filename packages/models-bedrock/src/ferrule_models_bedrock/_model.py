"""Converse and ConverseStream through boto3."""

import os
import re
import threading
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any

from ferrule.errors import ConfigurationError, TransientModelError
from ferrule.messages import ChatMessage, ChatMessageStreamDelta, agglomerate_stream_deltas
from ferrule.usage import TokenUsage
from ferrule.utils import is_overridden, overridable
from ferrule_models_bedrock._replies import as_events, read_events
from ferrule_models_bedrock._requests import CLAUDE_MAX_TOKENS, FALLBACKS, conversation, from_chat_parameters
from ferrule_providers import (
    Adapter,
    Failure,
    Prompt,
    checked_url,
    find_key,
    has_host,
    prepared_by_override,
    with_plain_call_ids,
)

_CONNECT_SECONDS = 5
_REPLY_SECONDS = 600
_CONNECTIONS = 64
_ROOM_TO_ANSWER = 4096
_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
_HOSTS = ("*bedrock-runtime*.amazonaws.com", "*bedrock-runtime*.api.aws")
# The families that take tools in Converse. Of the others, some refuse them and some ignore them.
_TAKES_TOOLS = re.compile(
    r"anthropic\.claude|amazon\.nova|openai\.|deepseek\.v|mistral\.(mistral-large|devstral)"
    r"|(minimax|moonshot(ai)?|qwen|xai|zai)\."
)

# Errors inside a stream have no status of their own, and 424 stands for a model that failed.
_STATUSES = {
    "validationexception": 400,
    "throttlingexception": 429,
    "internalserverexception": 500,
    "modelerrorexception": 502,
    "modelstreamerrorexception": 502,
    "serviceunavailableexception": 503,
}
_default_session_lock = threading.Lock()


class AmazonBedrockModel(Adapter):
    """A model or an inference profile on Bedrock, with boto3's usual credentials or the Bedrock key `api_key`.

    `client_kwargs` go to `boto3.client`. Other keywords go into every request: Converse's own, such as
    `guardrailConfig`, and `max_tokens`, `temperature`, `top_p`, `stop` and `tool_choice`.
    """

    key_advice = f"check the AWS credentials or {_KEY_VARIABLE}, and that they may invoke this model in this region"
    fallbacks = FALLBACKS

    def __init__(
        self,
        model_id: str,
        client: Any = None,
        client_kwargs: Mapping[str, Any] | None = None,
        custom_role_conversions: Mapping[str, str] | None = None,
        *,
        api_base: str | None = None,
        api_key: str | None = None,
        prompt_caching: bool = True,
        **kwargs: Any,
    ) -> None:
        self.client_kwargs = dict(client_kwargs or {})
        self.api_base = checked_url(api_base)
        self.prompt_caching = prompt_caching
        has_credentials = "aws_access_key_id" in self.client_kwargs
        self._api_key = find_key(api_key) if has_credentials else find_key(api_key, _KEY_VARIABLE)
        super().__init__(model_id, custom_role_conversions, client, **kwargs)
        address = getattr(getattr(self.client, "meta", None), "endpoint_url", None)
        self.endpoint = address if isinstance(address, str) else None

    @property
    def at_vendor(self) -> bool:
        return has_host(self.endpoint, *_HOSTS) and _TAKES_TOOLS.search(str(self.model_id)) is not None

    def create_client(self) -> Any:
        import boto3  # type: ignore[import-untyped]
        from botocore import UNSIGNED  # type: ignore[import-untyped]
        from botocore.config import Config  # type: ignore[import-untyped]
        from botocore.exceptions import BotoCoreError, NoRegionError  # type: ignore[import-untyped]

        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=_CONNECT_SECONDS,
            read_timeout=_REPLY_SECONDS,
            max_pool_connections=_CONNECTIONS,
        )
        options = {"service_name": "bedrock-runtime", "endpoint_url": self.api_base, **self.client_kwargs}
        if not os.environ.get("AWS_DEFAULT_REGION"):  # boto3 reads only this one, and the AWS command line both
            options.setdefault("region_name", os.environ.get("AWS_REGION") or None)
        if self._api_key:
            config = config.merge(Config(signature_version=UNSIGNED))
        options["config"] = config.merge(options["config"]) if options.get("config") else config
        try:
            with _default_session_lock:
                client = boto3.client(**options)
        except NoRegionError as error:
            raise ConfigurationError(
                'There is no region for Bedrock: set AWS_DEFAULT_REGION, or pass client_kwargs={"region_name": ...}.'
            ) from error
        except (BotoCoreError, TypeError, ValueError) as error:
            raise ConfigurationError(f"The Bedrock client cannot be built ({error}): check client_kwargs.") from error
        if self._api_key:  # boto3 takes a key only from the environment
            client.meta.events.register("request-created.bedrock-runtime", self._authorize)
        return client

    def build_request(self, prompt: Prompt) -> dict[str, Any]:
        if not is_overridden(self, "_prepare_completion_kwargs"):
            return self._converse_request(prompt)
        return prepared_by_override(self, prompt, **({"stream": True} if prompt.stream else {}))

    @overridable
    def _prepare_completion_kwargs(
        self,
        messages: Any,
        stop_sequences: list[str] | None = None,
        response_format: dict[str, Any] | None = None,
        tools_to_call_from: list[Any] | None = None,
        custom_role_conversions: object = None,
        convert_images_to_image_urls: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """A Converse request, as subclasses written for smolagents expect here."""
        return self._converse_request(Prompt(messages, stop_sequences, response_format, tools_to_call_from, kwargs))

    def _converse_request(self, prompt: Prompt) -> dict[str, Any]:
        stop = [stop for stop in prompt.stop_sequences or () if stop.strip()] if self.supports_stop_parameter else []
        is_claude, turns = "anthropic.claude" in str(self.model_id), self.turns(prompt)
        own_fields = self.merge_parameters({}, prompt.options).get("additionalModelRequestFields") or {}
        thinking = own_fields.get("thinking") or {"type": "disabled"}
        ours = {
            "modelId": self.model_id,
            **conversation(with_plain_call_ids(turns) if is_claude else turns, self.prompt_caching),
            "max_tokens": is_claude and max(CLAUDE_MAX_TOKENS, thinking.get("budget_tokens", 0) + _ROOM_TO_ANSWER),
            "stop": stop,
            "tool_choice": "required" if thinking == {"type": "disabled"} else "auto",  # forcing skips thinking
            "response_format": prompt.response_format,
            "stream": prompt.stream,
        }
        defaults = {name: value for name, value in ours.items() if value}
        return from_chat_parameters(self.merge_parameters(defaults, prompt.options), prompt)

    def calls_are_optional(self, payload: dict[str, Any]) -> bool:
        return "toolConfig" in payload and "auto" in payload["toolConfig"].get("toolChoice", ["auto"])

    def complete(self, payload: dict[str, Any]) -> ChatMessage:
        response = self._call(self.client.converse, payload)
        if "output" not in response:
            raise TransientModelError("The server's reply holds no message: check that the address is Bedrock's.")
        message = agglomerate_stream_deltas(list(read_events(as_events(response), self.model_id, self.price)))
        message.raw = response
        return message

    def stream(self, payload: dict[str, Any]) -> Generator[ChatMessageStreamDelta, None, None]:
        if not payload.get("stream"):  # some models cannot stream tool calls
            yield from read_events(as_events(self.complete(payload).raw), self.model_id, self.price)
            return
        with closing(self._call(self.client.converse_stream, payload)["stream"]) as events:
            yield from read_events(events, self.model_id, self.price)

    def price_provider(self) -> str | None:
        return "aws" if has_host(self.endpoint, *_HOSTS) else None

    def price(self, usage: TokenUsage, *, model: str | None = None, **counts: Any) -> float | None:
        """The ARN of a model, or of one of AWS's own profiles, ends in the id that has a price."""
        return super().price(usage, model=model or str(self.model_id).rpartition("/")[2], **counts)

    def read_failure(self, error: Exception) -> Failure:
        from botocore.exceptions import ClientError

        if not isinstance(error, ClientError):
            return super().read_failure(error)
        said, metadata = error.response.get("Error", {}), error.response.get("ResponseMetadata", {})
        code, message = said.get("Code", ""), said.get("Message", "")
        status = _STATUSES.get(code.lower(), metadata.get("HTTPStatusCode", 500))
        if "prompt caching" in message:  # refused as a matter of access, though it is one of the request
            status = 400
        return Failure(message or code, status, code, metadata.get("HTTPHeaders", {}))

    def settings(self) -> dict[str, Any]:
        region = getattr(getattr(self.client, "meta", None), "region_name", None)
        return {
            "api_base": self.api_base,
            "api_key": self._api_key,
            "client_kwargs": {"region_name": region, **self.client_kwargs},
            "prompt_caching": None if self.prompt_caching else False,
        }

    def _authorize(self, request: Any, **_: Any) -> None:
        request.headers["Authorization"] = f"Bearer {self._api_key}"

    def _call(self, operation: Any, payload: dict[str, Any]) -> Any:
        from botocore.exceptions import NoCredentialsError, ParamValidationError

        try:
            return operation(**{name: value for name, value in payload.items() if name != "stream"})
        except NoCredentialsError as error:
            raise ConfigurationError(
                f"There are no credentials for Bedrock: set {_KEY_VARIABLE}, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            ) from error
        except ParamValidationError as error:
            fault = str(error).partition("\n")[2].partition("\n")[0].partition(", must be one of")[0]
            raise ConfigurationError(
                f"Converse cannot take this request ({fault}): check the options, and put a model's own in "
                "additionalModelRequestFields."
            ) from error


AmazonBedrockServerModel = AmazonBedrockModel
