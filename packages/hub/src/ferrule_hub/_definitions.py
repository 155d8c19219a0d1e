"""Finds the source of a function or class, and the names that it takes from around it."""

import ast
import inspect
import linecache
import re
import symtable
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import FunctionType, ModuleType
from typing import Any, get_args

import ferrule
from ferrule.tools import FunctionTool
from ferrule_hub._omissions import Unsaveable

_POSTPONED = "from __future__ import annotations\n"


class SourceFile:
    """A module or a notebook's cell."""

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.tree = ast.parse(text)
        self.postpones_annotations = any(
            isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in self.tree.body
        )

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @cached_property
    def imports(self) -> dict[str, tuple[str, str | None]]:
        """For each name that an absolute import binds anywhere in the file, the module and the name within it."""
        bound: dict[str, tuple[str, str | None]] = {}
        for node in reversed(self.nodes):  # so that the outermost wins
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                bound |= {each.asname or each.name: (node.module, each.name) for each in node.names}
            elif isinstance(node, ast.Import):
                modules = ((each.asname, each.name if each.asname else each.name.split(".")[0]) for each in node.names)
                bound |= {alias or module: (module, None) for alias, module in modules}
        return bound

    def sole_assignment(self, name: str) -> ast.expr | None:
        """The value of the top-level `name = ...`, if no other top-level statement changes what it names."""
        match self._changes.get(name):
            case [
                ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(target=ast.Name(), value=value)
            ] as only:
                return value if only[0] in self.tree.body else None
        return None

    def sources_of(self, name: str) -> set[str]:
        """The names and attributes that a global is computed from, directly or through other globals."""
        found: set[str] = set()
        waiting = [name]
        while waiting:
            for statement in self._changes.get(waiting.pop(), ()):
                words = {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(statement)}
                waiting += words - found
                found |= words
        return found | {self.imports[each][1] or "" for each in found & self.imports.keys()}

    def text_of(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, decorators: list[ast.expr]) -> str:
        """A definition moved to the left margin. Lines within a string are part of its value, so they stay."""
        docstrings = {each.value for each in ast.walk(node) if isinstance(each, ast.Expr)}
        strings = (each for each in ast.walk(node) if isinstance(each, ast.Constant | ast.JoinedStr))
        fixed = {n for each in strings if each not in docstrings for n in range(each.lineno, each.end_lineno or 0)}
        margin = self.lines[node.lineno - 1][: node.col_offset]
        numbers = range(node.lineno - 1, node.end_lineno or 0)
        body = [self.lines[n] if n in fixed else self.lines[n].removeprefix(margin) for n in numbers]
        return "\n".join([*(f"@{ast.unparse(each)}" for each in decorators), *body])

    @cached_property
    def _changes(self) -> dict[str, list[ast.AST]]:
        changes: dict[str, list[ast.AST]] = {}
        for node in _run_on_import(self.tree):
            targets: list[ast.AST] = getattr(node, "targets", None) or [getattr(node, "target", node)]
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                targets = [node.value.func] if isinstance(node.value.func, ast.Attribute) else []
            for target in targets if isinstance(node, ast.stmt) else ():
                while isinstance(target, ast.Attribute | ast.Subscript):
                    target = target.value
                if isinstance(target, ast.Name):
                    changes.setdefault(target.id, []).append(node)
        return changes


@dataclass
class Snippet:
    """A piece of a file, and the values of the names around it. `local_names` belong to an enclosing function."""

    text: str
    file: SourceFile
    scope: Mapping[str, Any]
    local_names: frozenset[str] = frozenset()
    is_tool: bool = False

    def free_names(self) -> tuple[list[str], list[str]]:
        """The outside names that running the text needs at once, and those that its functions need when called."""
        now, later = _free_names(self.text)
        quoted = (name for name in _quoted_in_annotations(self.text) if name in self.scope)
        return now + [name for name in quoted if _is_type(self.scope[name])], later

    def only_annotates(self, name: str) -> bool:
        """Whether the name is never evaluated, so that it need not exist."""
        now, later = _free_names(_POSTPONED * self.file.postpones_annotations + self.text)
        return name not in now + later


