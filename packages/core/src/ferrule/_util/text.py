"""Text for a model or a terminal: bounded, printable, and helpful about typos."""

import re
from collections.abc import Callable, Iterable
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def truncate_content(content: str, max_length: int = 20000) -> str:
    """Keep the two ends of a long text, and say how much is missing between them."""
    if len(content) <= max_length:
        return content
    head = max_length // 2
    tail = len(content) - (max_length - head)
    return f"{content[:head]}\n[... {tail - head:,} characters truncated ...]\n{content[tail:]}"


def first_line(text: str) -> str:
    """The first line that is not blank, as a summary of the whole."""
    return text.lstrip().partition("\n")[0].rstrip()


def text_of(value: object, max_length: int = 20000, form: Callable[[Any], str] = str) -> str:
    """A value as text of limited length. One that has none, such as `10**5000`, must not end a run."""
    try:
        return truncate_content(form(value), max_length)
    except Exception as error:
        return f"<{type(value).__name__} that cannot be shown: {error}>"


def printable(text: str) -> str:
    """Text that is safe to write to a terminal: control characters are shown as escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known name; empty if none is near."""
    from difflib import get_close_matches

    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(name[:200], list(known), n=1))
