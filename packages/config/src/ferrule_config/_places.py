"""Where in a file a setting was written, so that an error can say so."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ferrule.errors import ConfigurationError
from ferrule.utils import printable


class Place(NamedTuple):
    file: Path
    line: int

    def error(self, problem: str, kind: type[ConfigurationError] = ConfigurationError) -> ConfigurationError:
        return kind(printable(f"{self.file}, line {self.line}: {problem}"))


class Section(dict[str, Any]):
    """A mapping from a file. A key whose value has since been replaced no longer has a place there."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._written: dict[str, tuple[Any, Place]] = {}

    def add(self, key: str, value: Any, place: Place) -> None:
        self[key] = value
        self._written[key] = value, place

    def place_of(self, key: str) -> Place | None:
        value, place = self._written.get(key, (None, None))
        return place if value is self.get(key) else None


@contextmanager
def blame(settings: Mapping[str, Any], key: str | None = None) -> Iterator[None]:
    """Add the place of `key`, or of all the settings, to a configuration error from the block."""
    try:
        yield
    except ConfigurationError as error:
        place = (settings.place_of(key) if key else settings.place) if isinstance(settings, Section) else None
        if place is None:
            raise
        raise place.error(str(error), type(error)) from error
