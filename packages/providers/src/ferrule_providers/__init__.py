"""What Ferrule's model adapters share."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_providers._adapter import Adapter, Prompt
    from ferrule_providers._api_model import ApiModel
    from ferrule_providers._blocks import block_messages, with_plain_call_ids
    from ferrule_providers._chat import ChatCompletionsModel
    from ferrule_providers._chat_replies import ChatStreamReader, read_chat_completion
    from ferrule_providers._chat_requests import chat_messages, with_extra_body
    from ferrule_providers._derived import Derived
    from ferrule_providers._failures import Failure, malformed_call
    from ferrule_providers._fallbacks import Fallback
    from ferrule_providers._prices import provider_at, provider_listing
    from ferrule_providers._reply_text import StopCutter, ThinkingSplitter
    from ferrule_providers._sdk_adapter import SdkAdapter
    from ferrule_providers._secrets import checked_url, find_key, has_host
    from ferrule_providers._smolagents import prepared_by_override
    from ferrule_providers._stream_body import StreamBody
    from ferrule_providers._thinking import thinking_to_keep, with_thinking
    from ferrule_providers._turns import Turn, as_turns, encodable

__all__ = [
    "Adapter",
    "ApiModel",
    "ChatCompletionsModel",
    "ChatStreamReader",
    "Derived",
    "Failure",
    "Fallback",
    "Prompt",
    "SdkAdapter",
    "StopCutter",
    "StreamBody",
    "ThinkingSplitter",
    "Turn",
    "as_turns",
    "block_messages",
    "chat_messages",
    "checked_url",
    "encodable",
    "find_key",
    "has_host",
    "malformed_call",
    "prepared_by_override",
    "provider_at",
    "provider_listing",
    "read_chat_completion",
    "thinking_to_keep",
    "with_extra_body",
    "with_plain_call_ids",
    "with_thinking",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Adapter": "._adapter",
        "ApiModel": "._api_model",
        "ChatCompletionsModel": "._chat",
        "ChatStreamReader": "._chat_replies",
        "Derived": "._derived",
        "Failure": "._failures",
        "Fallback": "._fallbacks",
        "Prompt": "._adapter",
        "SdkAdapter": "._sdk_adapter",
        "StopCutter": "._reply_text",
        "StreamBody": "._stream_body",
        "ThinkingSplitter": "._reply_text",
        "Turn": "._turns",
        "as_turns": "._turns",
        "block_messages": "._blocks",
        "chat_messages": "._chat_requests",
        "checked_url": "._secrets",
        "encodable": "._turns",
        "find_key": "._secrets",
        "has_host": "._secrets",
        "malformed_call": "._failures",
        "prepared_by_override": "._smolagents",
        "provider_at": "._prices",
        "provider_listing": "._prices",
        "read_chat_completion": "._chat_replies",
        "thinking_to_keep": "._thinking",
        "with_extra_body": "._chat_requests",
        "with_plain_call_ids": "._blocks",
        "with_thinking": "._thinking",
    },
)
