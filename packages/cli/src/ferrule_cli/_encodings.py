"""Works out how a text file was saved."""

import codecs
import re

_MARKS = (  # UTF-32's little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_NOT_IN_TEXT = re.compile(r"[\x00-\x06\x0e-\x19]|\A%PDF-")


def decode(data: bytes, *, whole: bool = True) -> tuple[str, str] | None:
    """The text and the name of its codec, or None for binary data. Unless `whole`, it may end inside a character."""
    for encoding in _candidates(data):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data, final=whole)
        except UnicodeError:
            continue
        return None if _NOT_IN_TEXT.search(text) else (text, encoding)
    return None


def _candidates(data: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return [encoding]
    zeros_at_even, zeros_at_odd = data[0::2].count(0), data[1::2].count(0)
    if abs(zeros_at_odd - zeros_at_even) > len(data) / 4:  # Latin letters in UTF-16 have a zero in one half
        return ["utf-16-le" if zeros_at_odd > zeros_at_even else "utf-16-be"]
    return ["utf-8", "cp1252", "latin-1"]
