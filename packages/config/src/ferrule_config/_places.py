"""Where in a file a setting was written, so that an error can say so."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from ferrule.errors import ConfigurationError
from ferrule.utils import printable


class SourceLocation(NamedTuple):
    file: Path
    line: int | None = None

    def error(self, problem: str, kind: type[ConfigurationError] = ConfigurationError) -> ConfigurationError:
        where = f"{self.file}, line {self.line}" if self.line else self.file
        return kind(printable(f"{where}: {problem}"))


class Section(dict[str, Any]):
    """A mapping from a file. A key whose value has since been replaced no longer has a place there."""

    def __init__(self, place: SourceLocation) -> None:
        self.place = place
        self._written: dict[str, tuple[Any, SourceLocation]] = {}

    def add(self, key: str, value: Any, place: SourceLocation) -> None:
        self[key] = value
        self._written[key] = value, place

    def place_of(self, key: str) -> SourceLocation | None:
        value, place = self._written.get(key, (None, None))
        return place if value is self.get(key) else None


@contextmanager
def with_location(settings: Mapping[str, Any], key: str | None = None) -> Iterator[None]:
    """Add the place of `key`, or of all the settings, to a configuration error from the block."""
    try:
        yield
    except ConfigurationError as error:
        if not isinstance(settings, Section):
            raise
        place = settings.place_of(key) if key else settings.place
        if place is None:
            raise
        raise place.error(str(error), type(error)) from error


def reject_typos(settings: Mapping[str, Any], known: Collection[str]) -> None:
    """Where any key is allowed, one that is very nearly a known key is still a mistake."""
    for key in settings:
        if key not in known and (meant := get_close_matches(key[:80].lower(), known, n=1, cutoff=0.85)):
            with with_location(settings, key):
                raise ConfigurationError(f"{key[:80]!r} is not a known key. Did you mean {meant[0]!r}?")
