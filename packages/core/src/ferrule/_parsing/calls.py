"""Finds the JSON actions in a reply's text, in time linear in its length.

A model with native tool calling seldom needs this, so it is imported on first use.
"""

import ast
import json
import os
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

from ferrule._parsing.arguments import decode, parse_expression
from ferrule._parsing.code import END_OF_THINKING, INVENTED_RESULT, THINKING, CodeReply, Tags, read_code
from ferrule.errors import AgentParsingError
from ferrule.messages import ChatMessageToolCall, ChatMessageToolCallFunction, parse_json_if_needed

MAX_DEPTH = 100
MAX_PASSES = 8

_START = re.compile(rf"{THINKING}|\{{\s*+[\"']")
_TOKEN = re.compile(r"""(?s)"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|(?P<open>[{\[])|(?P<close>[}\]])""")
_NAME_BEFORE = re.compile(r"(?:Action: *+(\w++)\s++Action Input:|<function=(\w++)>|\](\w++)\[ARGS\])\s*+\Z")
_CALLED_NAME = re.compile(
    r"""(?m)["'](?:name|tool|tool_name|function|action)["']\s*+:\s*+["'](\w++)|(?:Action: *+|<function=)(\w++)"""
    r"|\](\w++)\[ARGS\]|^(\w++)\("
)
_END_OF_CALL = re.compile(r"\s*+(?:\Z|</|```)")
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action", "tool_call", "tool_calls", "function_call")
_ARGUMENTS_KEYS = ("arguments", "parameters", "params", "args", "input", "action_input", "tool_input", "tool_args")


@dataclass
class CallsReply:
    """`text` is the reply without its thinking and without anything invented after the calls."""

    text: str
    calls: list[ChatMessageToolCall]


def read_calls(
    text: str, name_key: str = "name", arguments_key: str = "arguments", tools: Container[str] = ()
) -> CallsReply:
    """Raises `AgentParsingError` if the reply holds no call."""
    functions: list[ChatMessageToolCallFunction] = []
    prose_start = end = 0
    stop = len(text)
    for start, after, value in _find_objects(text):
        if value is None:  # thinking ends here
            functions, prose_start, stop = [], after, len(text)
        elif stop == len(text):
            if functions and (invented := INVENTED_RESULT.search(text, end, start)):
                stop = text.rfind("\n", end, invented.start()) + 1 or invented.start()
            else:
                if named := _NAME_BEFORE.search(text, end, start):
                    value = {name_key: "".join(named.groups("")), arguments_key: value}
                functions += _functions(value, name_key, arguments_key)
                end = after
    # A lone {"name": ...} beside real calls is data that the model mentioned, unless it names a tool.
    functions = [each for each in functions if each.arguments is not None or each.name in tools] or functions
    functions = _functions(_python_calls(text[prose_start:]), name_key, arguments_key) or functions
    if not functions:
        form = json.dumps({name_key: "final_answer", arguments_key: {"answer": "..."}})
        problem = "Your reply has no tool call that can be read." if text.strip() else "Your reply was empty."
        raise AgentParsingError(f"{problem} Call a tool with JSON in this form:\n{form}")
    if invented := INVENTED_RESULT.search(text, end, stop):
        stop = text.rfind("\n", end, invented.start()) + 1 or invented.start()
    calls = [ChatMessageToolCall(function, f"call_{os.urandom(6).hex()}") for function in functions]
    return CallsReply(text[prose_start:stop].strip(), calls)


def mentions_a_call(text: str, tools: Container[str]) -> bool:
    """Whether a reply that may be an answer tries to call a tool in writing, however badly."""
    return any("".join(names) in tools for names in _CALLED_NAME.findall(text))


def read_structured_code(text: str, tags: Tags) -> CodeReply:
    """The action in a reply of the form of `CODEAGENT_RESPONSE_FORMAT`. Raises `AgentParsingError` if it has none."""
    fields: dict[str, Any] = {}
    for _, _, found in _find_objects(text):
        if found is None or "code" not in fields:  # None ends the thinking, and its drafts with it
            fields = found or {}
    if not isinstance(code := fields.get("code"), str):
        raise AgentParsingError('Reply with JSON in this form: {"thought": "...", "code": "..."}')
    if code.lstrip().startswith(("```", tags[0])):
        code = read_code(code, tags).code
    return CodeReply(str(fields.get("thought", "")), code)


def _find_objects(text: str) -> Iterator[tuple[int, int, dict[str, Any] | None]]:
    """Each outermost object with its span, and None for each end of thinking that voids what came before."""
    position, found = 0, False
    allowance = MAX_PASSES * len(text)  # a false start is read again from its next character, but only so often
    while (match := _START.search(text, position)) and allowance > 0:
        position = match.end()
        if match["think"]:
            end = END_OF_THINKING.search(text, position)
            position = end.end() if end else len(text)
        if match["unthink"] or (match["think"] and not found):
            yield match.start(), position, None
        elif not match["think"]:
            after, missing = _end_of_object(text, match.start())
            allowance -= after - match.start()
            if missing is not None and isinstance(value := decode(text[match.start() : after] + missing), dict):
                yield match.start(), after, value
                position, found = after, True


def _end_of_object(text: str, start: int) -> tuple[int, str | None]:
    """Where it ends, and the last brace if only that was left out; None if it does not close."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += bool(token["open"]) - bool(token["close"])
        if not 0 < depth <= MAX_DEPTH:
            return token.end(), None if depth else ""
        if depth == 1 and token["close"] == "}" and _END_OF_CALL.match(text, token.end()):
            return token.end(), "}"
    return len(text), None


def _python_calls(text: str) -> list[dict[str, Any]]:
    """The calls of a reply that is only `tool(key="value")`, the repr of a `ToolCall`, or a list of either."""
    try:
        source = text.strip().strip("`").removeprefix("python").strip()
        body = parse_expression(source).body
        written: list[Any] = body.elts if isinstance(body, ast.List) else [body]
        calls = []
        for call in written:
            named = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
            if call.args and (named or len(call.args) > 1):
                return []
            arguments = ast.literal_eval(call.args[0]) if call.args else named
            calls.append(named if call.func.id == "ToolCall" else {"name": call.func.id, "arguments": arguments})
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        return []
    return calls


def _functions(value: Any, name_key: str, arguments_key: str) -> list[ChatMessageToolCallFunction]:
    if isinstance(value, list):
        return [function for item in value for function in _functions(item, name_key, arguments_key)]
    if not isinstance(value, dict):
        return []
    for key in dict.fromkeys((name_key, *_NAME_KEYS)):
        if isinstance(name := value.get(key), str):
            given = next((value[key] for key in (arguments_key, *_ARGUMENTS_KEYS) if value.get(key) is not None), None)
            is_object = isinstance(given, str) and given.lstrip().startswith("{")
            return [ChatMessageToolCallFunction(decode(str(given)) if is_object else parse_json_if_needed(given), name)]
        if nested := _functions(name, name_key, arguments_key):
            return nested
    return []
