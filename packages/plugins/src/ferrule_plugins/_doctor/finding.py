"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """Only what was tried is "ok". A problem has a `fix`, unless its `text` is an error that ends with one."""

    status: Literal["ok", "note", "problem"]
    text: str
    fix: str = ""
