"""Names for files that users upload."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import count
from pathlib import PurePosixPath

_STEM_BYTES = 180  # with a number and any suffix, it fits the 255 of most file systems
_SUFFIX_CHARACTERS = 16


def upload_names(given: str) -> Iterator[str]:
    """The names to try in turn until one is free. Code can type each, and none names another directory."""
    name = PurePosixPath(re.sub(r"[^\w. ()-]", "_", unicodedata.normalize("NFC", given)).strip(". ") or "file")
    stem, suffix = name.stem.encode()[:_STEM_BYTES].decode(errors="ignore"), name.suffix[:_SUFFIX_CHARACTERS]
    yield f"{stem}{suffix}"
    yield from (f"{stem}-{number}{suffix}" for number in count(2))
