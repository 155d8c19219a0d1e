"""Whether an answer is right, and how sure a count of right answers is."""

import math
import re

NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")
LONGEST_NAMING_ANSWER = 100  # a whole file that holds the name is no answer


def is_right(answer: object, expected: str) -> bool:
    """A number is compared with the last one in the answer, so that "It costs $3." is as good as 3."""
    text = str(answer)
    if not NUMBER.fullmatch(expected):
        return len(text) <= LONGEST_NAMING_ANSWER and bool(re.search(rf"(?i)\b{re.escape(expected)}\b", text))
    found = NUMBER.findall(text)
    return bool(found) and math.isclose(float(found[-1].replace(",", "")), float(expected.replace(",", "")))


def wilson_interval(right: int, total: int, z: float = 1.96) -> tuple[float, float]:
    middle = (right + z * z / 2) / (total + z * z)
    half = z * math.sqrt(right * (total - right) / total + z * z / 4) / (total + z * z)
    return middle - half, middle + half
