"""What may be changed in a chat-completions request that a server refuses."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ferrule.messages import parse_json_if_needed
from ferrule_providers._chat_replies import REASONING_FIELDS
from ferrule_providers._fallbacks import Fallback
from ferrule_providers._schemas import Schema, with_basic_keywords, without_unions

Message: TypeAlias = dict[str, Any]
Change: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]

_FILLERS = {"assistant": "Noted.", "user": "Go on."}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Gemini's, for another's calls

_ORDER = (
    r"(invalid_request_)?message[_ ]order|after role|expected last role|alternat\w+|assistant (message )?prefill"
    r"|(system|first|last|final) (message|role|turn)s?\b.{0,30}(must|should|only)"
    r"|(start|begin|end) with (an? |the )?.?user"
    r"|(user|assistant|tool|system).{0,30}(cannot|can't|must|may) (not |only )?(directly |immediately )?(follow|come)"
    r"|(successive|consecutive) \w+|comes immediately after|only (one|a single) system|role sequence"
)
_SYSTEM_ROLE = r"(system|developer).{0,3}(role|message|prompt|instruction)s?|role.{0,40}system"
_CALL_IDS = r"(tool[_ ]?(call|use)s?(\W\d+\W+)?|call)[_. ]?ids?"
_NEEDS_REASONING = (
    r"reasoning_content\b.{0,80}(back|missing|required)|(missing|requires?|without)\b.{0,40}reasoning_content"
)
_SCHEMA = (
    r"function_?declarations?|invalid (json )?schema|(tool|function|parameters?|input)[_ ]schemas?"
    r"|tools\W+\d+\W+(function\W+)?parameters|function\.parameters"
    r"|json schema conversion|(any|one|all)_?Of|additionalProperties"
)


def _of_messages(change: Callable[[list[Message]], Iterable[Message]]) -> Change:
    return lambda payload: (
        {**payload, "messages": list(change(payload["messages"]))} if "messages" in payload else payload
    )


def _of_each(role: str, change: Callable[[Message], Message]) -> Change:
    return _of_messages(lambda messages: (change(each) if each["role"] == role else each for each in messages))


def _of_schemas(change: Callable[[Schema], Schema]) -> Change:
    def changed(tool: dict[str, Any]) -> dict[str, Any]:
        if "parameters" not in tool.get("function", {}):
            return tool
        function = {**tool["function"], "parameters": change(tool["function"]["parameters"])}
        if not function["parameters"].get("properties"):
            del function["parameters"]
        return {**tool, "function": function}

    return lambda payload: {**payload, "tools": list(map(changed, payload["tools"]))} if "tools" in payload else payload


def _in_strict_order(messages: list[Message]) -> list[Message]:
    """At most one system message, then turns that alternate, from the user's to the user's or a result."""
    ordered: list[Message] = []
    for message in messages:
        previous = ordered[-1]["role"] if ordered else "system"
        role = "user" if message["role"] == "system" and previous != "system" else message["role"]
        if ordered and role == previous != "tool":
            ordered[-1] = {**message, "role": role, "content": _joined(ordered[-1]["content"], message["content"])}
            continue
        if filler := {("tool", "user"): "assistant", ("system", "assistant"): "user"}.get((previous, role)):
            ordered.append({"role": filler, "content": _FILLERS[filler]})
        ordered.append({**message, "role": role})
    if ordered[-1]["role"] in ("assistant", "system"):
        ordered.append({"role": "user", "content": _FILLERS["user"]})
    return ordered


def _joined(first: Any, second: Any) -> Any:
    contents = [content for content in (first, second) if content]
    if all(isinstance(content, str) for content in contents):
        return "\n".join(contents)
    return [part for each in contents for part in ([{"type": "text", "text": each}] if isinstance(each, str) else each)]


def _without_system_role(messages: list[Message]) -> list[Message]:
    return _in_strict_order([{**each, "role": "user"} if each["role"] == "system" else each for each in messages])


def _with_calls_as_text(messages: list[Message]) -> list[Message]:
    def as_text(message: Message) -> Message:
        functions = (call["function"] for call in message.get("tool_calls", ()))
        calls = [{**function, "arguments": parse_json_if_needed(function["arguments"])} for function in functions]
        content = _joined(message["content"], "\n".join(json.dumps(call, ensure_ascii=False) for call in calls))
        return {"role": "user" if message["role"] == "tool" else message["role"], "content": content}

    return _in_strict_order(list(map(as_text, messages)))


def _with_plain_call_ids(messages: list[Message]) -> Iterable[Message]:
    """Unique, and of nine letters and digits, as Mistral wants. They go by position, so earlier ones never change."""
    ids: dict[str, str] = {}
    count = 0
    for message in messages:
        if calls := message.get("tool_calls"):
            ids = {call["id"]: f"call{count + number:05}" for number, call in enumerate(calls)}
            count += len(calls)
            yield {**message, "tool_calls": [{**call, "id": ids[call["id"]]} for call in calls]}
        else:
            yield {**message, "tool_call_id": ids[message["tool_call_id"]]} if "tool_call_id" in message else message


def _with_named_results(messages: list[Message]) -> Iterable[Message]:
    names: dict[str, str] = {}
    for message in messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        yield {**message, "name": names[message["tool_call_id"]]} if "tool_call_id" in message else message


def _with_reasoning(message: Message) -> Message:
    return {**message, "reasoning_content": message.get("reasoning_content") or message.get("reasoning") or " "}


def _without_reasoning(message: Message) -> Message:
    return {name: value for name, value in message.items() if name not in REASONING_FIELDS}


def _with_signature(message: Message) -> Message:
    calls = message.get("tool_calls")
    return {**message, "tool_calls": [{"extra_content": _UNSIGNED, **calls[0]}, *calls[1:]]} if calls else message


def _with_content(message: Message) -> Message:
    return {**message, "content": message["content"] or " "}


def _without_text_beside_calls(message: Message) -> Message:
    return {**message, "content": None} if "tool_calls" in message else message


def _with_newer_token_limit(payload: dict[str, Any]) -> dict[str, Any]:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in payload.items()}


_TUNING = (
    "temperature top_p top_k min_p seed presence_penalty frequency_penalty logit_bias logprobs parallel_tool_calls "
    "reasoning_effort"
)
# Where two answer the same refusal, the one that changes less comes first.
CHAT_FALLBACKS = (
    Fallback.drop("stop", mention="stop([_ ]?sequences?)?"),
    Fallback.drop("stream_options", mention="stream_options|include_usage"),
    Fallback.drop("tool_choice", mention="tool[_ ]?choice"),
    Fallback("max_tokens", "max_completion_tokens", _with_newer_token_limit),
    *(Fallback.drop(name, chosen=True) for name in _TUNING.split()),
    Fallback.drop("response_format", mention="response_format|json_schema", chosen=True),
    Fallback("a reply without its reasoning", _NEEDS_REASONING, _of_each("assistant", _with_reasoning)),
    Fallback("earlier reasoning", "|".join(REASONING_FIELDS), _of_each("assistant", _without_reasoning), chosen=True),
    Fallback(
        "a call without a signature", r"missing (an? )?thought_?signature", _of_each("assistant", _with_signature)
    ),
    Fallback(
        "text beside a call", "content or tool_calls.{0,10}not both", _of_each("assistant", _without_text_beside_calls)
    ),
    Fallback("a call with another's id", _CALL_IDS, _of_messages(_with_plain_call_ids)),
    Fallback(
        "a result without a name",
        r"function_?response\.name|tool.{0,40}\Wname\W{0,3}(is )?(missing|required)",
        _of_messages(_with_named_results),
    ),
    Fallback(
        "a call without text",
        r"content\b.{0,60}(null|none(type)?|required|empty|missing)",
        _of_each("assistant", _with_content),
    ),
    Fallback("this order of messages", _ORDER, _of_messages(_in_strict_order)),
    Fallback("the system role", _SYSTEM_ROLE, _of_messages(_without_system_role), chosen=True),
    Fallback("the tool role", r"alternat\w+|roles?\W{1,4}tool|tool\W{1,3}role", _of_messages(_with_calls_as_text)),
    Fallback("the full form of a tool's schema", _SCHEMA, _of_schemas(with_basic_keywords)),
    Fallback("a union in a tool's schema", _SCHEMA, _of_schemas(without_unions)),
)
