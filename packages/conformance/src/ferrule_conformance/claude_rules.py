"""What Claude refuses on every platform, for the stand-ins of those that serve it. Requests are in Messages format.

Sources are below https://platform.claude.com/docs/en/, or in the `anthropic` SDK.
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from io import BytesIO
from typing import Any

__all__ = ["broken_rules", "image_faults", "signed"]

_THINKING = ("thinking", "redacted_thinking")
_OUTPUT_LIMITS = {(4, 6): 128_000, (4, 5): 64_000, (4, 0): 32_000, (3, 5): 8192, (0, 0): 4096}


def signed(content: Sequence[Mapping[str, Any]], body: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The blocks of the reply to `body`, with thinking signed. The signature holds all that a later check needs."""
    blocks = [dict(block) for block in content]
    messages = [*body["messages"], {"role": "assistant", "content": blocks}]
    previous = None
    for _, block, prefix in _thinking({**body, "messages": messages}):
        name = "signature" if block["type"] == "thinking" else "data"
        if any(block is new for new in blocks):
            block[name] = _digest(prefix, block.get("thinking")) + _digest(previous)
        previous = block[name]
    return blocks


def broken_rules(body: Mapping[str, Any]) -> Iterator[str]:
    """The vendor's message for each rule that a request breaks."""
    yield from _parameter_faults(body)
    yield from _message_faults(body)
    yield from _thinking_faults(body)


def image_faults(images: Sequence[str]) -> Iterator[str]:
    """build-with-claude/vision, for a request's images in base64. Bedrock's 3.75 MB are 5 MB once encoded."""
    longest_side = 2000 if len(images) > 20 else 8000
    for image in images:
        if len(image) > 5_000_000:
            yield f"image exceeds 5 MB maximum: {len(image)} bytes"
        with suppress(ImportError, OSError):  # tests may send a few bytes in place of an image
            from PIL import Image

            if max(Image.open(BytesIO(b64decode(image))).size) > longest_side:
                yield f"At least one of the image dimensions exceed max allowed size: {longest_side} pixels"


def _parameter_faults(body: Mapping[str, Any]) -> Iterator[str]:
    version, thinking = _version(body["model"]), body.get("thinking", {})
    # about-claude/models/overview
    limit = next(limit for since, limit in _OUTPUT_LIMITS.items() if version >= since)
    if body["max_tokens"] > limit:
        yield f"max_tokens: {body['max_tokens']} > {limit}, which is the maximum allowed number of output tokens"
    # build-with-claude/thinking/reference/tool-use
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        if version >= (5, 1):
            yield 'tool_choice: type "tool" and "any" are not supported for this model.'
        if thinking.get("type") == "enabled":
            yield "Thinking may not be enabled when tool_choice forces tool use."
    # types/thinking_config_enabled_param.py
    if thinking.get("budget_tokens", 0) >= body["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`."
    # about-claude/models/migration-guide
    if version >= (4, 7):
        yield from (
            f"`{name}` is deprecated for this model." for name in body.keys() & {"temperature", "top_p", "top_k"}
        )
    # api/errors#prefill-not-supported
    if version >= (4, 6) and body["messages"][-1]["role"] == "assistant":
        yield "This model does not support assistant message prefill. The conversation must end with a user message."


def _message_faults(body: Mapping[str, Any]) -> Iterator[str]:
    """agents-and-tools/tool-use/handle-tool-calls, and the `minLength` and `pattern` of api/messages."""
    awaited: set[str] = set()
    used: set[str] = set()
    for position, message in enumerate(body["messages"]):
        blocks = _blocks(message["content"])
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield f"messages.{position}: text content blocks must contain non-whitespace text"
        if {block.get("tool_use_id") for block in blocks[: len(awaited)]} != awaited:
            yield f"messages.{position - 1}: `tool_use` ids were found without `tool_result` blocks immediately after"
        if any(block["type"] == "tool_result" for block in blocks[len(awaited) :]):
            yield f"messages.{position}: unexpected `tool_use_id` found in `tool_result` blocks"
        awaited = {block["id"] for block in blocks if block["type"] == "tool_use"}
        if awaited & used:
            yield f"messages.{position}: `tool_use` ids must be unique"
        if not all(re.fullmatch("[a-zA-Z0-9_-]+", name) for name in awaited):
            yield f"messages.{position}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
        used |= awaited


def _thinking_faults(body: Mapping[str, Any]) -> Iterator[str]:
    """build-with-claude/preserved-thinking/prefix-checks. Models before 5.1 skip this check, but here none does."""
    previous = None
    for place, block, prefix in _thinking(body):
        signature = block.get("signature") or block.get("data") or ""
        in_order = previous is None or signature.endswith(_digest(previous))
        if not (in_order and signature.startswith(_digest(prefix, block.get("thinking")))):
            yield f"{place}: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
        previous = signature
    # build-with-claude/extended-thinking
    *earlier, last = (_blocks(message["content"]) or [{"type": "text"}] for message in body["messages"])
    is_missing = earlier and last[0]["type"] == "tool_result" and earlier[-1][0]["type"] not in _THINKING
    if is_missing and body.get("thinking", {}).get("type") == "enabled":
        yield "Expected `thinking` or `redacted_thinking`, but found `tool_use`."


def _thinking(body: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each thinking block, with its place and a digest of everything else before it."""
    prefix = _digest(*([_unmarked(block) for block in _blocks(body.get(name, []))] for name in ("system", "tools")))
    for position, message in enumerate(body["messages"]):
        for index, block in enumerate(_blocks(message["content"])):
            if block["type"] in _THINKING:
                yield f"messages.{position}.content.{index}", block, prefix
            else:
                prefix = _digest(prefix, message["role"], _unmarked(block))


def _version(model: str) -> tuple[int, int]:
    found = re.search(r"claude-(?:[a-z]+-)?(\d)(?:-(\d)\b)?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (4, 6)


def _blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(block: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in block.items() if name != "cache_control"}


def _digest(*values: Any) -> str:
    return b64encode(sha256(json.dumps(values, sort_keys=True).encode()).digest()[:12]).decode()
