"""A worker's variables as a mapping."""

from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from ferrule.errors import InterpreterError
from ferrule_sandbox.guest.wire import SerializationError

if TYPE_CHECKING:
    from ferrule_sandbox._executor import WorkerExecutor

_Dict: Any = dict  # to a type checker it is a MutableMapping already, and cannot come after one


class Variables(MutableMapping[str, Any], _Dict):  # type: ignore[misc]
    """Reading gives a copy, so changing what was read changes nothing in the worker.

    It is a `dict`, as in smolagents, so that `json` and the like take it.
    """

    def __init__(self, executor: "WorkerExecutor") -> None:
        super().__init__(unused=None)  # `json` asks an empty dict for no items
        self._executor = executor

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        try:
            return self._executor.ask_worker("variable", name)
        except InterpreterError as error:
            raise SerializationError(f"The variable {name!r} cannot be read. {error}") from error

    def __setitem__(self, name: str, value: Any) -> None:
        self._executor.send_variables({name: value})

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._executor.forget_variable(name)

    def __contains__(self, name: object) -> bool:
        return name in self._executor.variable_names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._executor.variable_names())

    def __len__(self) -> int:
        return len(self._executor.variable_names())

    def clear(self) -> None:
        for name in self:
            del self[name]

    def copy(self) -> dict[str, Any]:
        """Those that can leave the sandbox: not functions, modules or objects of the code's own classes."""
        copied = {}
        for name in self:
            with suppress(SerializationError):
                copied[name] = self[name]
        return copied

    def keys(self) -> Any:
        """Those of `copy`, like `items` and `values`, so that one import does not make the rest unreadable."""
        return self.copy().keys()

    def items(self) -> Any:
        return self.copy().items()

    def values(self) -> Any:
        return self.copy().values()

    def __ior__(self, other: Any) -> Self:
        self._executor.send_variables(dict(other))
        return self

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def __repr__(self) -> str:
        return f"<variables: {', '.join(self)}>"
