from __future__ import annotations

from typing import Any


def confine(settings: dict[str, Any]) -> tuple[list[str], int | None]:
    return [], None
