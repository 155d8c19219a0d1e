"""Asking for a handle by name."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

T = TypeVar("T")

_PROTOCOLS = "bool call contains delitem enter exit getitem iter len next setitem str"
SPECIAL_METHODS = frozenset(f"__{name}__" for name in _PROTOCOLS.split())


class HandleWarning(UserWarning):
    """An object could not be copied into the sandbox, so the code got a handle (a proxy) instead."""


def handle(obj: T) -> T:
    """Give code a proxy for `obj`, which stays on the host. Pass the result as a variable, or return it from a tool.

    Code can then use the object's public methods and attributes, and the objects that those lead to, with your rights
    and without approval. On the host the result stands in for `obj`; a tool that code passes it to gets `obj` itself.
    """
    kind: Any = type(obj)
    return obj if issubclass(kind, Lent) else cast("T", _lent_class(kind)(obj))


def unwrap(value: Any) -> Any:
    return value._lent_object if issubclass(type(value), Lent) else value


def defines(kind: type, name: str) -> bool:
    return any(vars(base).get(name) for base in kind.__mro__[:-1])


class Lent:
    """Passes everything on, since hooks, prompts and executors that share the host's memory all see it."""

    def __init__(self, obj: Any) -> None:
        object.__setattr__(self, "_lent_object", obj)

    def __getattribute__(self, name: str) -> Any:
        obj = object.__getattribute__(self, "_lent_object")
        return obj if name == "_lent_object" else getattr(obj, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._lent_object, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._lent_object, name)

    def __dir__(self) -> list[str]:
        return dir(self._lent_object)

    def __eq__(self, other: object) -> Any:
        return self._lent_object == unwrap(other)

    def __hash__(self) -> int:
        return hash(self._lent_object)


@lru_cache(256)
def _lent_class(kind: type) -> type[Lent]:
    """Python looks special methods up on the class."""

    def forward(name: str) -> Callable[..., Any]:
        return lambda self, /, *args, **kwargs: getattr(kind, name)(self._lent_object, *args, **kwargs)

    special = {name: forward(name) for name in (*SPECIAL_METHODS, "__repr__") if defines(kind, name)}
    return type(kind.__name__, (Lent,), special | {"__module__": __name__})
