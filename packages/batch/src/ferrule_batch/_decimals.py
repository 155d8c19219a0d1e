"""Settles whether the expected answers of one file are written with a decimal point or a decimal comma.

A CSV library takes the mark as an option, and would read 1,234 as one or the other without a word.
"""

from typing import Any

from ferrule.errors import ConfigurationError
from ferrule_batch._values import DecimalMark, number


class Decimals:
    """Unless the `mark` is given, the other answers must show how to read one such as 1,234."""

    def __init__(self, mark: DecimalMark | None) -> None:
        if mark not in (None, ".", ","):
            raise ConfigurationError(f'decimal must be "." or ",", not {mark!r}.')
        self._mark = mark
        self._has_points = self._has_commas = False  # in an answer that can be read in only one way
        self._doubtful: dict[str, str] = {}  # for each mark, the first answer that can be read in two

    def read(self, cell: Any, place: str) -> Any:
        """The answer, with a decimal point if the mark is known to be a comma."""
        if not isinstance(cell, str):
            return cell
        with_point, with_comma = number(cell, "."), number(cell, ",")
        if with_point == with_comma:
            return cell
        if with_comma is None:
            self._has_points = True
        elif self._mark == ",":
            return f"{with_comma:f}"
        elif with_point is None:
            self._has_commas = True
        else:
            self._doubtful.setdefault("," if "," in cell else ".", f"In {place}: The answer {cell}")
        return cell

    def refuse_doubt(self, delimiter: str | None) -> None:
        """Call this after the last answer. `delimiter` is that of a CSV file."""
        if self._mark or self._has_points:
            return
        if self._has_commas:
            answer = self._doubtful.get(",") or self._doubtful.get(".")
        else:  # spreadsheets separate with semicolons where the comma is the decimal mark
            answer = self._doubtful.get(",") if delimiter == ";" else None
        if answer:
            raise ConfigurationError(
                f"{answer} is ambiguous: give the decimal mark with --decimal (decimal= in Python)."
            )
