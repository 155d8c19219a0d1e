"""Turns the bytes of a task or a file into text."""

import codecs
import json
import re

_NOT_IN_TEXT = re.compile(r"[\x00-\x06\x0e-\x19]")


def decode(data: bytes, *, whole: bool = True) -> tuple[str, str] | None:
    """The text and the name of its codec, or None for binary data. Unless `whole`, it may end inside a character."""
    for encoding in (json.detect_encoding(data), "cp1252"):  # Unicode in its forms, else what Excel writes
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data, final=whole)
        except UnicodeError:
            continue
        return None if _is_binary(text[:4096]) else (text, encoding)
    return None


def _is_binary(start: str) -> bool:
    """An export may leave a stray NUL in what is still text."""
    return start.startswith("%PDF-") or len(_NOT_IN_TEXT.findall(start)) > 1 + len(start) // 50
