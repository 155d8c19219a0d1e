"""Has `pyplot.show` close its figures, as in a notebook. With no screen it would leave them to be drawn over."""

from __future__ import annotations

from functools import wraps
from typing import Any

MAX_SHOWN = 20

shown: list[Any] = []  # by the latest block, for a front end to ask for


def close_when_shown(pyplot: Any) -> None:
    """Adjusts `matplotlib.pyplot`. A backend would not do, since code often chooses its own."""

    @wraps(pyplot.show)
    def show(*args: Any, block: bool | None = None, **options: Any) -> None:
        for figure in _open_figures(pyplot):
            if figure not in shown and len(shown) < MAX_SHOWN:
                shown.append(figure)
        if block is not False:
            pyplot.close("all")

    pyplot.show = show


def _open_figures(pyplot: Any) -> list[Any]:
    if not (numbers := pyplot.get_fignums()):
        return []
    current = pyplot.gcf().number
    figures = [pyplot.figure(number) for number in numbers]
    pyplot.figure(current)  # asking for a figure makes it the current one
    return figures
