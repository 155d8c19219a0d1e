"""Finds the source of a function or class, and the variables that it can see."""

import ast
import inspect
import sys
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any, get_args

import ferrule
from ferrule.tools import FunctionTool
from ferrule_hub._omissions import Unsaveable
from ferrule_hub._snippets import Snippet
from ferrule_hub._source_files import FunctionNode, SourceFile, notebook_cells, read_source


def function_source(value: Any) -> Snippet:
    """The options of `@tool(...)` are left out: they may name what is gone, and the tool knows their values."""
    function = inspect.unwrap(value)
    if not isinstance(function, FunctionType) or inspect.ismethod(value):
        kind = "bound method" if inspect.ismethod(value) else type(function).__name__
        raise Unsaveable(f"a {kind} has no source of its own: use a plain function or a subclass of Tool")
    code = function.__code__
    file = read_source(code.co_filename, function.__globals__)
    found = _nodes_of(function, file) if file else []
    if file is None or len(found) != 1:
        raise _no_source(code.co_name)
    local = _locals_of(function, found[0])
    scope = ChainMap(local, function.__globals__)
    if not isinstance(node := found[0], ast.FunctionDef | ast.AsyncFunctionDef):
        return Snippet(ast.unparse(node), file, scope, frozenset(local))
    marks = {each: mark for each in node.decorator_list if (mark := _tool_mark(each, scope))}
    others, in_scope = len(node.decorator_list) - len(marks), scope.get(node.name, value)
    is_same = inspect.unwrap(in_scope.function if isinstance(in_scope, FunctionTool) else in_scope) is function
    if _wrappers(value) > others or (others and not is_same and "<locals>" not in code.co_qualname):
        raise Unsaveable(f"{node.name} is wrapped: apply the wrapper with @, and have it use functools.wraps")
    text = file.text_of(node, [marks.get(each, each) for each in node.decorator_list])
    return Snippet(text, file, scope, frozenset(local), is_tool=bool(marks))


def class_source(kind: type) -> Snippet:
    members = (getattr(each, "fget", None) or getattr(each, "__func__", each) for each in vars(kind).values())
    functions = (inspect.unwrap(each) for each in members if isinstance(each, FunctionType))
    methods = [each for each in functions if _is_written_in(each, kind)]
    namespace = methods[0].__globals__ if methods else getattr(sys.modules.get(kind.__module__), "__dict__", {})
    filename = methods[0].__code__.co_filename if methods else namespace.get("__file__") or ""
    for file in filter(None, [read_source(filename, namespace), *([] if methods else notebook_cells(namespace))]):
        found = file.classes.get(kind.__qualname__, [])
        if methods:
            found = [node for node in found if set(_nodes_of(methods[0], file)) & set(ast.walk(node))]
        if len(found) == 1:
            hints = [*kind.__bases__, *vars(kind).get("__annotations__", {}).values()]
            local = _classes_in(hints) if "<locals>" in kind.__qualname__ else {}
            for method in methods:
                local |= _locals_of(method, next(iter(_nodes_of(method, file)), None))
            text = file.text_of(found[0], found[0].decorator_list)
            return Snippet(text, file, ChainMap(local, namespace), frozenset(local))
    raise _no_source(kind.__name__)


def _no_source(name: str) -> Unsaveable:
    return Unsaveable(f"the source of {name} cannot be found: define it once, in a file or a notebook")


def _is_written_in(function: Any, kind: type) -> bool:
    """Dataclasses and the like add methods that have no source."""
    return isinstance(function, FunctionType) and function.__code__.co_qualname.startswith(f"{kind.__qualname__}.")


def _nodes_of(function: FunctionType, file: SourceFile) -> list[FunctionNode]:
    return file.functions.get((function.__code__.co_name, function.__code__.co_firstlineno), [])


def _locals_of(function: FunctionType, node: FunctionNode | None) -> dict[str, Any]:
    """What is left of an enclosing function's variables: in the closure, the annotations and the defaults."""
    if "<locals>" not in function.__code__.co_qualname:
        return {}
    local = _classes_in(list(function.__annotations__.values()))
    if node:
        written = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
        values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        local |= {each.id: value for each, value in zip(written, values, strict=False) if isinstance(each, ast.Name)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            local[name] = cell.cell_contents
    return local


def _classes_in(hints: list[Any]) -> dict[str, Any]:
    found = {hint.__name__: hint for hint in hints if isinstance(hint, type) and "<locals>" in hint.__qualname__}
    for hint in hints:
        found |= _classes_in(list(get_args(hint)))
    return found


def _tool_mark(decorator: ast.expr, scope: Mapping[str, Any]) -> ast.expr | None:
    """The decorator without its arguments, if it is `tool`."""
    match mark := decorator.func if isinstance(decorator, ast.Call) else decorator:
        case ast.Name(id=name) if scope.get(name, ferrule.tool if name == "tool" else None) is ferrule.tool:
            return mark
        case ast.Attribute(value=ast.Name(id=module), attr="tool"):
            return mark if getattr(scope.get(module, ferrule), "tool", None) is ferrule.tool else None
    return None


def _wrappers(function: Any) -> int:
    return 1 + _wrappers(function.__wrapped__) if hasattr(function, "__wrapped__") else 0
