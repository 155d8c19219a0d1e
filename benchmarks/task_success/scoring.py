"""Whether an answer is right, and how sure a count of right answers is."""

import ast
import json
import math
import re
from pathlib import Path
from typing import Any

NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")
AMOUNT = re.compile(r"\$?-?(?:\d+|\d{1,3}(?:,\d{3})+)(?:\.\d+)?")
LONGEST_SENTENCE = 200  # a whole file that holds the answer is no answer
HALF_A_CENT = 0.005001


def states(answer: object, expected: object) -> bool:
    """For free answers. A number is compared with the last one in the answer, so "It costs $3." is as good as 3."""
    if len(text := str(answer)) > LONGEST_SENTENCE:
        return False
    if isinstance(expected, str):
        return bool(re.search(rf"(?i)\b{re.escape(expected)}\b", text))
    found = NUMBER.findall(text)
    return bool(found) and equals(found[-1].rstrip(","), expected)


def equals(answer: object, expected: object) -> bool:
    """For tasks that ask for the bare answer. It may be the value or its text, and numbers may be rounded to cents."""
    text = str(answer).strip().removeprefix("Answer:").strip()
    if isinstance(expected, str | bool):
        return text.strip("'\"") == str(expected)
    if isinstance(expected, int | float):
        is_amount = AMOUNT.fullmatch(text) is not None
        return is_amount and abs(float(text.lstrip("$").replace(",", "")) - expected) <= HALF_A_CENT
    value = _literal(text) if isinstance(answer, str) else answer
    if isinstance(expected, dict):
        is_alike = isinstance(value, dict) and value.keys() == expected.keys()
        return is_alike and all(equals(value[key], expected[key]) for key in expected)
    return isinstance(value, list | tuple) and len(value) == len(expected) and all(map(equals, value, expected))


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def wilson_interval(right: int, total: int, z: float = 1.96) -> tuple[float, float]:
    middle = (right + z * z / 2) / (total + z * z)
    half = z * math.sqrt(right * (total - right) / total + z * z / 4) / (total + z * z)
    return middle - half, middle + half


def summary(rows: list[dict[str, Any]], costs: list[str]) -> str:
    right = sum(row["right"] for row in rows)
    low, high = wilson_interval(right, len(rows))
    means = ", ".join(f"{sum(row[key] for row in rows) / len(rows):,.0f} {key}" for key in costs)
    return f"{right} of {len(rows)} right (95%: {abs(low):.0%} to {high:.0%}); a task takes {means}"


def read_results(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []
