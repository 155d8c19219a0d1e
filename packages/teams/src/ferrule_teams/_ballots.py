"""When two answers count as the same."""

import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

MAX_DEPTH = 20

_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99}|[1-9]\d{0,2}(?:,\d{3}){1,30})(?:\.\d+)?")


def ballot(answer: Any, depth: int = MAX_DEPTH) -> Any:
    """A value that is equal for answers that differ only in how they are written, such as 3, 3.0 and "3"."""
    if not depth:
        return object()  # too deep to compare, so it agrees with nothing
    answer = _as_data(answer)
    if isinstance(answer, bool):
        return str(answer).casefold()
    if isinstance(answer, str):
        text = " ".join(answer.split()).removesuffix(".").casefold()
        return _rounded(Decimal(text.replace(",", ""))) if _NUMBER.fullmatch(text) else text
    if isinstance(answer, Real | Decimal):
        return _rounded(answer)
    if isinstance(answer, Mapping):
        return {key: ballot(value, depth - 1) for key, value in answer.items()}
    if isinstance(answer, list | tuple):
        return [ballot(item, depth - 1) for item in answer]
    return answer


def _as_data(answer: Any) -> Any:
    """Arrays and tables do not compare with `==`, and a stored dataclass comes back as another class."""
    if isinstance(answer, type):
        return answer
    if is_dataclass(answer):
        return {each.name: getattr(answer, each.name) for each in fields(answer)}
    for method in ("model_dump", "to_dict", "tolist"):
        if callable(convert := getattr(answer, method, None)):
            return convert()
    return answer


def _rounded(number: Any) -> Any:
    """Whole numbers stay exact. Others keep twelve digits, so that the order of a sum's terms does not matter."""
    try:
        return int(number) if number == int(number) else float(f"{float(number):.12g}")
    except (OverflowError, ValueError):  # infinite, or not a number
        return number
