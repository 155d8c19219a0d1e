"""The one reader of the YAML that users write: policies, config files and saved prompts."""

import json
from typing import Any

import yaml
from yaml.composer import ComposerError

__all__ = ["compose_yaml", "load_yaml"]

MAX_DEPTH = 32
MAX_VALUES = 20_000
MAX_CHARACTERS = 2_000_000


def load_yaml(content: bytes, *, typed: bool = True) -> Any:
    """The value of a YAML or JSON file; unless `typed`, every scalar is text. Raises `YAMLError` or `ValueError`."""
    text = content.decode(json.detect_encoding(content))  # PyYAML lacks UTF-32, and UTF-16 without a byte-order mark
    if text.lstrip().startswith("{"):  # JSON is YAML but for its tabs
        text = text.replace("\t", " ")
    node = compose_yaml(text, typed=typed)
    constructor = yaml.constructor.SafeConstructor() if typed else yaml.constructor.BaseConstructor()
    return node and constructor.construct_document(node)


def compose_yaml(text: str, *, typed: bool = False) -> yaml.Node | None:
    """A document's nodes, which know their lines. Unless `typed`, a scalar with no quotes or tag has the tag "?"."""
    composer: Any = _Composer(text, typed)
    documents = []
    try:
        while composer.check_node():
            if (node := composer.get_node()).value != "":
                documents.append(node)
    except (ValueError, OverflowError):  # the scanner does not check the number in an escape
        raise yaml.MarkedYAMLError(problem="an escape is out of range", problem_mark=composer.get_mark()) from None
    if len(documents) > 1:
        raise _refusal("A second document starts here: keep a single document in a file.", documents[1])
    return documents[0] if documents else None


class _Composer(yaml.SafeLoader):
    """Adds what PyYAML lacks: it refuses a repeated key, and bounds the tree with its aliases written out."""

    def __init__(self, text: str, typed: bool) -> None:
        super().__init__(text)
        self._typed, self._level = typed, 0
        self._sizes: dict[yaml.Node, tuple[int, int, int]] = {}  # depth, values and characters of each finished node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_bare = kind is yaml.ScalarNode and implicit[0]
        return "?" if is_bare and not self._typed else super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again
        elif event.anchor not in self.anchors or self.anchors[event.anchor] not in self._sizes:
            fix = "Text that starts with * needs quotes."
            raise _refusal(f"The alias *{event.anchor} has no finished &{event.anchor} above it. {fix}", event)
        self._level += 1
        _check_size(event, self._level)
        node: Any = super().compose_node(parent, index)
        self._level -= 1
        self._sizes[node] = self._sizes.get(node) or self._measure(node)
        return node  # type: ignore[no-any-return]

    def _measure(self, node: yaml.Node) -> tuple[int, int, int]:
        if isinstance(node, yaml.ScalarNode):
            return 0, 1, len(node.value)
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            children = [part for pair in node.value for part in pair]
        depths, values, characters = zip((0, 1, 0), *(self._sizes[child] for child in children), strict=True)
        _check_size(node, *(size := (max(depths) + 1, sum(values), sum(characters))))
        return size


def _check_keys(mapping: yaml.MappingNode) -> None:
    first: dict[str, yaml.Node] = {}
    for key, _ in mapping.value:
        if isinstance(key.value, str) and key.value != "<<" and first.setdefault(key.value, key) is not key:
            line = first[key.value].start_mark.line + 1
            raise _refusal(f"The key {key.value[:80]!r} is given twice, first on line {line}: remove one.", key)


def _check_size(place: Any, depth: int, values: int = 0, characters: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise _refusal(f"The settings are nested too deeply: the limit is {MAX_DEPTH} levels.", place)
    if values > MAX_VALUES or characters > MAX_CHARACTERS:
        limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
        raise _refusal(f"With their aliases written out, the settings pass the limit of {limit}.", place)


def _refusal(problem: str, place: Any) -> ComposerError:
    return ComposerError(problem=problem, problem_mark=place.start_mark)
