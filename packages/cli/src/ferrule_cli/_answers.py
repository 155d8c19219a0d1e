"""Writes to standard output: an answer as text, or anything as JSON."""

import dataclasses
import json
import math
import sys
from collections.abc import Mapping
from datetime import date, time
from typing import Any

from ferrule.agent_types import AgentType, handle_agent_output_types
from ferrule.utils import printable, text_of


def print_answer(answer: Any) -> None:
    print(printable(as_text(answer)).removesuffix("\n"), flush=True)


def print_json(value: Any) -> None:
    """One line of ASCII, which no terminal acts on and every locale reads."""
    print(json.dumps(_as_json(value)).replace("\x7f", r"\u007f"), flush=True)


def as_text(answer: Any) -> str:
    """The whole answer: `str` leaves out most of a long table or array. An image is saved, and its path given."""
    if isinstance(answer, int) and _is_too_long(answer):
        return hex(answer)
    answer = handle_agent_output_types(answer)
    match _library(answer):
        case "pandas" if hasattr(answer, "to_string"):
            return str(answer.to_string())
        case "numpy" if getattr(answer, "ndim", 0):
            return str(answer.tolist())
    return text_of(answer, sys.maxsize)


def _as_json(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str) or (isinstance(value, int) and not _is_too_long(value)):
        return value
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, set | frozenset):
        return [_as_json(item) for item in sorted(value, key=repr)]
    if isinstance(value, date | time):
        return value.isoformat()
    if dataclasses.is_dataclass(value) and not isinstance(value, type | AgentType):
        return {field.name: _as_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    match _library(value):
        case "pandas" if hasattr(value, "columns"):
            return _as_json(value.to_dict("split"))
        case "pandas" if hasattr(value, "to_dict"):
            return _as_json(value.to_dict())
        case "numpy" if hasattr(value, "tolist"):
            return _as_json(value.tolist())
    return as_text(value)


def _is_too_long(number: int) -> bool:
    """Whether Python refuses to write it in decimal, which takes quadratic time."""
    return 0 < sys.get_int_max_str_digits() <= number.bit_length() * math.log10(2) + 1


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]
