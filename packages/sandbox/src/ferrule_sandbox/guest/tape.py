from __future__ import annotations

from typing import Any


class Recorder:
    def __init__(self, *args: Any) -> None: ...
    def begin(self, tape: Any) -> None: ...
    def sent(self) -> None: ...
    def pending(self) -> list[Any]:
        return []

    def finish(self) -> list[Any]:
        return []
