"""Long texts, a page at a time."""

from typing import Any

from ferrule_tools_web._errors import WebError

MIN_PAGE_LENGTH = 200
PAGE_INPUT: dict[str, Any] = {
    "type": "integer",
    "description": "Which page of a long result, from 1.",
    "nullable": True,
}

_ROOM_FOR_FOOTER = 100


def page_of(text: str, number: int | None, length: int, tool: str) -> str:
    """At most `length` characters. If there are several pages, each ends with a note on how `tool` gives the next."""
    pages = [text] if len(text) <= length else _split(text, length - _ROOM_FOR_FOOTER)
    number = 1 if number is None else number
    if not 1 <= number <= len(pages):
        raise WebError(f"There is no page {number}: the first is 1 and the last is {len(pages)}.")
    if len(pages) == 1:
        return text
    onward = f"For more, call {tool} with page={number + 1}." if number < len(pages) else "This is the end."
    return f"{pages[number - 1]}\n\n[Page {number} of {len(pages)}. {onward}]"


def _split(text: str, length: int) -> list[str]:
    """Pieces that join to the whole, cut at the widest gap that leaves them at least half full."""
    pages, start = [], 0
    while len(text) - start > length:
        gaps = (text.rfind(gap, start + length // 2, start + length) + 1 for gap in ("\n\n", "\n", " "))
        end = next(filter(None, gaps), start + length)
        pages.append(text[start:end])
        start = end
    return [*pages, text[start:]]
