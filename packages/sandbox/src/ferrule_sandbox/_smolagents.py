"""What programs written for smolagents expect of an executor: a list of tools that they may edit, and copies."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn, Self

from ferrule.executors import PythonExecutor


class SmolagentsExecutor(PythonExecutor):
    """A deep copy or a pickle is a new executor with the same options, tools and plain variables.

    Attributes:
        static_tools: Those that it has been sent. An edit takes effect at the next block.
        custom_tools: More functions for code, which outlast `reset`.
    """

    static_tools: dict[str, Callable[..., Any]]
    custom_tools: dict[str, Callable[..., Any]]
    _tools_in_effect: dict[str, Callable[..., Any]]
    _built_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        executor = super().__new__(cls)
        executor._built_with, executor.custom_tools = (args, kwargs), {}
        executor._forget_tools()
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

    def _list_tools(self, sent: Mapping[str, Callable[..., Any]]) -> None:
        self.static_tools.update(sent)
        self._tools_in_effect.update(sent)

    def _forget_tools(self) -> None:
        self.static_tools, self._tools_in_effect = {}, {}

    def _take_edited_tools(self) -> dict[str, Callable[..., Any]]:
        """What to send so that code has the tools that are listed now."""
        before, self._tools_in_effect = self._tools_in_effect, {**self.custom_tools, **self.static_tools}
        edits = {name: tool for name, tool in self._tools_in_effect.items() if before.get(name) is not tool}
        return edits | {name: partial(_removed, name) for name in before.keys() - self._tools_in_effect.keys()}

    def _copyable_variables(self) -> dict[str, Any]:
        raise NotImplementedError


def _removed(name: str, /, *_: Any, **__: Any) -> NoReturn:
    raise NameError(f"name {name!r} is not defined")


def _build(kind: type[SmolagentsExecutor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> SmolagentsExecutor:
    return kind(*args, **kwargs)
