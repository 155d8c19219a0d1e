"""What the user sees, on stderr, while a model is fetched."""

import sys
from typing import Any

from tqdm import tqdm

from ferrule.utils import printable


class Progress(tqdm):  # type: ignore[type-arg]
    """A bar of bytes in a terminal, and a plain line every ten seconds in a pipe."""

    def __init__(self, *, desc: str = "", total: int | None = None, initial: int = 0, **_hub_options: Any) -> None:
        self._plain = not sys.stderr.isatty()
        options: dict[str, Any] = {"mininterval": 10, "ascii": True, "position": 0} if self._plain else {}
        super().__init__(desc=printable(desc), total=total, initial=initial, unit="B", unit_scale=True, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self._plain:
            say(str(self))
        else:
            super().display(msg, pos)

    def close(self) -> None:
        if self._plain and not self.disable:
            self.display()
            self.disable = True  # tqdm would end the line again
        super().close()


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def size_in_words(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
