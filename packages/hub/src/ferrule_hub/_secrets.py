"""Keeps keys out of what is saved. In a setting a key is left out; in code or prose it stops the save."""

import ast
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.utils import is_secret_name, redact
from ferrule_hub._omissions import Omission

MAX_DEPTH = 32
KEYS_ARE_NOT_SAVED = "keys are never saved"

_QUERY_PARAMETER = re.compile(r"[?&]([\w-]{1,50})=([\w.~%+-]{8,})")
_LOOKUP_KEY = re.compile(r"(?i)(?!.*(api|access|secret|private|auth|licen|passw))(.*[-_])?key")
_SURELY_A_KEY = re.compile(
    r"(?i)(.*[-_])?(api[-_]?key|passw(or)?d|secret|(secret|access|private)[-_]key|authorization)"
)
_PLACEHOLDER = re.compile(r"[A-Z_]*|(?i:none|dummy|ollama|str(ing)?|(bearer|basic|token) ?)|<.*>|.*[:{].*|[.*x]+")
_SHORTEST_KEY = 8


def is_credential(name: object, value: Any, known_keys: Iterable[str]) -> bool:
    """Whether this named value is to be kept private. `sort_key="price"` and the schema of a password are not."""
    if isinstance(value, str) and holds_key(value, known_keys):
        return True
    if not (is_secret_name(name) or name == "auth") or not isinstance(value, str | bytes | list | tuple | Mapping):
        return False
    if isinstance(value, Mapping) and ("type" in value or "anyOf" in value) and "private_key" not in value:
        return False
    is_word = isinstance(value, str) and re.fullmatch(r"[a-z_]{1,15}", value)
    return bool(value) and not (is_word and _LOOKUP_KEY.fullmatch(str(name)))


def holds_key(text: str, known_keys: Iterable[str]) -> bool:
    """Whether it holds a key of a well-known shape, one in an address, or one of `known_keys`."""
    if redact(text) != text:
        return True
    if any(_names_a_key(name, value) for name, value in _QUERY_PARAMETER.findall(text)):
        return True
    return any(key in text for key in known_keys)


def keys_among(variables: Mapping[str, Any]) -> list[str]:
    """The values of the variables that are named and shaped like keys."""
    texts = ((name, value.strip()) for name, value in variables.items() if isinstance(value, str))
    return [text for name, text in texts if _names_a_key(name, text) and text[0] != "/"]


def refuse_keys_in_text(text: str, where: str) -> None:
    if holds_key(text, keys_among(os.environ)):
        raise ConfigurationError(f"Nothing was saved, because {where} seems to hold a key: take it out.")


def refuse_keys_in_code(code: str, where: str, known_keys: Iterable[str]) -> None:
    advice = "read it from os.environ instead, or rename it if it is not one"
    if name := next((name for name, text in _named_literals(ast.parse(code)) if _is_written_key(name, text)), None):
        raise ConfigurationError(f"Nothing was saved, because {name} in {where} seems to be a key: {advice}.")
    if holds_key(code, known_keys):
        raise ConfigurationError(f"Nothing was saved, because {where} seems to hold a key: read it from os.environ.")


def public_json(settings: Mapping[Any, Any], where: str, omissions: list[Omission]) -> dict[str, Any]:
    """Nested settings as JSON values. What is left out is added to `omissions`."""
    known_keys = keys_among(os.environ)

    def kept(entries: Any, path: str, depth: int) -> Iterator[tuple[Any, Any]]:
        for name, value in entries:
            place, value = f"{path}.{name}", os.fspath(value) if isinstance(value, os.PathLike) else value
            if is_credential(name, value, known_keys):
                omissions.append(Omission(what=place, why=KEYS_ARE_NOT_SAVED))
            elif depth >= MAX_DEPTH:
                raise ConfigurationError(f"{where} is nested more than {MAX_DEPTH} deep, or holds itself: flatten it.")
            elif isinstance(value, Mapping):
                yield name, {str(key): item for key, item in kept(value.items(), place, depth + 1)}
            elif isinstance(value, list | tuple | set | frozenset):
                items = value if isinstance(value, list | tuple) else sorted(value, key=str)
                yield name, [item for _, item in kept(enumerate(items), place, depth + 1)]
            elif isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
                yield name, value
            else:
                omissions.append(Omission(what=place, why=f"JSON cannot hold this {type(value).__name__}"))

    return dict(kept(settings.items(), where, 0))


def _is_written_key(name: str, text: str) -> bool:
    """Under some names even a short word is a key."""
    is_sure = _SURELY_A_KEY.fullmatch(name) and len(text.split()) == 1 and not _PLACEHOLDER.fullmatch(text)
    return bool(is_sure) or _names_a_key(name, text)


def _names_a_key(name: str, text: str) -> bool:
    """Stricter than `is_credential`, since code is full of `token = "word"` and `KEY = "NAME_OF_A_VARIABLE"`."""
    if not is_secret_name(name) or len(text) < _SHORTEST_KEY or re.fullmatch(r"[A-Z_]+|[a-z_]{,15}|<.*>", text):
        return False
    if _LOOKUP_KEY.fullmatch(name) and (len(text) < 12 or not re.search(r"\d", text)):
        return False
    text = text.removeprefix("Bearer ").removeprefix("Basic ")
    return len(text.split()) == 1 and not text.startswith(("http://", "https://")) and not text.endswith(" ")


def _named_literals(tree: ast.AST) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        for label, value in _labelled_values(node):
            name = next(filter(None, (getattr(label, field, None) for field in ("id", "attr", "arg"))), None)
            name = name or _literal(label.slice if isinstance(label, ast.Subscript) else label)
            if name and (text := _literal(value)):
                yield name, text


def _labelled_values(node: ast.AST) -> list[tuple[Any, Any]]:
    match node:
        case ast.Assign(targets=targets, value=value):
            return [(target, value) for target in targets]
        case ast.AnnAssign() | ast.keyword():
            return [(getattr(node, "target", node), node.value)]
        case ast.Dict(keys=keys, values=values):
            return list(zip(keys, values, strict=True))
        case ast.arguments():
            positional = zip(reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False)
            return [*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True)]
        case ast.Call(func=ast.Attribute(attr="get" | "getenv" | "setdefault"), args=[name, default]):
            return [(name, default)]
    return []


def _literal(node: object) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
