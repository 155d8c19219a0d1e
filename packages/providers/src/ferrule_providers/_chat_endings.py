"""How a reply in the chat-completions format says that it has ended, or failed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_FINISH_REASONS = {
    "length": re.compile("length|max_tokens|context_window"),
    "refusal": re.compile("content_filter|refusal|safety|sensitive|recitation|prohibited|blocklist|guardrail|spii"),
    "tool_calls": re.compile("tool_(calls?|use)|function_call"),
}
_MALFORMED = re.compile("malformed_|unexpected_tool_call")
_FAILED = re.compile("error|abort|cancel|timeout|insufficient_system_resource")


@dataclass
class ErrorInReply(Exception):
    """The provider reported a failure after it had sent the status 200."""

    body: Any


def first_choice(data: Mapping[str, Any]) -> Mapping[str, Any]:
    return next((choice for choice in data.get("choices") or () if choice and not choice.get("index")), {})


def _stated_reasons(choice: Mapping[str, Any]) -> str:
    """Gateways that turn a provider's reason into "stop" keep the original beside it."""
    native = (choice.get("provider_specific_fields") or choice).get("native_finish_reason")
    return " ".join(str(reason).lower() for reason in (choice.get("finish_reason"), native) if reason)


def finish_reason(choice: Mapping[str, Any]) -> str | None:
    if str(choice.get("finish_reason")).lower() in ("", "null", "none"):
        return None
    stated = _stated_reasons(choice)
    return next((name for name, known in _FINISH_REASONS.items() if known.search(stated)), "stop")


def raise_errors(data: Mapping[str, Any]) -> None:
    choice = first_choice(data)
    reasons = _stated_reasons(choice)
    if _MALFORMED.search(reasons):
        raise ErrorInReply({"code": "tool_use_failed", "message": f"the reply ended with {reasons.split()[-1]}"})
    if error := data.get("error") or choice.get("error"):
        raise ErrorInReply(error)
    if _FAILED.search(reasons):
        raise ErrorInReply(f"the reply ended with {reasons.split()[-1]}")
    says_error = "error" in (data.get("object"), data.get("type"))
    if says_error or (not choice and isinstance(data.get("message") or data.get("detail"), str)):
        raise ErrorInReply(data)