def function_source(value: Any) -> Snippet:
    """The options of `@tool(...)` are left out: they may name what is gone, and the tool knows their values."""
    function = inspect.unwrap(value)
    if not isinstance(function, FunctionType) or inspect.ismethod(value):
        kind = "bound method" if inspect.ismethod(value) else type(function).__name__
        raise Unsaveable(f"a {kind} has no source of its own: use a plain function or a subclass of Tool")
    code = function.__code__
    file = _read(code.co_filename, function.__globals__)
    found = [node for node in (file.nodes if file else ()) if _defines(node, function)]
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
    for filename in [methods[0].__code__.co_filename] if methods else _files_of(namespace):
        if not (file := _read(filename, namespace)):
            continue
        found = [node for name, node in _classes(file.tree) if name == kind.__qualname__]
        if methods:
            found = [node for node in found if any(_defines(each, methods[0]) for each in ast.walk(node))]
        if len(found) == 1:
            hints = [*kind.__bases__, *vars(kind).get("__annotations__", {}).values()]
            local = _classes_in(hints) if "<locals>" in kind.__qualname__ else {}
            for method in methods:
                local |= _locals_of(method, next((n for n in ast.walk(found[0]) if _defines(n, method)), found[0]))
            text = file.text_of(found[0], found[0].decorator_list)
            return Snippet(text, file, ChainMap(local, namespace), frozenset(local))
    raise _no_source(kind.__name__)


def _no_source(name: str) -> Unsaveable:
    return Unsaveable(f"the source of {name} cannot be found: define it once, in a file or a notebook")


def _read(filename: str, namespace: dict[str, Any]) -> SourceFile | None:
    text = "".join(linecache.getlines(filename, namespace))
    return _parse(text) if text else None


@lru_cache(maxsize=32)
def _parse(text: str) -> SourceFile | None:
    try:
        return SourceFile(text)
    except SyntaxError:
        return None


def _files_of(namespace: Mapping[str, Any]) -> list[str]:
    """A notebook has no file, but IPython keeps its cells in `linecache`."""
    if namespace.get("__file__"):
        return [namespace["__file__"]]
    return [name for name in reversed(linecache.cache) if "ipykernel_" in name or "<ipython-input" in name]


def _is_written_in(function: Any, kind: type) -> bool:
    """Dataclasses and the like add methods that have no source."""
    return isinstance(function, FunctionType) and function.__code__.co_qualname.startswith(f"{kind.__qualname__}.")


def _defines(node: ast.AST, function: FunctionType) -> bool:
    code = function.__code__
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
    return (node.name, first_line) == (code.co_name, code.co_firstlineno)


def _classes(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, ast.ClassDef]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield prefix + child.name, child
            yield from _classes(child, f"{prefix}{child.name}.")
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _classes(child, f"{prefix}{child.name}.<locals>.")
        elif not isinstance(child, ast.expr):
            yield from _classes(child, prefix)


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            yield child
            yield from _run_on_import(child)


def _locals_of(function: FunctionType, node: ast.AST) -> dict[str, Any]:
    """What is left of an enclosing function's variables: in the closure, the annotations and the defaults."""
    if "<locals>" not in function.__code__.co_qualname:
        return {}
    local = _classes_in(list(function.__annotations__.values()))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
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


def _is_type(value: Any) -> bool:
    return isinstance(value, type | ModuleType) or type(value).__module__ in ("typing", "types")


def _quoted_in_annotations(text: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        for part in ast.walk(annotation) if annotation else ():
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                yield from re.findall(r"\w+", part.value)


def _free_names(text: str) -> tuple[list[str], list[str]]:
    now: dict[str, None] = {}
    later: dict[str, None] = {}

    def visit(table: symtable.SymbolTable, names: dict[str, None]) -> None:
        for symbol in table.get_symbols():
            is_used = symbol.is_referenced() or (symbol.is_declared_global() and table is not top)
            if is_used and (table is top or symbol.is_global()):
                names[symbol.get_name()] = None
        for child in table.get_children():
            is_comprehension = ".0" in child.get_identifiers()
            visit(child, later if isinstance(child, symtable.Function) and not is_comprehension else names)

    try:
        visit(top := symtable.symtable(text, "<tool>", "exec"), now)
    except SyntaxError as error:
        raise Unsaveable(f"its code does not stand alone ({error.msg}): keep its state in a subclass of Tool") from None
    # In a class, `limit = limit` reads the outer name, though the compiler lists it as the class's own.
    for kind in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ClassDef)):
        for statement in (each for each in kind.body if isinstance(each, ast.Assign)):
            read = {node.id for node in ast.walk(statement.value) if isinstance(node, ast.Name)}
            now |= {each.id: None for each in statement.targets if isinstance(each, ast.Name) and each.id in read}
    return list(now), list(later)
