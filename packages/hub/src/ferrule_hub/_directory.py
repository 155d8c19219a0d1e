"""Reads and writes the files of one directory, and none outside it."""

import json
import os
from collections.abc import Collection, Mapping
from importlib.util import decode_source
from pathlib import Path
from typing import Any

import yaml

from ferrule.errors import ConfigurationError
from ferrule.utils import printable
from ferrule.yaml_files import load_yaml

MAX_FILE_BYTES = 2_000_000
GENERATED = "# Saved by Ferrule. Saving to this folder again replaces this file."


class Directory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._root = Path(os.path.realpath(self.path))

    def describe(self, name: str) -> str:
        return printable(str(self.path / name))

    def has(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def is_generated(self, name: str) -> bool:
        return (self.path / name).is_file() and GENERATED.encode() in self._read(name)[:100]

    def read_text(self, name: str) -> str:
        """Decoded as Python does its source: UTF-8, unless the file says otherwise."""
        try:
            return decode_source(self._read(name))
        except (SyntaxError, UnicodeDecodeError) as error:
            raise ConfigurationError(f"{self.describe(name)} is not UTF-8 text: save it as that.") from error

    def read_json(self, name: str) -> Any:
        content = self._read(name)
        try:
            return json.loads(content, object_pairs_hook=_without_duplicates)
        except (ValueError, RecursionError) as error:
            raise self._damaged(name, error) from None

    def read_yaml(self, name: str) -> Any:
        content = self._read(name)
        try:
            return load_yaml(content, typed=False)  # a prompt such as "No" is text
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise self._damaged(name, error) from None

    def write(self, files: Mapping[str, str], replaceable: Collection[str] = ()) -> None:
        """Replaces only files that it wrote, and those that are `replaceable`, and only once all are on disk."""
        contents, staged = encoded(files), {}
        try:
            for name in contents:
                self._require_inside(name, (self.path / name).parent, [self._root])
                if name not in replaceable and self.has(name) and not self.is_generated(name):
                    raise ConfigurationError(f"Saving would replace {self.describe(name)}: choose another directory.")
            for name, content in contents.items():
                (target := self.path / name).parent.mkdir(parents=True, exist_ok=True)
                with open(draft := target.with_name(f".{os.urandom(6).hex()}.draft"), "xb") as file:
                    staged[draft] = target
                    file.write(content)
            for draft, target in staged.items():
                draft.replace(target)
        except OSError as error:
            raise ConfigurationError(f"{self.describe('')} cannot be written ({error}): choose another.") from error
        finally:
            for draft in staged:
                draft.unlink(missing_ok=True)

    def _read(self, name: str) -> bytes:
        # In the Hub's cache, each file of a snapshot is a link into the repository's blobs.
        blobs = [each.parent / "blobs" for each in self._root.parents if each.name == "snapshots"]
        path = self._require_inside(name, self.path / name, [self._root, *blobs])
        try:
            if not path.is_file():
                raise ConfigurationError(f"There is no file {self.describe(name)}: name a directory that `save` wrote.")
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ConfigurationError(f"{self.describe(name)} cannot be read: {error.strerror}.") from error
        _require_small(self.describe(name), content)
        return content

    def _require_inside(self, name: str, path: Path, roots: list[Path]) -> Path:
        real = Path(os.path.realpath(path))
        if not any(real.is_relative_to(root) for root in roots):
            raise ConfigurationError(
                f"{self.describe(name)} leads out of its directory: put a copy in the link's place."
            )
        return real

    def _damaged(self, name: str, error: Exception) -> ConfigurationError:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else " ".join(str(error).split())
        return ConfigurationError(
            f"{self.describe(name)} is damaged ({printable(reason)}): correct it, or save it again."
        )


def encoded(files: Mapping[str, str]) -> dict[str, bytes]:
    """The bytes of files that can be read again, on any file system."""
    contents = {name: text.encode(errors="backslashreplace") for name, text in files.items()}
    folded: dict[str, str] = {}
    for name, content in contents.items():
        _require_small(name, content)
        if (other := folded.setdefault(name.casefold(), name)) != name:
            raise ConfigurationError(f"{other} and {name} are one file on some systems: rename a tool or an agent.")
    return contents


def _require_small(name: str, content: bytes) -> None:
    if len(content) > MAX_FILE_BYTES:
        raise ConfigurationError(f"{name} is larger than {MAX_FILE_BYTES:,} bytes: keep data in a file of its own.")


def _without_duplicates(pairs: Any) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r:.80} is given twice")
        mapping[key] = value
    return mapping
