"""The parsed source of modules and of notebooks' cells."""

import ast
import linecache
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_read: dict[str, tuple[list[str], "SourceFile | None"]] = {}


class SourceFile:
    """A module or a notebook's cell."""

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.tree = ast.parse(text)
        self.postpones_annotations = any(
            isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in self.tree.body
        )

    @cached_property
    def imports(self) -> dict[str, tuple[str, str | None]]:
        """For each name that an absolute import binds anywhere in the file, the module and the name within it."""
        bound: dict[str, tuple[str, str | None]] = {}
        for node in reversed(list(ast.walk(self.tree))):  # so that the outermost wins
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                bound |= {each.asname or each.name: (node.module, each.name) for each in node.names}
            elif isinstance(node, ast.Import):
                modules = ((each.asname, each.name if each.asname else each.name.split(".")[0]) for each in node.names)
                bound |= {alias or module: (module, None) for alias, module in modules}
        return bound

    @cached_property
    def classes(self) -> dict[str, list[ast.ClassDef]]:
        """By qualified name."""
        found: dict[str, list[ast.ClassDef]] = {}
        for name, node in _classes(self.tree):
            found.setdefault(name, []).append(node)
        return found

    @cached_property
    def functions(self) -> dict[tuple[str, int], list[FunctionNode]]:
        """By name and first line, as a code object gives them."""
        found: dict[tuple[str, int], list[FunctionNode]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, FunctionNode):
                first_line = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
                found.setdefault((getattr(node, "name", "<lambda>"), first_line), []).append(node)
        return found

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
    def changes(self) -> dict[str, list[ast.AST]]:
        """For each global, the statements outside functions and classes that set it or call one of its methods."""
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


def read_source(filename: str, namespace: dict[str, Any]) -> SourceFile | None:
    lines = linecache.getlines(filename, namespace)
    if not lines:
        return None
    # A file is asked for once for each of its definitions, and `linecache` gives the same list until it reads again.
    if (known := _read.get(filename)) is None or known[0] is not lines:
        known = _read[filename] = lines, _parse("".join(lines))
    return known[1]


def notebook_cells(namespace: Mapping[str, Any]) -> list[SourceFile]:
    """The cells that IPython has run in this namespace, the latest first; none for a module."""
    history = namespace.get("In") if "get_ipython" in namespace else None
    return [cell for text in reversed(history) if (cell := _parse(text))] if isinstance(history, list) else []


@lru_cache(maxsize=256)
def _parse(text: str) -> SourceFile | None:
    try:
        return SourceFile(text)
    except SyntaxError:
        return None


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
