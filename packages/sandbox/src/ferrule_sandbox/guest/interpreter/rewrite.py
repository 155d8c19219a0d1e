"""Compiles a block, with what plain Python lacks: an ending that cannot be caught, and tools that last and overlap."""

from __future__ import annotations

import ast
from collections.abc import Collection
from types import CodeType
from typing import Any

from .awaits import gather_early, rewrite_awaits

ENDING = "__ferrule_ending__"
CALLEE = "__ferrule_callee__"


def compile_block(source: str, filename: str, tools: Collection[str]) -> tuple[CodeType | None, CodeType | None]:
    """The block's statements and its final expression; either may be missing."""
    tree = ast.parse(source, filename)
    if "asyncio.gather" in source:
        gather_early(tree, tools)
    if "try" in source or "with" in source or any(name in source for name in tools):
        _rewrite(tree, tools)
    rewrite_awaits(tree, source)
    flags, last = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, tree.body[-1] if tree.body else None
    expression = None
    if isinstance(last, ast.Expr):
        tree.body.pop()
        expression = compile(ast.Expression(last.value), filename, "eval", flags, dont_inherit=True)
    return compile(tree, filename, "exec", flags, dont_inherit=True) if tree.body else None, expression


def _rewrite(tree: ast.Module, tools: Collection[str]) -> None:
    """Guards go only where an exception can be swallowed, so code that raises nothing runs at full speed."""
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Call):
            if isinstance(node.func, ast.Name) and node.func.id in tools:
                place = _place(node.func)
                arguments: list[ast.expr] = [ast.Constant(node.func.id, **place), node.func]
                node.func = ast.Call(ast.Name(CALLEE, ast.Load(), **place), arguments, [], **place)
        elif isinstance(node, (ast.stmt, ast.Module, ast.ExceptHandler)) or type(node).__name__ == "match_case":
            _guard_suites(node)


def _guard_suites(node: ast.AST) -> None:
    for field in ("body", "orelse", "finalbody"):
        suite = getattr(node, field, None)
        if not suite:
            continue
        guarded = [_guard(suite[0])] if isinstance(node, ast.ExceptHandler) else []
        if field == "finalbody" and any(_jumps(statement) for statement in suite):
            guarded.append(_guard(suite[0]))
        for statement in suite:
            guarded.append(statement)
            if isinstance(statement, (ast.With, ast.AsyncWith)):
                guarded.append(_guard(statement))
        setattr(node, field, guarded)


def _jumps(statement: ast.stmt) -> bool:
    return any(isinstance(node, (ast.Return, ast.Break, ast.Continue)) for node in ast.walk(statement))


def _guard(near: ast.stmt) -> ast.stmt:
    """`if ENDING: ENDING[0]()`"""
    place = _place(near)
    ending = ast.Name(ENDING, ast.Load(), **place)
    call = ast.Call(ast.Subscript(ending, ast.Constant(0, **place), ast.Load(), **place), [], [], **place)
    return ast.If(ending, [ast.Expr(call, **place)], [], **place)


def _place(node: ast.stmt | ast.expr) -> dict[str, Any]:
    line, column = node.lineno, node.col_offset
    return {"lineno": line, "col_offset": column, "end_lineno": line, "end_col_offset": column}
