"""Answers and cells as JSON values, as text, and as numbers."""

import dataclasses
import datetime
import hashlib
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

MAX_DEPTH = 30

_GROUPED = r"(?:[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+|\d+)"
_EXPONENT = r"(?:e[-+]?\d{1,3})?"
_SPACES = " _'\u2019\u00a0\u202f"
_WITH_POINT = re.compile(rf"[-+]?(?:{_GROUPED.format(marks=',' + _SPACES)}(?:\.\d*)?|\.\d+){_EXPONENT}", re.IGNORECASE)
_WITH_COMMA = re.compile(rf"[-+]?{_GROUPED.format(marks='.' + _SPACES)}(?:,\d+)?{_EXPONENT}", re.IGNORECASE)

DecimalMark = Literal[".", ","]


def plain(value: Any, depth: int = MAX_DEPTH) -> Any:
    """The value as strict JSON holds it. What JSON lacks becomes text."""
    match value:
        case Enum():
            return plain(value.value, depth)
        case None | bool():
            return value
        case int():
            return int(value) if value.bit_length() < 10_000 else f"{Decimal(value):.17e}"
        case float():
            return float(value) if math.isfinite(value) else str(value)
        case str():
            return str.__str__(value[:])
        case datetime.datetime() if value.time() == datetime.time() and not value.tzinfo:
            return value.date().isoformat()  # a spreadsheet has no plain dates
        case _ if depth == 0:
            return "..."
        case Mapping():
            return {str(key): plain(item, depth - 1) for key, item in value.items()}
        case list() | tuple():
            return [plain(item, depth - 1) for item in value]
        case set() | frozenset():
            return sorted((plain(item, depth - 1) for item in value), key=str)
        case type():
            return str(value)
        case _ if dataclasses.is_dataclass(value):
            return plain({each.name: getattr(value, each.name) for each in dataclasses.fields(value)}, depth)
    for method in ("model_dump", "tolist"):  # pydantic, numpy
        if hasattr(type(value), method):
            return plain(getattr(value, method)(), depth - 1)
    return str(value)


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
