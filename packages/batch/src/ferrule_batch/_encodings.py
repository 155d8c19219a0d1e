"""Finds the encoding of a text file."""

import codecs
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ferrule.errors import ConfigurationError

_MARKS = {b"\xff\xfe\0\0": "utf-32", b"\0\0\xfe\xff": "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
# Western languages have lone accented letters. Other scripts, and damaged UTF-8, have runs of such bytes.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\x00\x81\x8d\x8f\x90\x9d]|\xc3[\x80-\xbf]|\xe2\x80")


def encoding_of(path: Path, start: bytes) -> str:
    """`start` is the file's first four bytes."""
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    if b"\0" in start[:2]:  # a header in Latin letters
        return "utf-16-le" if start[0] else "utf-16-be"
    with path.open("rb") as file:
        with suppress(UnicodeError):
            for _ in codecs.iterdecode(_chunks(file), "utf-8"):
                pass
            return "utf-8"
        file.seek(0)
        if any(map(_NOT_WESTERN.search, _chunks(file))):
            raise ConfigurationError("It is not UTF-8 text: save it as that, or give --encoding (encoding= in Python).")
    warnings.warn(f"{path} is not UTF-8, so it is read as cp1252. If that is wrong, give its encoding.", stacklevel=1)
    return "cp1252"


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, 1 << 16), b"")
