"""A piece of source, and the names that it takes from around it."""

import ast
import re
import symtable
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

from ferrule_hub._omissions import Unsaveable
from ferrule_hub._source_files import SourceFile, notebook_cells

_POSTPONED = "from __future__ import annotations\n"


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

    def sole_assignment(self, name: str) -> "Snippet | None":
        """The top-level `name = ...`, if no other top-level statement changes what it names."""
        file = self._file_that_sets(name)
        match statements := file.changes.get(name, []):
            case [ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(target=ast.Name(), value=value)]:
                if value and statements[0] in file.tree.body and name not in self.local_names:
                    return Snippet(f"{name} = {ast.unparse(value)}", file, self.scope)
        return None

    def sources_of(self, name: str) -> set[str]:
        """The names and attributes that a global is computed from, directly or through other globals."""
        found: set[str] = set()
        waiting = [] if name in self.local_names else [name]
        while waiting:
            file = self._file_that_sets(each := waiting.pop())
            for statement in file.changes.get(each, ()):
                words = {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(statement)}
                waiting += words - found
                found |= words
        return found - {name}

    def only_annotates(self, name: str) -> bool:
        """Whether the name is never evaluated, so that it need not exist."""
        now, later = _free_names(_POSTPONED * self.file.postpones_annotations + self.text)
        return name not in now + later

    @cached_property
    def _cells(self) -> list[SourceFile]:
        return notebook_cells(self.scope)

    def _file_that_sets(self, name: str) -> SourceFile:
        return next((cell for cell in self._cells if name in cell.changes), self.file)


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
