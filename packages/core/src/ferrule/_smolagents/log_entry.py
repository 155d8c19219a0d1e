"""What a logger's own `log` is given, since in smolagents every line passes through that method."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ferrule._util.text import printable


@dataclass(frozen=True)
class LogEntry:
    """Not a `str`, in which rich would read a model's brackets as markup."""

    kind: str
    text: str
    title: str

    def __str__(self) -> str:
        return printable(f"{self.title}: {self.text}" if self.title else self.text)

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        yield console.render_str(str(self), markup=False, emoji=False, highlight=False)
