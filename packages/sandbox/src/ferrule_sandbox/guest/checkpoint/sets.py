"""Finds sets that would come back from a pickle in another order, which code may have paired with a list."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cache
from operator import is_not
from typing import Any

from ..marks import sets_in

_BY_ADDRESS: Any = object.__hash__
_BLIND_FUNCTIONS = ("len", "sorted", "min", "max", "bool")
_BLIND_METHODS = ("add", "update", "discard", "remove", "clear", "issubset", "issuperset", "isdisjoint")


def holders_of_reordered_sets(variables: dict[str, Any], blocks: Iterable[str]) -> list[str]:
    """Not those that the code has only filled and searched, since nothing can depend on their order."""
    uses = [_uses(block) for block in blocks]
    blind = {name for names, _ in uses for name in names}.difference(*(others for _, others in uses))
    return [name for name, value in variables.items() if name not in blind and any(map(_is_reordered, sets_in(value)))]


def _is_reordered(members: Any) -> bool:
    goes_by_address = any(kind.__hash__ is _BY_ADDRESS for kind in set(map(type, members)))
    return len(members) > 1 and (goes_by_address or any(map(is_not, members, set(list(members)))))  # noqa: C414


@cache
def _uses(source: str) -> tuple[set[str], set[str]]:
    """The names that a block reads in a way that cannot see an order, and those that it reads in any other."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return set(), set()
    blind = {_root(each) for node in nodes for each in _blindly_used(node)}
    names = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    return {node.id for node in names if node in blind}, {node.id for node in names if node not in blind}


def _blindly_used(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _BLIND_METHODS:
        return [node.func]
    is_blind = isinstance(node, ast.Call) and getattr(node.func, "id", None) in _BLIND_FUNCTIONS and not node.keywords
    return node.args if isinstance(node, ast.Call) and is_blind else []


def _root(node: ast.expr) -> ast.expr:
    return _root(node.value) if isinstance(node, (ast.Attribute, ast.Subscript)) else node
