"""Ways to decide whether an answer is the expected one."""

import json
import re
import string
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ferrule_batch._values import as_text, number, plain

_TOLERANCE = Decimal("1e-9")
_AMOUNT = re.compile(r"(?P<sign>[-+]?)(?P<before>[$€£¥₹]?) ?(?P<digits>[^$€£¥₹%]*?) ?(?P<after>[$€£¥₹%]?)")
_LOOK_ALIKES = str.maketrans("\u2018\u2019\u201c\u201d\u2212\u2013", "''\"\"--")


def exact_match(answer: Any, expected: Any) -> bool:
    """Equal apart from letter case, spacing, enclosing quotes and a final stop. Numbers are compared as numbers."""
    answer, expected = plain(answer), plain(expected)
    if isinstance(answer, list | dict) or isinstance(expected, list | dict):
        return _same_structure(_as_structure(answer), _as_structure(expected))
    given, wanted = _normalized(as_text(answer)), _normalized(as_text(expected))
    return given == wanted or _same_amount(given, wanted)


def gaia_match(answer: Any, expected: Any) -> bool:
    """The GAIA benchmark's rules, by which the expected answer decides: a number, a list, or else a string."""
    given, wanted = _gaia_text(answer), _gaia_text(expected)
    if _as_float(wanted) is None and re.search("[,;]", wanted):
        items, wanted_items = re.split("[,;]", given), re.split("[,;]", wanted)
        return len(items) == len(wanted_items) and all(map(_gaia_item, items, wanted_items))
    return _gaia_item(given, wanted, ignored=string.punctuation)


def _normalized(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).translate(_LOOK_ALIKES).casefold().split())
    for _ in range(4):  # such as **"Paris."**
        text = text.removesuffix(".").strip() or text
        if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'`*":
            text = text[1:-1].strip()
    return text


def _same_amount(given: str, wanted: str) -> bool:
    first, second = _amount(given), _amount(wanted)
    if first is None or second is None:
        return False
    (one, one_unit), (other, other_unit) = first, second
    if one_unit and other_unit:
        return one_unit == other_unit and _close(one, other)
    return _close(one, other) or _close(_as_fraction(*first), _as_fraction(*second))


def _as_fraction(value: Decimal, unit: str) -> Decimal:
    """A spreadsheet holds 25% as 0.25."""
    return value / 100 if unit == "%" else value


def _amount(text: str) -> tuple[Decimal, str] | None:
    if len(text) > 4000 or not (match := _AMOUNT.fullmatch(text)):
        return None
    digits = match["sign"] + match["digits"]
    value = number(digits, ".")
    value = number(digits, ",") if value is None else value
    return None if value is None else (value, match["before"] + match["after"])


def _close(one: Decimal, other: Decimal) -> bool:
    """Rounding in floating point is forgiven, but no difference in the units or the cents of a large number."""
    return abs(one - other) <= min(_TOLERANCE * max(abs(one), abs(other)), Decimal("1e-6"))


def _as_structure(value: Any) -> Any:
    if not isinstance(value, str):
        return value if isinstance(value, list | dict) else [value]
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := plain(json.loads(value)), list | dict):
            return parsed
    return re.split("[,;]", value)


def _same_structure(given: Any, wanted: Any) -> bool:
    if isinstance(given, dict) and isinstance(wanted, dict):
        return given.keys() == wanted.keys() and all(exact_match(given[key], wanted[key]) for key in wanted)
    both_lists = isinstance(given, list) and isinstance(wanted, list)
    return both_lists and len(given) == len(wanted) and all(map(exact_match, given, wanted))


def _gaia_text(value: Any) -> str:
    return ", ".join(map(as_text, value)) if isinstance(value, list | tuple) else as_text(value)


def _gaia_item(given: str, wanted: str, ignored: str = "") -> bool:
    if (target := _as_float(wanted)) is not None:
        return _as_float(re.sub("[$%,]", "", given)) == target
    dropped = str.maketrans("", "", ignored)
    return "".join(given.split()).lower().translate(dropped) == "".join(wanted.split()).lower().translate(dropped)


def _as_float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
