"""Long texts, a page at a time."""

import threading
from collections.abc import Callable
from typing import Any

from ferrule_tools_web._errors import WebError

KEPT_TEXTS = 8
MIN_PAGE_LENGTH = 200
PAGE_INPUT: dict[str, Any] = {
    "type": "integer",
    "description": "Which page of a long result, from 1.",
    "nullable": True,
}

_ROOM_FOR_FOOTER = 100

_keeping = threading.Lock()  # not a tool's own, so that a tool can be copied and pickled


class LongTexts:
    """Keeps the latest long texts, so that later pages come from the same download as the first and fit together."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def page(self, key: str, fetch: Callable[[], str], number: int | None, length: int, tool: str) -> str:
        """As `page_of`. Asking for the first page fetches the text anew."""
        text = None if number in (None, 1) else self._texts.get(key)
        if text is None:
            text = fetch()
            with _keeping:
                others = [item for item in self._texts.items() if item[0] != key]
                self._texts = dict([*others, (key, text)][-KEPT_TEXTS:] if len(text) > length else others)
        return page_of(text, number, length, tool)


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
