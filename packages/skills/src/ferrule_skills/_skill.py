"""One skill, read leniently, with a note of whatever the standard would refuse."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ferrule.utils import did_you_mean
from ferrule_skills._frontmatter import Document, parse

NOT_CONTENT = ("__pycache__", "node_modules", ".git", ".venv")
MAX_INSTRUCTION_BYTES = 256_000
MAX_FILES = 2000
MAX_BYTES = 50_000_000
MAX_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}

_FIELDS = (*MAX_LENGTHS, "license", "metadata", "allowed-tools")


@dataclass(frozen=True)
class Skill:
    """A directory with a SKILL.md.

    Attributes:
        files: The paths of its files, from `directory`.
        is_for_model: False if it has `disable-model-invocation: true`.
        problems: Where it departs from the standard, in ways that do not stop it from loading.
    """

    name: str
    description: str
    instructions: str
    directory: Path
    files: tuple[str, ...] = ()
    compatibility: str = ""
    is_for_model: bool = True
    problems: tuple[str, ...] = ()

    @property
    def resources(self) -> list[str]:
        """Its files besides SKILL.md."""
        return [name for name in self.files if not is_skill_file(name)]


def is_skill_file(name: str) -> bool:
    return name.lower() == "skill.md"


def read_skill(file: Path) -> Skill:
    """Raises `ValueError` or `OSError` for one that cannot be used."""
    if file.stat().st_size > MAX_INSTRUCTION_BYTES:
        raise ValueError(f"it is over {MAX_INSTRUCTION_BYTES:,} bytes: move the details to files in references/")
    document, directory = parse(file.read_bytes()), file.parent.resolve()
    texts = {key: " ".join(value.split()) for key, value in document.fields.items() if isinstance(value, str)}
    if not texts.get("description"):
        raise ValueError("it has no description in text: add `description:`, with what it does and when to use it")
    return Skill(
        name=_normal(texts.get("name") or file.parent.name),
        description=texts["description"],
        instructions=document.body,
        directory=directory,
        files=tuple(_files_in(directory)),
        compatibility=texts.get("compatibility", ""),
        is_for_model=texts.get("disable-model-invocation", "").lower() != "true",
        problems=tuple(_problems(document, file.parent.name)),
    )


def _files_in(directory: Path) -> list[str]:
    """Without hidden ones, and without links that lead out: a downloaded skill could point one at a private file."""
    names, size = [], 0
    for parent, children, files in os.walk(directory):
        children[:] = [name for name in children if not name.startswith(".") and name not in NOT_CONTENT]
        for path in (Path(parent, name) for name in files if not name.startswith(".")):
            if path.is_file() and path.resolve().is_relative_to(directory):
                names.append(path.relative_to(directory).as_posix())
                size += path.stat().st_size
            if len(names) > MAX_FILES or size > MAX_BYTES:
                raise ValueError(f"its directory has over {MAX_FILES:,} files or {MAX_BYTES // 10**6} MB: remove some")
    return sorted(names)


def _problems(document: Document, directory_name: str) -> Iterator[str]:
    for key in document.repaired:
        yield f"{key} is not valid YAML, and was read as text: put it in quotes"
    for key, value in document.fields.items():
        if key not in _FIELDS:
            advice = did_you_mean(key, _FIELDS).lower().rstrip("?") or " move it under metadata"
            yield f"{key} is not a field of the standard:{advice}"
        elif key == "metadata":
            if value and not (isinstance(value, dict) and all(isinstance(each, str) for each in value.values())):
                yield "metadata must map names to text"
        elif not isinstance(value, str):
            yield f"{key} must be text: put it in quotes"
        elif len(value.strip()) > MAX_LENGTHS.get(key, len(value)):
            yield f"{key} has {len(value.strip()):,} characters: shorten it to {MAX_LENGTHS[key]:,}"
    if not (name := document.fields.get("name")):
        yield f"it has no name, so that of its directory is used: add `name: {directory_name}`"
    elif isinstance(name, str):
        name = _normal(name.strip())
        if name != name.lower() or not all(word.isalnum() for word in name.split("-")):
            yield "name must be lowercase letters and digits, with single hyphens between them"
        if name != _normal(directory_name):
            yield f"name must be that of its directory, {directory_name}"


def _normal(name: str) -> str:
    return unicodedata.normalize("NFKC", name)
