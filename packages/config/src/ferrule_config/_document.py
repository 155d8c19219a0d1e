"""Reads a YAML or JSON file into a tree of untyped values that know their lines."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from ferrule.errors import ConfigurationError
from ferrule.utils import printable
from ferrule.yaml_files import compose_yaml
from ferrule_config._places import SourceLocation

MAX_BYTES = 256_000

_TAGS = ("?", *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")))
_READ_OTHERWISE_BY_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


@dataclass(frozen=True)
class Node:
    """A value, placed at its key if it has one.

    A `bare` value had no quotes, so it may be a number, a boolean or null.
    """

    value: str | list[Node] | dict[str, Node]
    place: SourceLocation
    bare: bool = False


def read_document(path: Path) -> Node:
    text = _as_yaml(_read_text(path), path)
    try:
        document = compose_yaml(text)
    except yaml.composer.ComposerError as error:
        raise SourceLocation(path, error.problem_mark.line + 1 if error.problem_mark else 1).error(
            str(error.problem)
        ) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, path) from None  # its own message quotes the line, which may hold a key
    except yaml.reader.ReaderError as error:
        place = SourceLocation(path, text.count("\n", 0, error.position) + 1)
        raise place.error(f"Remove the control character {text[error.position]!r}.") from None
    if document is None:
        raise SourceLocation(path, 1).error("The file has no settings. Begin with one such as `model: local`.")
    return _node(document, path)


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
        place = SourceLocation(path, content.count(b"\n", 0, error.start) + 1)
        raise place.error("This is not UTF-8 or UTF-16 text: save the file as UTF-8.") from None
    return re.sub(r"\r\r?\n|\r", "\n", text)


def _as_yaml(text: str, path: Path) -> str:
    """JSON is YAML but for its tabs and a few characters. One parser for both gives both the same errors."""
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        if path.suffix.lower() == ".json":
            fix = "Check its quotes and commas. JSON has no comments, and no comma after a last item."
            raise SourceLocation(path, error.lineno).error(f"This is not valid JSON: {error.msg}. {fix}") from None
        return text
    except RecursionError:  # reading it as YAML names the limit
        return text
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
    return SourceLocation(path, index + 1).error(f"This is not valid YAML: {problem}. {fix}")


def _node(composed: yaml.Node, path: Path) -> Node:
    """No tag ever constructs an object."""
    place = SourceLocation(path, composed.start_mark.line + 1)
    if composed.tag not in _TAGS:
        raise place.error(f"The YAML tag {composed.tag!r} is not allowed: write a plain value.")
    if isinstance(composed, yaml.ScalarNode):
        # The parser leaves the two halves of a pair of \u escapes apart.
        text = composed.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return Node(text, place, bare=composed.tag == "?")
    if isinstance(composed, yaml.SequenceNode):
        return Node([_node(item, path) for item in composed.value], place)
    return Node(_entries([(_node(key, path), _node(value, path)) for key, value in composed.value]), place)


def _entries(pairs: list[tuple[Node, Node]]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in pairs:
        if not isinstance(key.value, str):
            raise key.place.error("A key must be text. If this is a value that starts with {, put it in quotes.")
        if key.value == "<<" and key.bare:
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise key.place.error("<< takes the alias of a mapping, or a list of them.")
                merged = source.value | merged
        else:
            entries[key.value] = replace(value, place=key.place)
    return merged | entries
