"""What code sees of the host: tool stubs, handles to live objects, and the exceptions that they raise."""

from __future__ import annotations

import builtins
import os
import sys
from contextlib import suppress
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, Callable

from ..codec import Codec, Decoder
from ..codec.attachments import AttachingEncoder, attach, detach
from ..wire import MAX_FRAME_BYTES
from .transfers import Transfers

CallHost = Callable[[list[Any], tuple[Any, ...], dict[str, Any]], Any]


class WorkerCodec(Codec):
    """`ask` puts a question to `HostCodec.answer`, for what is too large for one frame."""

    def __init__(self, call: CallHost, ask: Callable[[Any], Any], settings: dict[str, Any]) -> None:
        super().__init__()
        self._call = call
        self._transfers = Transfers(ask, settings)

    def encode(self, value: Any) -> Any:
        return self._encode(value, self._transfers.limit)

    def encode_last_value(self, value: Any) -> Any:
        """Nobody asked for a block's last value, so a large one is refused before it is copied."""
        return self._encode(value, min(self._transfers.limit, MAX_FRAME_BYTES))

    def encode_other(self, value: Any) -> tuple[str, Any]:
        return ("handle", value._number) if isinstance(value, Handle) else super().encode_other(value)

    def decode_handle(self, payload: Any) -> Any:
        number, name, methods = payload
        return _handle_class(name, tuple(methods))(self._call, number)

    def path_text(self, path: Any) -> str:
        # The host has another working directory.
        return os.path.abspath(path) if os.path.exists(path) and not path.is_absolute() else str(path)

    def _encode(self, value: Any, limit: int) -> Any:
        encode = AttachingEncoder(self, limit)
        tree = encode(value)
        return attach(tree, self._transfers.send(encode), encode.sizes) if encode.sizes else tree

    def _decode(self, tree: Any) -> Any:
        tree, key, sizes = detach(tree)
        return Decoder(self, self._transfers.fetch(key, sizes) if sizes else ())(tree)


class EndOfIteration(Exception):
    """What the host raises for a `StopIteration`, which could not pass through the generators that serve a call."""


class Handle:
    """An object that stays on the host."""

    _methods: tuple[str, ...] = ()
    _call: CallHost
    _number: int

    def __init__(self, call: CallHost, number: int) -> None:
        vars(self).update(_call=call, _number=number)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__} is on the host, where only public names can be used: {name}")
        if name in self._methods:
            return partial(self._invoke, name)
        return self._call(["get", self._number, name], (), {})

    def __setattr__(self, name: str, value: Any) -> None:
        self._call(["set", self._number, name], (value,), {})

    def __dir__(self) -> list[str]:
        return list(self._methods)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on the host>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._number == other._number

    def __hash__(self) -> int:
        return self._number

    def _invoke(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "__exit__":
            args = (None if args[0] is None or issubclass(args[0], SystemExit) else repr(args[1]),)
        try:
            return self._call(["call", self._number, name], args, kwargs)
        except Exception as error:
            if type(error).__name__ == EndOfIteration.__name__:
                raise StopIteration from None
            raise


@cache
def _handle_class(name: str, methods: tuple[str, ...]) -> Any:
    def forward(method: str) -> Callable[..., Any]:
        return lambda self, /, *args, **kwargs: self._invoke(method, *args, **kwargs)

    special = {method: forward(method) for method in methods if method.startswith("__")}
    return type(name, (Handle,), {"_methods": methods, **special})


def host_exception(name: str, base: str, message: str, description: dict[str, Any] | None = None) -> BaseException:
    """An exception called `name` that is an instance of the built-in class `base`.

    It is also one of each described class that the code could name, because its module has been imported here.
    """
    known = tuple(filter(None, (_loaded_class(*each) for each in (description or {}).get("classes", ()))))
    try:
        error: BaseException = _exception_class(name, base, known)(message)
    except Exception:  # a class that cannot be subclassed, or not be built from a message
        error = _exception_class(name, base, ())(message)
    for attribute, number in (description or {}).get("numbers", {}).items():
        owner, _, inner = attribute.partition(".")
        with suppress(AttributeError):
            setattr(error, owner, SimpleNamespace(**{inner: number}) if inner else number)
    return error


def _loaded_class(module: str, path: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) and issubclass(found, Exception) else None


@cache
def _exception_class(name: str, base: str, known: tuple[type, ...]) -> Any:
    parent = getattr(builtins, base, Exception)
    try:
        if name == base and not known and str(parent("a message")) == "a message":
            return parent
    except TypeError:
        pass
    # Some classes need more than a message, or print it differently.
    members = {"__init__": BaseException.__init__, "__str__": BaseException.__str__, "__repr__": BaseException.__repr__}
    return type(name, (*known, parent), members)
