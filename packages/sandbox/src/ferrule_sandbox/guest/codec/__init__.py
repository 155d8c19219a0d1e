"""Python values as plain JSON trees. Stored runs hold them, so a tag's meaning never changes."""

from __future__ import annotations

import binascii
import re
from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any, Callable

from ..wire import MAX_FRAME_BYTES, MAX_ITEMS, SerializationError, too_large
from . import arrays, arrow, frames, images, standard
from .records import Records, record_kind

MAX_DEPTH = 100
MAX_UNPACKED_BYTES = 256 << 20

_UNPACKED_PER_BYTE = 8
_EXACT_INTEGERS = 1 << 53
_has_surrogate = re.compile("[\ud800-\udfff]").search
_ENCODERS = {**standard.ENCODERS, **arrays.ENCODERS, **frames.ENCODERS, **arrow.ENCODERS, **images.ENCODERS}
_DECODERS = {**standard.DECODERS, **arrays.DECODERS, **frames.DECODERS, **arrow.DECODERS, **images.DECODERS}

EncodeOther = Callable[[Any], tuple[str, Any]]


class Placeholder:
    """Stands for a value that could not be copied. It prints as `text`."""

    def __init__(self, type_name: str, text: str = "", methods: Iterable[str] = ()) -> None:
        self.type_name = type_name
        self.text = text or f"<{type_name}>"
        self.methods = list(methods)

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placeholder) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.type_name, self.text))


class Codec:
    """Encodes and decodes values, and remembers the record classes that it has met.

    Subclasses decide what becomes of values that cannot be copied.
    """

    def __init__(self, classes: Iterable[type] = ()) -> None:
        self.records = Records(classes)

    def encode(self, value: Any) -> Any:
        return Encoder(self)(value)

    def decode(self, tree: Any) -> Any:
        try:
            return self._decode(tree)
        except SerializationError:
            raise
        except MemoryError as error:
            raise SerializationError("There is not enough memory for the value: raise memory_mb.") from error
        except ImportError as error:
            raise SerializationError(f"Reading this value needs the package {error.name}: install it.") from error
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error)[:200]}"
            raise SerializationError(f"The data does not describe a value ({reason}).") from error

    def fingerprint(self, value: Any) -> Any:
        """A tree for comparing values, which cannot be decoded: it has a digest in place of each array, of any size."""
        return _DigestingEncoder(self)(value)

    def is_opaque(self, value: Any) -> bool:
        """Whether a record goes to `encode_other` instead of being copied."""
        return False

    def encode_other(self, value: Any) -> tuple[str, Any]:
        """The tag and payload of a value whose type the format does not cover."""
        if isinstance(value, Placeholder):
            return "placeholder", [value.type_name, value.text, value.methods]
        raise SerializationError(
            f"A value of type {type_name(value)} cannot be sent: convert it to plain data, such as a dict or a string."
        )

    def decode_handle(self, payload: Any) -> Any:
        raise SerializationError("The data refers to a live object, which only its own executor can read.")

    def path_text(self, path: Any) -> str:
        """How a concrete path is spelt for the other side."""
        return str(path)

    def _decode(self, tree: Any) -> Any:
        return Decoder(self)(tree)


def type_name(value: Any) -> str:
    kind = type(value)
    return kind.__name__ if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}.{kind.__name__}"


