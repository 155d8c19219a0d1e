"""Notices that a program has changed `agent.python_executor`, which in smolagents lasts for the agent's life."""

import copy
from typing import Any

_SETTINGS = ("authorized_imports", "additional_authorized_imports", "additional_functions", "custom_tools")


class HandedOut:
    """An executor, and how it was when the program first got it."""

    def __init__(self, executor: Any) -> None:
        self.executor = executor
        self.user: list[Any] = []  # as an agent's `_executor_user`, for the copies that come to share it
        self._before = self._editable()

    def is_edited(self) -> bool:
        return self._editable() != self._before

    def _editable(self) -> dict[str, Any]:
        own = getattr(self.executor, "__dict__", {})
        patches = {name: own[name] for name in list(own) if callable(getattr(type(self.executor), name, None))}
        return patches | {name: copy.copy(own.get(name)) for name in _SETTINGS}
