"""Which files a model may hand to a tool that runs outside its sandbox."""

import os
from collections.abc import Iterable
from pathlib import Path

from ferrule.errors import ConfigurationError

Directories = Iterable[str | os.PathLike[str]]

MAX_MEDIA_BYTES = 200_000_000


def checked_directories(read: Directories | None) -> list[Path]:
    if isinstance(read, str | os.PathLike):
        raise ConfigurationError(f"read must be a list of directories, not {read!r}: put it in brackets.")
    return [Path(directory).expanduser() for directory in (["."] if read is None else read)]


def readable_file(path: str | os.PathLike[str], directories: Iterable[Path]) -> Path:
    """The file, if it is in one of the directories and is not hidden there. The errors are written for the model."""
    real = Path(os.path.realpath(path))
    within = (real.relative_to(root) for root in map(os.path.realpath, directories) if real.is_relative_to(root))
    if not any(map(_is_visible, within)):
        raise PermissionError(
            f"{os.fspath(path)!r:.200} is hidden, or is outside the directories in the tool's `read`."
        )
    if not real.is_file():
        raise FileNotFoundError(f"There is no file {os.fspath(path)!r:.200}.")
    if real.stat().st_size > MAX_MEDIA_BYTES:
        raise ValueError(f"{real.name} is larger than {MAX_MEDIA_BYTES:,} bytes: split it.")
    return real


def is_url(value: object) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://"))


def _is_visible(relative: Path) -> bool:
    return not any(part.startswith(".") for part in relative.parts)
