"""What programs written for smolagents expect of an executor: that it lists its tools, and can be copied."""

from collections.abc import Callable
from typing import Any, Self

from ferrule.executors import PythonExecutor


class SmolagentsExecutor(PythonExecutor):
    """A deep copy or a pickle is a new executor with the same options, tools and plain variables.

    Attributes:
        static_tools: Those that it has been sent.
    """

    static_tools: dict[str, Callable[..., Any]]
    _built_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        executor = super().__new__(cls)
        executor._built_with, executor.static_tools = (args, kwargs), {}
        return executor

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        options = {name: value for name, value in vars(self).items() if not name.startswith("_") and name != "state"}
        return _build, (type(self), *self._built_with), (options, self._copyable_variables())

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        self.send_tools(self.static_tools)
        self.send_variables(state[1])

    def _copyable_variables(self) -> dict[str, Any]:
        raise NotImplementedError


def _build(kind: type[SmolagentsExecutor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> SmolagentsExecutor:
    return kind(*args, **kwargs)
