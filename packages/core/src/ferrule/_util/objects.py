"""Meets users' objects halfway: their overrides, their callbacks, and attributes that have moved."""

import inspect
from collections.abc import Callable
from functools import reduce
from types import FunctionType, MethodType
from typing import Any, Generic, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_built_in_methods: set[Callable[..., Any]] = set()


def overridable(method: F) -> F:
    """Marks a method as Ferrule's own, which `is_overridden` tells from a user's."""
    _built_in_methods.add(method)
    return method


def is_overridden(instance: object, *names: str) -> bool:
    """Whether a subclass, a patch or the instance has its own version of one of these methods of Ferrule's.

    It goes by the function's identity, because `functools.wraps` copies its name and module. It takes a class too.
    """
    for name in names:
        method = getattr(instance, name, None)
        function = method.__func__ if type(method) is MethodType else method
        if type(function) is not FunctionType or function not in _built_in_methods:
            return True
    return False


def overrides_without_twin(instance: object, method: str, async_twin: str) -> bool:
    """Whether the async form would go round an override of `method`: it has none itself, or only a parent's."""
    if not is_overridden(instance, method):
        return False
    owners = instance.__mro__ if isinstance(instance, type) else (instance, *type(instance).__mro__)
    scopes = (getattr(owner, "__dict__", {}) for owner in owners)
    nearest: Any = next((scope for scope in scopes if method in scope or async_twin in scope), {})
    return async_twin not in nearest or not is_overridden(instance, async_twin)


def call_with_accepted(function: Callable[..., Any], /, *args: Any, **optional: Any) -> Any:
    """Call with `args`, and with those of the `optional` keywords that the function takes."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # some built-in functions have no signature
        return function(*args)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        optional = {name: value for name, value in optional.items() if name in parameters}
    return function(*args, **optional)


class Fallback(Generic[T]):
    """An attribute that stands for another, at a dotted path from the instance, until the instance has its own."""

    def __init__(self, path: str) -> None:
        *self._owners, self._name = path.split(".")

    def __get__(self, instance: object, owner: type) -> T:
        value: Any = self if instance is None else getattr(reduce(getattr, self._owners, instance), self._name)
        return value  # type: ignore[no-any-return]


class Forwarded(Fallback[T]):
    """Assigning to it assigns to the other."""

    def __set__(self, instance: object, value: T) -> None:
        setattr(reduce(getattr, self._owners, instance), self._name, value)
