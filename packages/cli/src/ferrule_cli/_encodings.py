"""Turns the bytes of a task or a file into text."""

import re
from contextlib import suppress

_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
# Any code page also decodes as cp1252, into what no Western text has: words of accents alone, or broken UTF-8.
_MOJIBAKE = re.compile(rb"[\x80-\xff]{4}|(?<![A-Za-z\x80-\xff])[\xc0-\xff]{2,}+(?![A-Za-z])|\xc3[\x80-\xbf]|\xe2\x80")


def encoding_of(data: bytes) -> str | None:
    """The codec of Unicode or Windows-1252 text. None for anything else, which is to be refused.

    Given more code pages to choose from, chardet takes many short Western files for another, and reads them wrongly.
    """
    import chardet

    found = chardet.detect(
        data.replace(b"\x1b", b" "),  # the colours of a log would make it count as binary
        max_bytes=len(data) + 1,
        include_encodings=[*_UNICODE, "cp1252"],
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if found == "cp1252" and _MOJIBAKE.search(data):
        return None
    return "utf-8" if found == "ascii" else found  # the data may be only the start of a file


def decode(data: bytes) -> str | None:
    with suppress(UnicodeError):
        return (encoding := encoding_of(data)) and data.decode(encoding)
    return None
