"""Adjusts a module when it is first imported, so that a worker need not import it beforehand."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable


def when_imported(name: str, adjust: Callable[[Any], None]) -> None:
    if name in sys.modules:
        adjust(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Hook(name, adjust=adjust))


def while_importing(name: str, context: Callable[[], AbstractContextManager[None]]) -> None:
    sys.meta_path.insert(0, _Hook(name, context=context))


class _Hook:
    """The finder of one module, and then its loader."""

    def __init__(
        self,
        name: str,
        adjust: Callable[[Any], None] = lambda _: None,
        context: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._name, self._adjust, self._context = name, adjust, context
        self._loader: Any = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
                return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        with self._context():
            self._loader.exec_module(module)
        self._adjust(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
