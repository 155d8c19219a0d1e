"""Tells a block that only works on plain data, and so does the same whenever it is run, from all others."""

from __future__ import annotations

from collections.abc import Iterator
from opcode import opmap
from types import CodeType

from . import Interpreter
from .rewrite import CALLEE, ENDING

_DATA = (str, bytes, int, float, bool, type(None), list, tuple, dict, range)
_FUNCTIONS = """
    abs all any bool chr dict divmod enumerate filter float format int isinstance len list map max min ord pow
    print range repr reversed round sorted str sum tuple zip
"""
_PURE = {*_FUNCTIONS.split(), CALLEE, ENDING}
# A dict's views make sets, and a frame leads to the built-ins.
_ATTRIBUTES = {"keys", "items", "gi_frame", "cr_frame", "ag_frame"}
_NOT_PLAIN = {opmap[name] for name in ("IMPORT_NAME", "LOAD_BUILD_CLASS")}


def is_plain(interpreter: Interpreter) -> bool:
    """Of the latest block, as far as it has come. What a container holds is not looked at."""
    namespace, builtins = interpreter.namespace, interpreter.builtins
    for code in _with_nested(interpreter.block):
        if not _NOT_PLAIN.isdisjoint(code.co_code[::2]) or _makes_a_set(code):
            return False
        for name in code.co_names:
            if name in _ATTRIBUTES or (name in namespace and type(namespace[name]) not in _DATA):
                return False
            is_harmless = name in _PURE or name in interpreter.tools
            if (name in builtins or name.startswith("__")) and not is_harmless:
                return False
    return True


def makes_sets(interpreter: Interpreter) -> bool:
    return any(map(_makes_a_set, _with_nested(interpreter.block)))


def _makes_a_set(code: CodeType) -> bool:
    """Its order may go by addresses."""
    is_named = "set" in code.co_names or "frozenset" in code.co_names
    return is_named or opmap["BUILD_SET"] in code.co_code[::2] or frozenset in map(type, code.co_consts)


def _with_nested(candidates: tuple[object, ...]) -> Iterator[CodeType]:
    for each in candidates:
        if isinstance(each, CodeType):
            yield each
            yield from _with_nested(each.co_consts)
