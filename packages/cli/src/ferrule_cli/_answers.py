"""Writes to stdout: an answer as text, or anything as JSON."""

import json
import math
import sys
from typing import Any

from ferrule.agent_types import handle_agent_output_types, is_image
from ferrule.utils import printable, text_of, to_jsonable


def print_answer(answer: Any) -> None:
    print(printable(as_text(answer)).removesuffix("\n"), flush=True)


def print_json(value: Any) -> None:
    """One line of ASCII, which no terminal acts on and every locale reads."""
    print(json.dumps(to_jsonable(value, _whole)).replace("\x7f", r"\u007f"), flush=True)


def as_text(answer: Any) -> str:
    """The whole answer: `str` leaves out most of a long table or array. An image is saved, and its path given."""
    if isinstance(answer, int) and _is_too_long(answer):
        return hex(answer)
    answer = handle_agent_output_types(answer)
    match library_of(answer):
        case "pandas" if hasattr(answer, "to_string"):
            return str(answer.to_string())
        case "numpy" if getattr(answer, "ndim", 0):
            return str(answer.tolist())
    return text_of(answer, sys.maxsize)


def _whole(value: Any) -> Any:
    """A table with its labels, and an image as the path of its file."""
    if library_of(value) == "pandas" and hasattr(value, "to_dict"):
        return value.to_dict("split") if hasattr(value, "columns") else value.to_dict()
    return as_text(value) if is_image(value) else value


def _is_too_long(number: int) -> bool:
    """Whether Python refuses to write it in decimal, which takes quadratic time."""
    return 0 < sys.get_int_max_str_digits() <= number.bit_length() * math.log10(2) + 1


def library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]