class Encoder:
    """One value's encoding, which stops as soon as it is past a limit."""

    attaches = False
    """Whether arrays travel beside the tree. Such a tree is never stored."""

    def __init__(self, codec: Codec, other: EncodeOther | None = None) -> None:
        self.codec: Codec = codec
        self._other = other or codec.encode_other
        self._depth = self._items = self._bytes = self._unpacked = 0

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            self.spend(len(value))
            if value.isascii() or not _has_surrogate(value):
                return value
        elif kind is int:
            if -_EXACT_INTEGERS <= value <= _EXACT_INTEGERS:
                return value
        elif value is None or kind is bool or (kind is float and isfinite(value)):
            return value
        if self._depth >= MAX_DEPTH:
            raise SerializationError(f"The value contains itself, or is nested more than {MAX_DEPTH} levels deep.")
        self._depth += 1
        try:
            if kind is list:
                return self.each(value)
            if kind is dict and "$" not in value and all(type(key) is str and key.isprintable() for key in value):
                self.spend(sum(map(len, value)))
                return dict(zip(value, self.each(value.values())))
            tag, payload = self._tagged(value)
            return {"$": tag, "v": payload} if tag else payload
        finally:
            self._depth -= 1

    def each(self, values: Any) -> list[Any]:
        self._items += len(values)
        if self._items > MAX_ITEMS:
            raise too_large()
        return list(map(self, values))

    def spend(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_FRAME_BYTES:
            raise too_large()

    def spend_unpacked(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > MAX_UNPACKED_BYTES:
            raise too_large()

    def check_room(self, size: int) -> None:
        """Refuses a buffer of this size before anything is copied to make it."""
        if size > MAX_FRAME_BYTES:
            raise too_large()

    def buffer(self, *pieces: Any) -> str | int:
        """What stands in the tree for these runs of bytes, joined."""
        self.check_room(sum(map(len, pieces)))
        return standard.to_base64(b"".join(pieces), self)

    def _tagged(self, value: Any) -> tuple[str, Any]:
        kind = type(value)
        if record_kind(kind) and not self.codec.is_opaque(value):
            return self.codec.records.encode(value, self)
        for base in kind.__mro__:
            encode = _ENCODERS.get(f"{str(base.__module__).partition('.')[0]}.{base.__name__}")
            if encode:
                return encode(value, self) or self._other(value)
        return self._other(value)


class _DigestingEncoder(Encoder):
    attaches = True

    def check_room(self, size: int) -> None:
        pass

    def buffer(self, *pieces: Any) -> str:
        from hashlib import sha256

        digest = sha256()
        for piece in pieces:
            digest.update(piece)
        return digest.hexdigest()


class Decoder:
    """One tree's decoding. Tags come from a fixed table: nothing that the data names is imported or called."""

    def __init__(self, codec: Codec, attached: Sequence[Any] = (), from_sandbox: bool = False) -> None:
        self.codec = codec
        self.from_sandbox = from_sandbox
        self.classes_made = 0
        self._attached = dict(enumerate(attached))
        self._depth = 0
        self._room = MAX_UNPACKED_BYTES + _UNPACKED_PER_BYTE * sum(map(len, attached))

    def __call__(self, tree: Any) -> Any:
        kind = type(tree)
        if kind is not list and kind is not dict:
            return tree
        if self._depth >= MAX_DEPTH:
            raise SerializationError(f"The data is nested more than {MAX_DEPTH} levels deep.")
        self._depth += 1
        try:
            if kind is list:
                return self.each(tree)
            if "$" not in tree:
                return dict(zip(tree, map(self, tree.values())))
            return self._tagged(tree["$"], tree["v"])
        finally:
            self._depth -= 1

    def each(self, trees: Any) -> list[Any]:
        if type(trees) is not list:
            raise TypeError("expected a list")
        return list(map(self, trees))

    def spend_unpacked(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise too_large()

    def buffer(self, reference: str | int) -> Any:
        """Writable bytes that no other part of the value shares."""
        return (
            bytearray(binascii.a2b_base64(reference)) if isinstance(reference, str) else self._attached.pop(reference)
        )

    def _tagged(self, tag: str, payload: Any) -> Any:
        if tag == "handle":
            return self.codec.decode_handle(payload)
        if tag == "placeholder":
            name, text, methods = payload
            return Placeholder(str(name), str(text), map(str, methods))
        if tag in ("dataclass", "namedtuple", "enum"):
            return self.codec.records.decode(tag, payload, self)
        decode: Callable[[Any, Decoder], Any] | None = _DECODERS.get(tag)
        if decode is None:
            raise SerializationError(f"The data has the unknown tag {str(tag)[:40]!r}: it may need a newer Ferrule.")
        return decode(payload, self)
