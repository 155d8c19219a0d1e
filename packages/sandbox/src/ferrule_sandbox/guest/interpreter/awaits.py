"""Rewrites what a block awaits, so that a call of a tool there starts when it is awaited, and others can overlap it.

await gather(f(1), x)   becomes about   await gather(awaitable(deferred(f)(1)), awaitable(x))
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from copy import deepcopy
from typing import Any

TOOLS = "__ferrule_tools__"

_TAKE_ONE = ("create_task", "ensure_future", "run", "run_until_complete", "shield", "wait_for")
_TAKE_MANY = {"as_completed": "awaitables", "wait": "tasks"}


def gather_early(tree: ast.Module, tools: Collection[str]) -> None:
    """A list of calls that the next statement gathers is gathered where it is made, and so still holds their values."""
    suites = (getattr(node, field, None) for node in list(ast.walk(tree)) for field in ("body", "orelse"))
    for suite in (each for each in suites if isinstance(each, list)):
        for first, second in zip(suite, suite[1:]):
            if isinstance(first, ast.Assign) and _lists_calls(first.value, tools):
                awaited: Any = getattr(second, "value", None)
                if isinstance(awaited, ast.Await) and _gathers(awaited.value, ast.unparse(first.targets[0])):
                    early: Any = deepcopy(awaited)
                    early.value.args[0].value = first.value
                    first.value = early


def _lists_calls(node: ast.expr, tools: Collection[str]) -> bool:
    elements = [node.elt] if isinstance(node, ast.ListComp) else node.elts if isinstance(node, ast.List) else []
    return bool(elements) and all(isinstance(each, ast.Call) and ast.unparse(each.func) in tools for each in elements)


def _gathers(node: ast.expr, name: str) -> bool:
    options = ("", ", return_exceptions=True", ", return_exceptions=False")
    return ast.unparse(node) in [f"asyncio.gather(*{name}{each})" for each in options]


def rewrite_awaits(tree: ast.Module, source: str) -> None:
    if "await" in source or "asyncio" in source or "gather" in source:
        ast.fix_missing_locations(_Awaits().visit(tree))


class _Awaits(ast.NodeTransformer):
    def visit_Await(self, node: ast.Await) -> ast.AST:
        self.generic_visit(node)
        node.value = _one(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if not node.args or name not in ("gather", *_TAKE_ONE, *_TAKE_MANY):
            return node
        if _is_a_dotted_name(node.func):  # torch has a `gather` too
            choice = ast.IfExp(_helper("is_asyncio", deepcopy(node.func)), _with_awaitables(name, deepcopy(node)), node)
            return ast.copy_location(choice, node)
        return _with_awaitables(name, node) if ast.unparse(node.func).startswith("asyncio.") else node


def _with_awaitables(name: str, call: ast.Call) -> ast.Call:
    if name == "gather":
        call.args = [_one(each) for each in call.args]
    elif not isinstance(first := call.args[0], ast.Starred):
        call.args[0] = _many(first, _TAKE_MANY[name]) if name in _TAKE_MANY else _one(first)
    return call


def _one(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Starred):
        node.value = _many(node.value, "awaitables")
        return node
    return _helper("awaitable", _deferred(node))


def _many(node: ast.expr, helper: str) -> ast.expr:
    _defer_elements(node)
    return _helper(helper, node)


def _defer_elements(node: ast.expr) -> None:
    if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
        node.elts = [_deferred(each) for each in node.elts]
    elif isinstance(node, (ast.ListComp, ast.SetComp, ast.GeneratorExp)):
        node.elt = _deferred(node.elt)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        _defer_elements(node.left)
        _defer_elements(node.right)


def _deferred(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Call):
        node.func = _helper("deferred", node.func)
    elif isinstance(node, ast.IfExp):
        node.body, node.orelse = _deferred(node.body), _deferred(node.orelse)
    elif isinstance(node, ast.Starred):
        _defer_elements(node.value)
    return node


def _helper(name: str, argument: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(TOOLS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, [argument], []), argument)


def _is_a_dotted_name(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_a_dotted_name(node.value))
