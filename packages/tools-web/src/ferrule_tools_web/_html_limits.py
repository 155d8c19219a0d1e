"""Refuses HTML that would cost far more to convert than its size suggests, before any tree is built."""

from collections.abc import Mapping
from dataclasses import dataclass

from ferrule_tools_web._errors import WebError

MAX_ELEMENTS = 1_000_000
MAX_ATTRIBUTES = 1000
MAX_PADDING = 50_000_000

_INDENTING = ("blockquote", "li", "dd")
_MAX_COLSPAN = 1000  # as in a browser


@dataclass
class _Table:
    rows: int = 0
    width: int = 0
    row_width: int = 0
    cells_from_above: int = 0


class CostMeter:
    """An lxml parser target. Padding is what Markdown repeats: a base URL, an indent, the cells that square a table."""

    def __init__(self, url: str) -> None:
        self._url_length = len(url)
        self._elements = self._links = self._indent = self._padding = 0
        self._tables = [_Table()]

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._elements += 1
        if self._elements > MAX_ELEMENTS or len(attributes) > MAX_ATTRIBUTES:
            raise _too_complex(f"{MAX_ELEMENTS:,} elements, with {MAX_ATTRIBUTES:,} attributes each")
        self._links += "href" in attributes or "src" in attributes
        self._indent += 2 * (tag in _INDENTING)
        self._padding += self._indent
        table = self._tables[-1]
        if tag == "base":
            self._url_length += len(attributes.get("href", ""))
        elif tag == "table":
            self._tables.append(_Table())
        elif tag == "tr":
            table.rows, table.row_width = table.rows + 1, 0
        elif tag in ("td", "th"):
            columns = _span(attributes.get("colspan", ""))
            table.row_width += columns
            table.width = max(table.width, table.row_width)
            table.cells_from_above += columns * (_span(attributes.get("rowspan", "")) - 1)

    def end(self, tag: str) -> None:
        self._indent -= 2 * (tag in _INDENTING)
        if tag == "table":
            table = self._tables.pop()
            self._padding += 2 * (table.rows * table.width + table.cells_from_above)

    def data(self, text: str) -> None:
        self._padding += self._indent * text.count("\n")

    def close(self) -> None:
        if self._padding + self._links * self._url_length > MAX_PADDING:
            raise _too_complex(f"{MAX_PADDING:,} characters of Markdown for its tables, links and indents")


def _span(text: str) -> int:
    digits = text.strip().lstrip("+0")[:5]
    return min(int(digits), _MAX_COLSPAN) if digits.isdecimal() else 1


def _too_complex(limit: str) -> WebError:
    return WebError(f"The page is too complex to read (the limit is {limit}): find another source.")
