"""Host objects that code may use without having a copy."""

import inspect
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from ferrule.executors import HostCall
from ferrule.stores import Unstored
from ferrule_sandbox._transfers import Transfers
from ferrule_sandbox.guest.codec import Codec, Decoder, Placeholder, type_name
from ferrule_sandbox.guest.codec.attachments import AttachingEncoder, detach
from ferrule_sandbox.guest.wire import SerializationError

_ANY_SANDBOX_MB = 64 << 10
_PROTOCOLS = "bool call contains delitem enter exit getitem iter len next setitem str"
_SPECIAL_METHODS = frozenset(f"__{name}__" for name in _PROTOCOLS.split())
# The public attributes of these lead to the host's globals.
_NEVER_LENT = (types.ModuleType, types.FrameType, types.CodeType, types.TracebackType)


def placeholder_for(value: Any) -> Placeholder:
    """Describes an object by its type and its methods. Its `repr` is left out: that may hold a key."""
    if isinstance(value, Placeholder):
        return value
    if isinstance(value, Unstored):
        return Placeholder(value.type_name, value.text, value.methods)
    kind = type(value)
    special = [name for name in _SPECIAL_METHODS if _defines(kind, name)]
    public = [name for name in dir(kind) if not name.startswith("_") and _is_method(kind, name)]
    return Placeholder(kind.__name__, methods=sorted(special + public))


def _defines(kind: type, name: str) -> bool:
    return any(vars(base).get(name) for base in kind.__mro__[:-1])


def _is_method(kind: type, name: str) -> bool:
    member = inspect.getattr_static(kind, name, None)
    return isinstance(member, classmethod) or (callable(member) and not isinstance(member, type))


class HostCodec(Codec):
    """Sends a proxy for what it cannot copy. Proxied objects stay alive until the executor is reset."""

    def __init__(self, memory_mb: int = _ANY_SANDBOX_MB) -> None:
        super().__init__()
        self._lent: list[tuple[Any, Placeholder]] = []
        self._numbers: dict[int, int] = {}
        self._transfers = Transfers(memory_mb << 20)

    def connect(self, settings: dict[str, Any]) -> None:
        """A new worker is about to start with these settings."""
        self._transfers.connect(settings)

    def answer(self, question: Any) -> Any:
        """What a `WorkerCodec` asks."""
        return self._transfers.answer(question)

    def encode(self, value: Any) -> Any:
        encode = AttachingEncoder(self, self._transfers.limit)
        tree = encode(value)
        return self._transfers.offer(tree, encode) if encode.sizes else tree

    def _decode(self, tree: Any) -> Any:
        tree, key, sizes = detach(tree)
        return Decoder(self, self._transfers.take(key, sizes) if sizes else (), from_sandbox=True)(tree)

    def is_opaque(self, value: Any) -> bool:
        return isinstance(value, Unstored)

    def encode_other(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, _NEVER_LENT):
            raise SerializationError(
                f"A value of type {type_name(value)} cannot be given to code: it would expose the whole host."
            )
        if id(value) not in self._numbers:
            self._lent.append((value, placeholder_for(value)))
            self._numbers[id(value)] = len(self._lent) - 1
        number = self._numbers[id(value)]
        description = self._lent[number][1]
        return "handle", [number, description.type_name, description.methods]

    def decode_handle(self, payload: Any) -> Any:
        return self._find(payload)[0]

    def operation(self, kind: str, number: int, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> HostCall:
        """What code asks of a proxied object, named as "Connection.execute" or "Cursor.arraysize="."""
        target, description = self._find(number)
        if name.startswith("_") and not (kind == "call" and name in description.methods):
            raise AttributeError(f"{description.type_name} is on the host, where only public names can be used: {name}")
        function = partial(_OPERATIONS[kind], target, name)
        label = f"{description.type_name}.{name}{'=' if kind == 'set' else ''}"
        return HostCall(label, function, args, kwargs, is_tool=False)

    def _find(self, number: Any) -> tuple[Any, Placeholder]:
        if type(number) is not int or not 0 <= number < len(self._lent):
            raise SerializationError("The data refers to an object that the host has not lent.")
        return self._lent[number]


def _live(target: Any) -> Any:
    if isinstance(target, Placeholder | Unstored):
        raise RuntimeError(f"This {target.type_name} did not survive the run's restart: call the tool for a new one.")
    return target


def _call(target: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "__exit__":
        args = (RuntimeError, RuntimeError(args[0]), None) if args[0] else (None, None, None)
    if name in _SPECIAL_METHODS:
        return getattr(type(_live(target)), name)(target, *args, **kwargs)
    return getattr(_live(target), name)(*args, **kwargs)


def _get(target: Any, name: str) -> Any:
    return getattr(_live(target), name)


def _set(target: Any, name: str, value: Any) -> None:
    setattr(_live(target), name, value)


_OPERATIONS: dict[str, Callable[..., Any]] = {"call": _call, "get": _get, "set": _set}
