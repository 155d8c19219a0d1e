"""Reads a YAML or JSON file into a bounded tree of untyped values that know their lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from ferrule.errors import ConfigurationError
from ferrule.utils import printable
from ferrule_config._places import Place

MAX_BYTES = 256_000
MAX_DEPTH = 32
MAX_VALUES = 20_000
MAX_CHARACTERS = 2_000_000

_STRING_TAG = "tag:yaml.org,2002:str"
_READ_OTHERWISE_BY_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


@dataclass(frozen=True)
class Node:
    """A value, placed at its key if it has one. The measures count what its aliases stand for.

    A `bare` value had no quotes, so it may be a number, a truth value or null.
    """

    value: str | list[Node] | dict[str, Node]
    place: Place
    bare: bool = False
    depth: int = 0
    values: int = 1
    characters: int = 0


def read_document(path: Path) -> Node:
    text = _as_yaml(_read_text(path), path)
    try:
        documents = list(_Composer(text, path).documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, path) from None  # its own message quotes the line, which may hold a key
    except yaml.reader.ReaderError as error:
        place = Place(path, text.count("\n", 0, error.position) + 1)
        raise place.error(f"Remove the control character {text[error.position]!r}.") from None
    if not documents:
        raise Place(path, 1).error("The file has no settings. Begin with one such as `model: local`.")
    if len(documents) > 1:
        raise documents[1].place.error("A second document starts here: keep one to a file.")
    return documents[0]


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(printable(f"The config file {path} cannot be read: {error.strerror}.")) from error
    if len(content) > MAX_BYTES:
        raise ConfigurationError(printable(f"The config file {path} is larger than the limit of {MAX_BYTES:,} bytes."))
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        place = Place(path, content.count(b"\n", 0, error.start) + 1)
        raise place.error("This is not UTF-8 or UTF-16 text: save the file as UTF-8.") from None
    return re.sub(r"\r\r?\n|\r", "\n", text)


def _as_yaml(text: str, path: Path) -> str:
    """JSON is YAML but for its tabs and a few characters. One parser for both gives both the same errors."""
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        if path.suffix.lower() == ".json":
            fix = "Check its quotes and commas. JSON has no comments, and no comma after a last item."
            raise Place(path, error.lineno).error(f"This is not valid JSON: {error.msg}. {fix}") from None
        return text
    except RecursionError:
        raise _too_deep(Place(path, 1)) from None
    return _READ_OTHERWISE_BY_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\t", " "))


def _syntax_error(error: yaml.MarkedYAMLError, text: str, path: Path) -> ConfigurationError:
    problem, context = error.problem or "", error.context or ""
    unclosed = "<stream end>" in problem or "end of stream" in problem or "simple key" in context
    mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
    index = mark.line if mark else 0
    previous, line, *_ = ["", *text.split("\n"), ""][index:]
    if "\t" in line:
        fix = "Use spaces, not tabs."
    elif "\xa0" in previous + line:
        fix = "Replace the no-break spaces here or in the line above with plain ones."
    elif "${" in line and "flow" in context:
        fix = 'Inside brackets or braces, put a variable in quotes: "${NAME}".'
    elif "escape" in problem:
        fix = "Put text with backslashes in single quotes."
    else:
        fix = "Check the indentation, and put text that holds `: ` or starts with a symbol in quotes."
    return Place(path, index + 1).error(f"This is not valid YAML: {problem}. {fix}")


def _too_deep(place: Place) -> ConfigurationError:
    return place.error(f"The settings are nested deeper than the limit of {MAX_DEPTH} levels.")


def _parse(text: str) -> Iterator[yaml.Event]:
    loader: Any = yaml.SafeLoader(text)
    try:
        yield from iter(loader.get_event, None)
    except (ValueError, OverflowError):  # the parser does not check the number in an escape
        raise yaml.MarkedYAMLError(problem="an escape is out of range", problem_mark=loader.get_mark()) from None


class _Composer:
    """Builds nodes from the parser's events, so that no tag ever constructs an object and no alias is copied."""

    def __init__(self, text: str, path: Path) -> None:
        self._events = _parse(text)
        self._path = path
        self._anchors: dict[str, Node] = {}

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 1)).value != "":
                yield node

    def _node(self, event: yaml.NodeEvent, level: int) -> Node:
        place = Place(self._path, event.start_mark.line + 1 if event.start_mark else 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise place.error(f"The alias *{event.anchor} has no finished &{event.anchor} above it.")
            return self._anchors[event.anchor]
        if (tag := getattr(event, "tag", None)) not in (None, _STRING_TAG):
            raise place.error(f"The YAML tag {tag!r} is not allowed: write a plain value.")
        if level > MAX_DEPTH:
            raise _too_deep(place)
        if isinstance(event, yaml.ScalarEvent):
            # The parser leaves the two halves of a pair of \u escapes apart.
            text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            node = Node(text, place, bare=not event.style and not tag, characters=len(text))
        else:
            node = self._collection(place, level, isinstance(event, yaml.MappingStartEvent))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, place: Place, level: int, is_mapping: bool) -> Node:
        children: list[Node] = []
        depth, values, characters = 1, 1, 0
        while isinstance(event := next(self._events), yaml.NodeEvent):
            children.append(child := self._node(event, level + 1))
            depth = max(depth, child.depth + 1)
            values, characters = values + child.values, characters + child.characters
            if depth > MAX_DEPTH:
                raise _too_deep(place)
            if values > MAX_VALUES or characters > MAX_CHARACTERS:
                limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
                raise place.error(f"With their aliases written out, the settings pass the limit of {limit}.")
        return Node(_entries(children) if is_mapping else children, place, False, depth, values, characters)


def _entries(children: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.place.error("A key must be text. If this is a value that starts with {, put it in quotes.")
        if key.value == "<<" and key.bare:
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise key.place.error("<< takes the alias of a mapping, or a list of them.")
                merged = source.value | merged
        elif key.value in entries:
            first = entries[key.value].place.line
            raise key.place.error(f"The key {key.value[:80]!r} is given twice, first on line {first}: remove one.")
        else:
            entries[key.value] = replace(value, place=key.place)
    return merged | entries
