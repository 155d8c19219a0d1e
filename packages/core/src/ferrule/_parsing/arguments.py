"""Decodes the arguments of tool calls."""

import ast
from typing import Any

from ferrule._parsing.code import parse_quietly
from ferrule.events import ToolCall
from ferrule.messages import ChatMessageToolCall, parse_json_if_needed

_JSON_NAMES = {"true": True, "false": False, "null": None}


def decode(source: str) -> Any:
    """JSON or a Python literal, or a mix of the two. Text that is neither comes back as it is."""
    if (value := parse_json_if_needed(source)) is not source:
        return value
    try:
        return ast.literal_eval(parse_expression(source.strip()))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return source


def parse_expression(source: str) -> Any:
    """Its tree, in which JSON's `true`, `false` and `null` are constants."""
    return _JsonNames().visit(parse_quietly(source, "eval"))


class _JsonNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_NAMES[node.id]) if node.id in _JSON_NAMES else node


def with_unique_ids(requested: list[ChatMessageToolCall], position: int) -> list[ToolCall]:
    """The calls with their arguments decoded. Some servers give no ids, or the same one twice."""
    calls: dict[str, ToolCall] = {}
    for number, call in enumerate(requested, 1):
        call_id = call.id or f"call_{position}_{number}"
        while call_id in calls:
            call_id += f"_{number}"
        arguments = call.function.arguments
        if isinstance(arguments, str) and arguments.lstrip().startswith(("{", '"')):
            arguments = decode(arguments)
        calls[call_id] = ToolCall(call.function.name, {} if arguments in (None, "") else arguments, call_id)
    return list(calls.values())
