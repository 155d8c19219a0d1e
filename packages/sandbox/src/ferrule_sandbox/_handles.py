"""Host objects that code may use without having a copy."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from ferrule.executors import HostCall
from ferrule.stores import Unstored
from ferrule_sandbox._lending import SPECIAL_METHODS, defines, unwrap
from ferrule_sandbox._reach import Loan, check_attribute, check_lendable, check_not_data, warn_of_handle
from ferrule_sandbox._responses import check_response_member, hiding_urls, without_urls
from ferrule_sandbox._transfers import Transfers
from ferrule_sandbox.guest.codec import Codec, Decoder, Placeholder
from ferrule_sandbox.guest.codec.attachments import AttachingEncoder, detach
from ferrule_sandbox.guest.interpreter.proxies import EndOfIteration
from ferrule_sandbox.guest.wire import SerializationError

_ANY_SANDBOX_MB = 64 << 10


def placeholder_for(value: Any) -> Placeholder:
    """Describes an object by its type and its methods. Its `repr` is left out: that may hold a key."""
    value = unwrap(value)
    if isinstance(value, Placeholder):
        return value
    if isinstance(value, Unstored):
        return Placeholder(value.type_name, value.text, value.methods)
    kind = type(value)
    special = [name for name in SPECIAL_METHODS if defines(kind, name)]
    public = [name for name in dir(kind) if not name.startswith("_") and _is_method(kind, name)]
    return Placeholder(kind.__name__, methods=sorted(special + public))


def _is_method(kind: type, name: str) -> bool:
    member = inspect.getattr_static(kind, name, None)
    return isinstance(member, classmethod) or (callable(member) and not isinstance(member, type))


class HostCodec(Codec):
    """Sends a proxy for what it cannot copy. Proxied objects stay alive until the executor is reset."""

    def __init__(self, memory_mb: int = _ANY_SANDBOX_MB) -> None:
        super().__init__()
        self._loans: list[Loan] = []
        self._numbers: dict[int, int] = {}
        self._warned: set[type] = set()
        self._transfers = Transfers(memory_mb << 20)

    def connect(self, settings: dict[str, Any]) -> None:
        """A new worker is about to start with these settings."""
        self._transfers.connect(settings)

    def answer(self, question: Any) -> Any:
        """What a `WorkerCodec` asks."""
        return self._transfers.answer(question)

    def encode(self, value: Any) -> Any:
        encode = self._encoder()
        tree = encode(value)
        return self._transfers.offer(tree, encode) if encode.sizes else tree

    def is_opaque(self, value: Any) -> bool:
        return isinstance(value, Unstored)

    def decode_handle(self, payload: Any) -> Any:
        return self._find(payload).target

    def operation(self, kind: str, number: int, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> HostCall:
        """What code asks of a proxied object, named as "Connection.execute" or "Cursor.arraysize="."""
        loan = self._find(number)
        description = loan.description
        if name.startswith("_") and not (kind == "call" and name in description.methods):
            raise AttributeError(f"{description.type_name} is on the host, where only public names can be used: {name}")
        label = f"{description.type_name}.{name}{'=' if kind == 'set' else ''}"
        operate = partial(self._operate, loan, kind, name)
        is_lost = isinstance(loan.target, Placeholder | Unstored)
        return HostCall(label, operate, args, kwargs, is_tool=False, reads_attribute=kind == "get", is_lost=is_lost)

    def _operate(self, loan: Loan, kind: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Lends what the result holds, here where its source is known and a refusal is recorded as the outcome."""
        perform = partial(_OPERATIONS[kind], loan.target, name, *args, **kwargs)
        if loan.is_response:
            check_response_member(kind, name)
        result = hiding_urls(perform) if loan.hides_urls else perform()
        if loan.hides_urls and name == "__str__":
            return without_urls(result)
        self._encoder(loan, name if kind == "get" else None)(result)
        return result

    def _encoder(self, source: Loan | None = None, attribute: str | None = None) -> AttachingEncoder:
        return AttachingEncoder(self, self._transfers.limit, partial(self._lend, source, attribute))

    def _decode(self, tree: Any) -> Any:
        tree, key, sizes = detach(tree)
        return Decoder(self, self._transfers.take(key, sizes) if sizes else (), from_sandbox=True)(tree)

    def _lend(self, source: Loan | None, attribute: str | None, value: Any) -> tuple[str, Any]:
        """`source` is the handle that gave the value, by `attribute` or else by a call."""
        target = unwrap(value)
        is_named = target is not value
        check_lendable(target)
        if id(target) not in self._numbers:
            if not (is_named or isinstance(target, Placeholder | Unstored)):
                self._check_unnamed(target, source, attribute)
            self._loans.append(Loan(target, placeholder_for(target), source))
            self._numbers[id(target)] = len(self._loans) - 1
        number = self._numbers[id(target)]
        loan = self._loans[number]
        loan.is_named |= is_named
        return "handle", [number, loan.description.type_name, loan.description.methods]

    def _check_unnamed(self, target: Any, source: Loan | None, attribute: str | None) -> None:
        check_not_data(target, source)
        if source and attribute:
            check_attribute(target, source, attribute)
        if not source and type(target) not in self._warned:
            warn_of_handle(target)
            self._warned.add(type(target))

    def _find(self, number: Any) -> Loan:
        if type(number) is not int or not 0 <= number < len(self._loans):
            raise SerializationError("The data refers to an object that the host has not lent.")
        return self._loans[number]


def _live(target: Any) -> Any:
    if isinstance(target, Placeholder | Unstored):
        raise RuntimeError(f"This {target.type_name} did not survive the run's restart: call the tool for a new one.")
    return target


def _call(target: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "__exit__":
        args = (RuntimeError, RuntimeError(args[0]), None) if args[0] else (None, None, None)
    try:
        if name in SPECIAL_METHODS:
            return getattr(type(_live(target)), name)(target, *args, **kwargs)
        return getattr(_live(target), name)(*args, **kwargs)
    except StopIteration:
        raise EndOfIteration from None


def _get(target: Any, name: str) -> Any:
    return getattr(_live(target), name)


def _set(target: Any, name: str, value: Any) -> None:
    setattr(_live(target), name, value)


_OPERATIONS: dict[str, Callable[..., Any]] = {"call": _call, "get": _get, "set": _set}
