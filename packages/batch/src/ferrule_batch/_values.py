"""Answers and cells as JSON values, as text, and as numbers."""

import datetime
import hashlib
import json
import math
import re
from decimal import Decimal
from typing import Any, Literal

from ferrule.utils import to_jsonable

_GROUPED = r"(?:[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+|\d+)"
_EXPONENT = r"(?:e[-+]?\d{1,3})?"
_SPACES = " _'\u2019\u00a0\u202f"
_WITH_POINT = re.compile(rf"[-+]?(?:{_GROUPED.format(marks=',' + _SPACES)}(?:\.\d*)?|\.\d+){_EXPONENT}", re.IGNORECASE)
_WITH_COMMA = re.compile(rf"[-+]?{_GROUPED.format(marks='.' + _SPACES)}(?:,\d+)?{_EXPONENT}", re.IGNORECASE)

DecimalMark = Literal[".", ","]


def plain(value: Any) -> Any:
    """The value as strict JSON holds it. The digests in results files depend on these forms."""
    return to_jsonable(value, _as_cell)


def _as_cell(value: Any) -> Any:
    match value:
        case int() if value.bit_length() >= 10_000:
            return f"{Decimal(value):.17e}"
        case float() if not math.isfinite(value):
            return str(value)
        case datetime.datetime():  # a spreadsheet has no plain dates
            return value.date() if value.time() == datetime.time() and not value.tzinfo else str(value)
    return value


def as_text(value: Any) -> str:
    match value := plain(value):
        case None:
            return ""
        case str():
            return value
        case float() if value.is_integer() and abs(value) < 1e15:
            return str(int(value))
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def digest(*values: Any) -> str:
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=8).hexdigest()


def number(text: str, decimal: DecimalMark) -> Decimal | None:
    """The number that the whole text spells with this decimal mark, in groups of three digits or not."""
    if len(text) > 4000 or not (_WITH_POINT if decimal == "." else _WITH_COMMA).fullmatch(text):
        return None
    return Decimal(re.sub(rf"[^-+\deE{decimal}]", "", text).replace(",", "."))
