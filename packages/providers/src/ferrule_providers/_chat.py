"""An adapter for any SDK that speaks chat completions."""

from collections.abc import Iterator, Sequence
from typing import Any

from ferrule.messages import ChatMessage, ChatMessageStreamDelta
from ferrule.models import get_tool_json_schema
from ferrule.tools import Tool
from ferrule.utils import is_overridden
from ferrule_providers._adapter import Prompt
from ferrule_providers._chat_fallbacks import CHAT_FALLBACKS
from ferrule_providers._chat_replies import ChatStreamReader, read_chat_completion
from ferrule_providers._chat_requests import chat_messages
from ferrule_providers._derived import Derived
from ferrule_providers._fallbacks import Fallback
from ferrule_providers._schemas import with_explicit_types
from ferrule_providers._sdk_adapter import SdkAdapter
from ferrule_providers._smolagents import prepared_by_override
from ferrule_providers._stream_body import StreamBody

_MOST_STOP_SEQUENCES = 4


class ChatCompletionsModel(SdkAdapter):
    """Implement `create_client`, and `create_async_client` if the SDK has one; `post` unless it is like OpenAI's."""

    fallbacks: Sequence[Fallback] = CHAT_FALLBACKS
    _states_stops = False

    def post(self, client: Any, payload: dict[str, Any]) -> Any:
        return client.chat.completions.create(**payload)

    def cost_of(self, reply: Any) -> float | None:
        """The price of the SDK's reply, or of its chunk with the usage, if the provider has not stated one."""
        return None

    @Derived
    def reports_cost(self) -> bool | None:
        prices_by_itself = type(self).cost_of is not ChatCompletionsModel.cost_of
        return super().reports_cost or (None if prices_by_itself else False)

    def default_parameters(self, prompt: Prompt) -> dict[str, Any]:
        """More parameters for each request, which the user's keywords override."""
        return {}

    def build_request(self, prompt: Prompt) -> dict[str, Any]:
        if is_overridden(self, "_prepare_completion_kwargs"):
            streaming = {"stream": True, "stream_options": {"include_usage": True}} if prompt.stream else {}
            return (
                prepared_by_override(self, prompt, model=self.model_id, **self.default_parameters(prompt)) | streaming
            )
        stop = [stop for stop in prompt.stop_sequences or () if stop] if self.supports_stop_parameter else []
        ours = {
            "model": self.model_id,
            "messages": chat_messages(self.turns(prompt), all_reasoning=bool(prompt.tools)),
            "tools": [_function(tool) for tool in prompt.tools or ()],
            "tool_choice": "required" if prompt.tools else None,
            "response_format": prompt.response_format,
            "stop": stop[:_MOST_STOP_SEQUENCES],
            "stream_options": {"include_usage": True},
        }
        defaults = {name: value for name, value in ours.items() if value} | self.default_parameters(prompt)
        payload = self.merge_parameters(defaults, prompt.options)
        # Providers refuse these on their own, as in an agent's planning step when the constructor has set them.
        needless = [] if payload.get("tools") else ["tool_choice", "parallel_tool_calls"]
        needless += [] if prompt.stream else ["stream", "stream_options"]
        payload = {name: value for name, value in payload.items() if name not in needless}
        return {**payload, "stream": True} if prompt.stream else payload

    def calls_are_optional(self, payload: dict[str, Any]) -> bool:
        return bool(payload.get("tools")) and payload.get("tool_choice") in (None, "auto")

    def read_reply(self, reply: Any, payload: dict[str, Any]) -> ChatMessage:
        return read_chat_completion(reply, self.cost_of, self.price)

    def stream_reader(self, payload: dict[str, Any]) -> Any:
        return ChatStreamReader(self.cost_of, self.price)

    def last_pieces(self, reader: Any, body: StreamBody) -> Iterator[ChatMessageStreamDelta]:
        if not isinstance(reader, ChatStreamReader):
            yield from super().last_pieces(reader, body)
            return
        yield from map(reader.read, body.withheld_chunks())
        last = reader.last()
        # A gateway may add the end marker to a reply that broke off behind it. Then the reason is unusually missing.
        if reader.ended_without_reason and self._states_stops:
            self._states_stops, last.finish_reason = False, None
        elif last.finish_reason == "stop" and not reader.ended_without_reason:
            self._states_stops = True
        yield last


def _function(tool: Tool) -> dict[str, Any]:
    schema = get_tool_json_schema(tool)
    schema["function"]["parameters"] = with_explicit_types(tool.parameters)
    return schema
