"""Splits a SKILL.md into its YAML fields and its instructions."""

import json
import re
from typing import Any, NamedTuple

import yaml

from ferrule.yaml_files import load_yaml

_FENCE = re.compile(r"^---[^\S\n]*$", re.MULTILINE)
_FIELD_START = re.compile(r"^(?=[\w-]+:)", re.MULTILINE)


class Document(NamedTuple):
    """`repaired` names the fields that are not valid YAML as they stand."""

    fields: dict[str, Any]
    body: str
    repaired: list[str]


def parse(content: bytes) -> Document:
    """Raises `ValueError` with the cause and the fix."""
    try:
        text = re.sub(r"\r\r?\n|\r", "\n", content.decode(json.detect_encoding(content)))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 or UTF-16 text: save it as UTF-8") from None
    before, *parts = _FENCE.split(text, maxsplit=2)
    if before.strip() or not parts:
        raise ValueError("it has no frontmatter: begin it with `name` and `description` between two lines of ---")
    if len(parts) == 1:
        raise ValueError("its frontmatter is not closed: add a line of --- after the fields")
    written = _FIELD_START.split("\n" * before.count("\n") + parts[0].replace("\xa0", " "))  # as pasted from a page
    try:
        fields, repaired = _load("".join(written)), []
    except yaml.YAMLError:
        quoted = list(map(_quoted_if_invalid, written))
        repaired = [old.partition(":")[0] for old, new in zip(written, quoted, strict=True) if old != new]
        try:
            fields = _load("".join(quoted))
        except yaml.YAMLError as error:
            raise ValueError(_explain(error)) from None
    if not isinstance(fields, dict):
        raise ValueError("its frontmatter has no fields: write `name: ...` and `description: ...`, one to a line")
    return Document(fields, parts[1].strip(), repaired)


def _load(text: str) -> Any:
    return load_yaml(text.encode(), typed=False)


def _quoted_if_invalid(field: str) -> str:
    """Many clients take the rest of a line as text, so published skills have colons and brackets without quotes."""
    key, colon, value = field.partition(":")
    is_structured = value.lstrip().startswith(('"', "'", "[", "{", "|", ">"))
    if not colon or (key in ("name", "description") and is_structured):
        return field
    try:
        _load(field)
    except yaml.YAMLError:
        # The line breaks stay, so that an error further down names its own line.
        return f"{key}: {json.dumps(' '.join(value.split()), ensure_ascii=False)}" + "\n" * field.count("\n")
    return field


def _explain(error: yaml.YAMLError) -> str:
    mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "a control character"
    place = f" near line {mark.line + 1}" if mark else ""
    return f"its frontmatter is not valid YAML{place} ({problem.rstrip('.')}): check its quotes and indentation"
